"""Recognising the actions in videos that are in no cache."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gil.cache_format.callbacks import Note, ignore
from gil.cache_format.errors import InputError
from gil.cache_format.fusion import fuse_vectors
from gil.cache_format.names import backbone_folder
from gil.cache_format.schema import FEATURES, FRAME_FEATURES, Vectors
from gil.extract.backbones.lazy_model import LazyModel, create_models, name_backbone
from gil.extract.backbones.registry import DEFAULT_BACKBONE
from gil.extract.datasets.folder_contents import FolderContents
from gil.extract.runtime.streaming import ClipOrder, Extractor, Machine, Outcome
from gil.extract.video.decode import CLIP_FAULTS, explain_fault
from gil.extract.video.sources import Source
from gil.predict.question import THRESHOLD, Classes, Place, Question
from gil.predict.windows import Segment, Windows, join_windows

if TYPE_CHECKING:
    from gil.predict.chooser import Chooser, Ranking
    from gil.trainer.model_file import Model


@dataclass(frozen=True)
class Prediction:
    video: str
    ranking: list[tuple[str, float]] = field(default_factory=list)  # classes and probabilities, best first
    error: str = ""  # why the video could not be read


class Recogniser(AbstractContextManager["Recogniser"]):
    """Chooses among a saved model's classes, classes given by name, or both. Keep one for many videos."""

    def __init__(
        self,
        classes: Classes = (),
        model: Place | None = None,
        backbone: str | None = None,
        weights: Sequence[Place] = (),
        machine: Machine | None = None,
        note: Note = ignore,
        threshold: float | None = THRESHOLD,
    ) -> None:
        self._question, self._machine, self._note = Question.of(classes, model, threshold), machine or Machine(), note
        places, self._model = list(map(Path, weights)), self._question.load_model()
        if self._model:
            self._backbones = _create_backbones_of(self._model, backbone, places)
        else:
            self._backbones = create_models([backbone or DEFAULT_BACKBONE], places)
        self._rows = dict.fromkeys(range(len(self._backbones)), 0)  # every backbone encodes, and no store is filled
        self._extractor: Extractor | None = None

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def chooser(self) -> "Chooser":
        return self._question.create_chooser(self._backbones, self._model, self._note)

    def predict(self, videos: Iterable[Place] | Place) -> Iterator[Prediction]:
        """For files, and for the videos below folders, in order. One that cannot be read gets an `error`."""
        paths = list_videos([videos] if isinstance(videos, str | os.PathLike) else videos)
        outcomes = self._start().run(ClipOrder(Source(path.absolute()), self._rows) for path in paths)
        # Decoding has begun, and goes on while this loads.
        self.chooser  # noqa: B018
        for path, of_clip in zip(paths, outcomes, strict=True):
            if remark := of_clip[0].note:
                self._note(f"{path} {remark}.")
            if error := max(outcome.error for outcome in of_clip):
                yield Prediction(str(path), error=error)
            else:
                yield Prediction(str(path), self.rank(*_fuse(of_clip)))

    def rank(self, vector: Vectors, frames: Vectors | None = None) -> "Ranking":
        """For one clip's vector, such as a cached one. With its `frames`' vectors, the answer is that for its video."""
        return self._rank(vector, frames, is_window=False)

    def find_segments(self, video: Place, window: float, stride: float | None = None) -> list[Segment]:
        """Label windows of `window` seconds, one every `stride` (half a window), and join those that agree."""
        path = Path(video)
        try:
            windows = Windows(path, window, stride or window / 2)
            if windows.note:
                self._note(f"{path} {windows.note}.")
            decoded = windows.decode(tuple(each.backbone.preprocessing for each in self._backbones))
            outcomes = self._start().encode((ClipOrder(Source(path), self._rows), clip) for clip in decoded)
            return join_windows(windows, (self._rank(*_fuse(each), is_window=True)[0] for each in outcomes))
        except CLIP_FAULTS as error:
            raise InputError(f"{path}: {explain_fault(error)}. Check that it plays.") from None

    def close(self) -> None:
        if self._extractor:
            self._extractor.close()
        self._extractor = None

    def _rank(self, vector: Vectors, frames: Vectors | None, is_window: bool) -> "Ranking":
        from gil.trainer.supervised.traits import Traits

        traits = Traits.of(np.array(vector)[None], None if frames is None else np.array(frames)[None])
        ((ranking, _),) = self._question.answer(self.chooser, traits, is_window)
        return ranking

    def _start(self) -> Extractor:
        self._extractor = self._extractor or Extractor(self._backbones, self._machine, self._note)
        return self._extractor


def list_videos(places: Iterable[Place], note: Note = ignore) -> list[Path]:
    """`note` gets a line for each kind of thing that lies in a folder and is no video."""
    paths = []
    for place in map(Path, places):
        if not place.exists():
            raise InputError(f"There is no file or folder {place}. Check the path.")
        if not place.is_dir():
            paths.append(place)
        elif (contents := FolderContents(place)).clips:
            paths += [place / clip for clip in contents.clips]
            for line in contents.count_others():
                note(f"{place}: {line}")
        elif Source(place).list_frames():
            paths.append(place)
        else:
            problem = " ".join([f"There are no videos in {place}.", *contents.count_others()])
            raise InputError(f"{problem} Give video files, or folders that hold some.")
    return paths


def _fuse(outcomes: list[Outcome]) -> tuple[Vectors, Vectors | None]:
    """The clip's vector and, as in a store, its frames' if every backbone has them for the same frames."""
    if error := max(outcome.error for outcome in outcomes):
        raise InputError(f"A window is {error}.")
    frames = [outcome.vectors[FRAME_FEATURES] for outcome in outcomes if FRAME_FEATURES in outcome.vectors]
    has_frames = len(frames) == len(outcomes) and len(set(map(len, frames))) == 1
    vector = fuse_vectors([outcome.vectors[FEATURES] for outcome in outcomes])
    return vector, fuse_vectors([each.astype(np.float32) for each in frames]) if has_frames else None


def _create_backbones_of(model: "Model", asked: str | None, places: list[Path]) -> list[LazyModel]:
    """Those that made the model's vectors. Any others are refused."""
    folders, record = model.about["backbone"].split("+"), model.about["encoder"]
    if asked and backbone_folder(asked).casefold() != model.about["backbone"].casefold():
        model.require_vectors_of(asked, {}, "these videos")
    records = [record.get(folder, {}) for folder in folders] if len(folders) > 1 else [record]
    backbones = create_models([name_backbone(*pair, asked) for pair in zip(folders, records, strict=True)], places)
    for backbone, each in zip(backbones, records, strict=True):
        backbone.views = each.get("views", 1)
    found = {folder: backbone.record for folder, backbone in zip(folders, backbones, strict=True)}
    model.require_vectors_of(model.about["backbone"], found if len(folders) > 1 else found[folders[0]], "these videos")
    return backbones

"""What is asked of each clip: among which classes, and how readily to answer "none of these"."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gil.cache_format.callbacks import Note
from gil.cache_format.errors import InputError
from gil.cache_format.names import class_key
from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.texts.semantic_files import read_class_list
from gil.extract.texts.unreadable_names import list_unreadable
from gil.predict.file_names import is_file_name

if TYPE_CHECKING:
    from gil.predict.chooser import Chooser, Ranking
    from gil.trainer.model_file import Model
    from gil.trainer.supervised.traits import Traits

Place = str | os.PathLike[str]
Classes = Sequence[str] | Mapping[str, str | Sequence[str]]  # names, or each with its descriptions
THRESHOLD = 0.5


@dataclass(frozen=True)
class Question:
    descriptions: dict[str, list[str]] = field(default_factory=dict)  # by name; most have none
    model: Path | None = None
    threshold: float | None = THRESHOLD  # None never answers "none of these"

    @classmethod
    def of(cls, classes: Classes, model: Place | None, threshold: float | None) -> "Question":
        if isinstance(classes, str) or not all(map(class_key, classes)) or not (classes or model):
            raise InputError('Name the classes, as --class "opening a door" --class "falling over", or give --model.')
        for name in classes:
            if is_file_name(name):
                raise InputError(
                    f'--class {name} names a file. Give each class in plain words, as "opening a door", or a file of'
                    " them as --classes."
                )
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"--threshold is a probability, and cannot be {threshold:g}. Give one from 0 to 1.")
        given = classes if isinstance(classes, Mapping) else dict.fromkeys(classes, ())
        descriptions = {name: [texts] if isinstance(texts, str) else list(texts) for name, texts in given.items()}
        return cls(
            {name: [*filter(str.strip, texts)] for name, texts in descriptions.items()},
            Path(model) if model else None,
            threshold,
        )

    @property
    def names(self) -> list[str]:
        return list(self.descriptions)

    def load_model(self) -> "Model | None":
        if not self.model:
            return None
        from gil.trainer.model_file import find_model, load_model

        return load_model(find_model(self.model))

    def create_chooser(self, backbones: Sequence[LazyModel], model: "Model | None", note: Note) -> "Chooser":
        from gil.predict.chooser import Chooser

        chooser = Chooser(backbones, self.names, model, self.descriptions)
        for name in chooser.complements:
            note(f"{name} stands for whatever shows none of the other classes: a text tower cannot read it.")
        bare = [name for name in chooser.added if not self.descriptions.get(name) and name not in chooser.complements]
        for remark in list_unreadable(bare):
            note(f"{remark} Use plain English, or describe it in a file for --classes.")
        added = set(map(class_key, chooser.added))
        if ignored := [name for name in self.names if self.descriptions[name] and class_key(name) not in added]:
            note(f"The model knows {', '.join(ignored)} from clips, so their descriptions had no effect.")
        return chooser

    def answer(
        self, chooser: "Chooser", traits: "Traits", is_window: bool = False, top: int | None = None
    ) -> list[tuple["Ranking", float]]:
        """Each clip's ranking, and its certainty."""
        from gil.trainer.supervised.assessment import measure_certainty

        # A lone class would always have probability 1.
        threshold = THRESHOLD if self.threshold is None and len(chooser.classes) == 1 else self.threshold
        probabilities = chooser.probabilities(traits, threshold is not None, is_window)
        certainties = measure_certainty(probabilities, chooser.is_multi_label).tolist()
        return [
            (chooser.rank(each, threshold, top), sure) for each, sure in zip(probabilities, certainties, strict=True)
        ]


def gather_classes(names: Sequence[str], file: Path | None) -> dict[str, list[str]]:
    """Those of `--classes`, then those of `--class`."""
    described = read_class_list(file) if file else {}
    return described | {name: [] for name in names if name not in described}

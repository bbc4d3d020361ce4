"""A store as the trainer sees it, and the part of it that a method is shown."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format.errors import InputError
from gil.cache_format.names import some_of
from gil.cache_format.pretraining_texts import read_pretraining_texts
from gil.cache_format.reader import Store
from gil.cache_format.schema import DONE, Rows
from gil.trainer.data.footage import Footage, locate_footage
from gil.trainer.data.sentences import Sentences

Indices = NDArray[np.int64]
MOST_CLASSES = 20_000


def sum_by_label(values: Tensor, labels: Tensor, count: int) -> Tensor:
    """[count, ...] from [rows, ...]. Each device gets the operator that adds in the same order on every run."""
    sums = values.new_zeros(count, *values.shape[1:])
    return sums.index_put_((labels,), values, accumulate=True) if values.is_cuda else sums.index_add_(0, labels, values)


@dataclass(frozen=True)
class MadeUp:
    """Of a pre-training set whose last classes were made from texts."""

    classes: int
    origin: Tensor  # [width], on which a space is centred
    text_centre: Tensor  # [width], that was taken out of their clips


@dataclass(frozen=True)
class Examples:
    """Labelled clips, and the semantic vectors of their classes. Every class has a clip."""

    features: Tensor  # [clips, width], unit length
    labels: Tensor  # [clips], rows of `semantics`
    groups: Indices  # [clips]; clips with one number come from one source video
    semantics: Tensor  # [classes, semantic width]
    footage: Footage | None = None  # where some clips are stretches of files
    made_up: MadeUp | None = None

    @cached_property
    def fingerprint(self) -> str:
        return digest_arrays(*(each.cpu().numpy() for each in (self.features, self.labels, self.semantics)))

    def take(self, rows: Rows, classes: Indices) -> "Examples":
        """Some clips, labelled by their class's position in `classes`."""
        position = torch.full((len(self.semantics),), -1, device=self.labels.device)
        position[classes] = torch.arange(len(classes), device=self.labels.device)
        is_all = np.array_equal(rows, np.arange(len(self.labels)))  # spares a copy of a pre-training set
        features = self.features if is_all else self.features[rows]
        footage = self.footage and self.footage.take(rows)
        return Examples(features, position[self.labels[rows]], self.groups[rows], self.semantics[classes], footage)

    def of_classes(self, classes: Indices) -> "Examples":
        return self.take(np.flatnonzero(np.isin(self.labels.cpu().numpy(), classes)), classes)

    def class_means(self) -> Tensor:
        """[classes, width]"""
        return sum_by_label(self.features, self.labels, len(self.semantics)) / torch.bincount(self.labels)[:, None]

    def by_class(self) -> list[Tensor]:
        counts = torch.bincount(self.labels, minlength=len(self.semantics))
        is_sorted = bool((self.labels.diff() >= 0).all())
        in_order = self.features if is_sorted else self.features[self.labels.argsort(stable=True)]
        return list(in_order.split(counts.tolist()))


class Dataset:
    """The finished clips of a store that have a label, and the classes that have any."""

    def __init__(self, store: Store, device: torch.device) -> None:
        store.require_finished()
        done = store.rows_with(DONE)
        self.store, self.rows = store, done[store.column("label")[done] != ""]
        if not len(self.rows):
            raise InputError(
                f"No clip of {store.path} has a class. Move some videos into a folder for each class, or label them in"
                " a CSV file, and run gil-extract again."
            )
        self.unlabelled = len(done) - len(self.rows)
        columns = (store.column(name)[self.rows] for name in ("clip", "label", "group", "subset", "checksum"))
        self.clips, labels, groups, self.subsets, checksums = columns
        self.all_labels = store.list_labels(self.rows)  # `labels` has the first of each
        self.is_multi_label = any(len(names) > 1 for names in self.all_labels)
        self.classes = sorted({name for names in set(self.all_labels) for name in names})
        check_class_count(len(self.classes), str(store.path))
        self.labels = _number(labels.tolist(), self.classes)
        vectors = store.read_vectors(self.rows)
        # Byte-identical files share a digest. Imported clips have no checksum, and are known by their vectors.
        self.digests = [checksum or digest_arrays(vector) for checksum, vector in zip(checksums, vectors, strict=True)]
        self.contents = _number(self.digests)
        self.files = {"clip": self.clips, "checksum": checksums, "file_size": store.column("file_size")[self.rows]}
        self.footage = locate_footage(self.files)
        self.has_groups = bool(self.footage or (groups != "").any())
        self.is_grouped = (groups != "") | np.array(["#t=" in clip for clip in self.clips])
        sources = self.footage.files if self.footage else self.contents
        self.given_groups = np.where(groups == "", sources + len(self.rows), _number(groups.tolist()))
        self.groups = self.footage.join_groups(self.given_groups) if self.footage else self.given_groups
        self.features = torch.from_numpy(vectors).to(device)
        normalize(self.features, dim=1, out=self.features)
        self._semantics: dict[str, Tensor] = {}
        self._sentences: dict[str, Sentences | None] = {}
        self._read_text = cache(store.read_text)

    @cached_property
    def fingerprint(self) -> str:
        names = json.dumps([self.classes, self.clips.tolist(), self.subsets.tolist()]).encode()
        numbers = [self.labels, self.given_groups, self.contents]
        if self.footage:
            numbers.append(self.footage.files)
        return digest_arrays(np.frombuffer(names, np.uint8), self.features.cpu().numpy(), *numbers)

    @cached_property
    def targets(self) -> NDArray[np.bool_]:
        """[clips, classes]: which each shows."""
        targets = np.zeros((len(self.rows), len(self.classes)), bool)
        rows = np.repeat(np.arange(len(self.rows)), list(map(len, self.all_labels)))
        targets[rows, _number([name for names in self.all_labels for name in names], self.classes)] = True
        return targets

    def is_aligned(self, source: str) -> bool:
        """Whether it has this source, in a form that can score clips with no training."""
        return source in self.store.sources and self._read_text(source).aligned

    @cached_property
    def pretraining_texts(self) -> Tensor | None:
        """[text classes, built-in sources, width], if the store has them."""
        vectors = read_pretraining_texts(self.store)
        return None if vectors is None else torch.from_numpy(vectors).to(self.features)

    def semantics(self, source: str) -> Tensor:
        """[classes, semantic width], unit length."""
        if source not in self._semantics:
            self._semantics[source] = self._read_semantics(source)
        return self._semantics[source]

    def sentences(self, source: str) -> Sentences | None:
        if source not in self._sentences:
            semantics, text = self.semantics(source), self._read_text(source)
            rows = text.rearranged(self.store.classes, self.classes).sentences
            self._sentences[source] = Sentences.of(semantics, rows) if rows else None
        return self._sentences[source]

    def examples(self, source: str) -> Examples:
        return self.label(self.features, self.semantics(source))

    def label(self, features: Tensor, semantics: Tensor) -> Examples:
        """With a row of `features` for each clip, and one of `semantics` for each class."""
        labels = torch.from_numpy(self.labels).to(features.device)
        return Examples(features, labels, self.groups, semantics, self.footage)

    def _read_semantics(self, source: str) -> Tensor:
        store = self.store
        adding = f"`gil-cache add-semantics SOURCE --dataset {store.dataset} --backbone {store.backbone}`"
        if source not in store.sources:
            raise InputError(
                f"{store.path} has no semantic source {source!r}, only {', '.join(store.sources) or 'vectors'}. Add it"
                f" with {adding}."
            )
        text = self._read_text(source).rearranged(store.classes, self.classes)
        if lacking := text.about.get("lacking"):
            raise InputError(f"{store.path}: {source} lacks {some_of(lacking)}, which came later. Run {adding} again.")
        return normalize(torch.from_numpy(text.vectors), dim=1).to(self.features.device)


def check_class_count(count: int, where: str) -> None:
    if count > MOST_CLASSES:
        raise InputError(
            f"{where} has {count:,} classes, and the limit is {MOST_CLASSES:,}. Check that the labels name classes and"
            " not clips, or split the dataset."
        )


def digest_arrays(*arrays: NDArray[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _number(values: Sequence[str], order: Sequence[str] | None = None) -> Indices:
    positions = {value: index for index, value in enumerate(order or sorted(set(values)))}
    return np.array([positions[value] for value in values], dtype=np.int64)

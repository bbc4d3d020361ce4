"""Labelling the clips of a store, from their vectors alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gil.cache_format import schema
from gil.cache_format.callbacks import Note, ignore
from gil.cache_format.errors import InputError
from gil.cache_format.fusion import list_datasets, open_store
from gil.cache_format.names import some_of
from gil.cache_format.reader import Store
from gil.cache_format.shared.place import Cache
from gil.extract.backbones.lazy_model import create_models, name_backbone
from gil.extract.backbones.registry import DEFAULT_BACKBONE
from gil.predict.chooser import Ranking
from gil.predict.question import Question
from gil.trainer.supervised.traits import Traits

_CLIPS_AT_ONCE = 4 * schema.VECTOR_CHUNK_ROWS


@dataclass(frozen=True)
class LabelledClip:
    clip: str  # as the store lists it
    labels: tuple[str, ...]  # those that it has there
    ranking: Ranking
    certainty: float  # from 0 to 1: how far the best answer leads the second


def label_cached(
    question: Question,
    cache: Cache = Path("cache"),
    dataset: str | None = None,
    backbone: str | None = None,
    weights: Sequence[Path] = (),
    top: int = 5,
    unlabelled: bool = False,
    least_certain: bool = False,
    note: Note = ignore,
) -> list[LabelledClip]:
    """In the store's order, or the least certain first. `unlabelled` takes only the clips that have no class."""
    model = question.load_model()
    store = _open(cache, dataset, backbone or (model.about["backbone"] if model else None))
    store.require_finished()
    parts = [open_store(cache, name, store.dataset) for name in store.backbone.split("+")]
    backbones = create_models(
        [name_backbone(each.backbone, each.provenance.encoder, backbone) for each in parts], weights
    )
    if model:
        model.require_store(store)
    if question.names:
        for each, part in zip(backbones, parts, strict=True):
            each.require_weights_of(part)
    rows = store.rows_with(schema.DONE)
    if unlabelled and not len(rows := rows[store.column("label")[rows] == ""]):
        note(f"Every clip of {store.path} has a class.")
    chooser = question.create_chooser(backbones, model, note)

    def label(block: schema.Rows) -> Iterator[LabelledClip]:
        answers = question.answer(chooser, Traits.read(store, block), top=top)
        for clip, labels, (ranking, certainty) in zip(
            store.column("clip")[block], store.list_labels(block), answers, strict=True
        ):
            yield LabelledClip(clip, labels, ranking, certainty)

    found = [
        each for start in range(0, len(rows), _CLIPS_AT_ONCE) for each in label(rows[start : start + _CLIPS_AT_ONCE])
    ]
    return (
        [found[place] for place in np.argsort([each.certainty for each in found], kind="stable")]
        if least_certain
        else found
    )


def _open(cache: Cache, dataset: str | None, backbone: str | None) -> Store:
    found = list_datasets(cache, backbone, dataset)
    found = [place for place in found if place[0] == DEFAULT_BACKBONE] or found
    if len(found) > 1:
        raise InputError(f"{cache} holds {some_of(map('/'.join, found))}. Choose with --dataset and --backbone.")
    return open_store(cache, *found[0])

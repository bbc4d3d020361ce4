"""Ranking cached clips by a sentence."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.fusion import fuse_vectors, list_datasets, open_store
from gil.cache_format.names import some_of
from gil.cache_format.shared.place import Cache
from gil.extract.backbones.lazy_model import create_models, name_backbone
from gil.extract.backbones.registry import DEFAULT_BACKBONE
from gil.extract.texts.class_texts import ClassTexts
from gil.predict.background import encode_for_all
from gil.predict.file_names import is_file_name

_CLIPS_READ = 16 * schema.VECTOR_CHUNK_ROWS


@dataclass(frozen=True, order=True)
class Match:
    score: float  # the cosine between clip and sentence
    dataset: str
    clip: str
    label: str


def search(
    sentence: str,
    cache: Cache = Path("cache"),
    dataset: str | None = None,
    backbone: str | None = None,
    weights: Sequence[Path] = (),
    top: int = 10,
) -> list[Match]:
    """Best first, over all of one backbone's stores: the scores of different backbones do not compare."""
    if not sentence.strip():
        raise InputError('The sentence is empty. Write one such as --search "a person climbing".')
    if is_file_name(sentence):
        raise InputError(
            f'{sentence} names a file, and --search takes a sentence, such as "a person climbing". To have a video '
            "labelled, give it with --class or --model."
        )
    found = list_datasets(cache, backbone, dataset)
    choices = list(dict.fromkeys(name for name, _ in found))
    if len(choices) > 1 and DEFAULT_BACKBONE not in choices:
        raise InputError(f"{cache} holds vectors of {some_of(choices)}. Choose one with --backbone.")
    chosen = DEFAULT_BACKBONE if len(choices) > 1 else choices[0]
    names = [name for of, name in found if of == chosen]
    stores = [[open_store(cache, part, name) for name in names] for part in chosen.split("+")]  # of each backbone
    to_load = [name_backbone(first.backbone, first.provenance.encoder, backbone) for first, *_ in stores]
    models = create_models(to_load, weights)
    if not any(model.backbone.has_text_tower for model in models):
        raise InputError(f"{chosen} has no text tower to read a sentence with. Choose another --backbone.")
    for model, of_model in zip(models, stores, strict=True):
        for store in of_model:
            model.require_weights_of(store)
    (query,) = encode_for_all(models, ClassTexts([[sentence]], "a sentence"))

    matches = []
    for name in names:
        store = open_store(cache, chosen, name)
        store.require_finished()
        done = store.rows_with(schema.DONE)
        batches = (fuse_vectors([store.read_vectors(done[part])]) for part in schema.split_by_chunk(done, _CLIPS_READ))
        scores = np.concatenate([batch @ query for batch in batches]) / np.linalg.norm(query)
        best = np.argsort(-scores, kind="stable")[:top]
        clips, labels = (store.column(column)[done[best]] for column in ("clip", "label"))
        matches += [Match(float(score), name, *rest) for score, *rest in zip(scores[best], clips, labels, strict=True)]
    return heapq.nlargest(top, matches)

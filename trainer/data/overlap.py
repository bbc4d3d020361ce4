"""Which classes of a target dataset are, in all but name, classes of another."""

import json
from collections import defaultdict
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format import schema
from gil.cache_format.names import class_key, official_classes, respell
from gil.cache_format.pretraining_texts import TEXT_CLASSES
from gil.trainer.data.dataset import Dataset

# Cosine between centred text vectors. It is set low: dropping an innocent pre-training class costs little, and
# keeping an unseen one spoils the result. About one unrelated pair in a thousand passes it, under each tower that
# docs/results.md measures.
_SAME_ACTION = 0.55


def kinetics_twins(dataset: Dataset, version: str = "kinetics400") -> dict[str, list[str]]:
    """For each class that has any, the classes of that version of Kinetics that show the same action.

    UCF-101 and HMDB-51 have a model-labelled table. Other classes match by name, or if they bear a name
    from that table.
    """
    tables = json.loads((Path(__file__).parent / "kinetics_overlap.json").read_bytes())
    chosen = [tables[dataset.store.dataset]] if dataset.store.dataset in tables else tables.values()
    listed: defaultdict[str, list[str]] = defaultdict(list)
    for name, others in (entry for table in chosen for entry in table.items()):
        listed[class_key(name)] += others
    kinetics = set(official_classes(version))
    spellings = zip(dataset.classes, respell(dataset.classes, version), strict=True)
    twins = {name: sorted({*listed[class_key(name)], respelled} & kinetics) for name, respelled in spellings}
    return {name: found for name, found in twins.items() if found}


def overlapping_classes(pretraining: Dataset, target: Dataset) -> list[str]:
    """The pre-training classes that match any class of the target: by name, by the table, or in meaning."""
    named = {class_key(name) for twins in (target.classes, *kinetics_twins(target).values()) for name in twins}
    if all(schema.NAMES in each.store.sources for each in (pretraining, target)):
        is_alike = mean_the_same(pretraining.semantics(schema.NAMES), target.semantics(schema.NAMES))
        named.update(map(class_key, compress(pretraining.classes, is_alike.tolist())))
    return [name for name in pretraining.classes if class_key(name) in named]


def overlapping_text_classes(vectors: Tensor, target: Dataset) -> NDArray[np.bool_]:
    """The same test for each of `TEXT_CLASSES`, with their descriptions compared too. `vectors` are the store's."""
    twins = (kinetics_twins(target, version) for version in ("kinetics400", "kinetics600"))
    found = np.isin(TEXT_CLASSES, [name for table in twins for names in table.values() for name in names])
    for column, source in enumerate(schema.BUILT_IN_SOURCES):
        if target.is_aligned(source):
            found |= mean_the_same(normalize(vectors[:, column], dim=1), target.semantics(source)).cpu().numpy()
    return found


def mean_the_same(ours: Tensor, theirs: Tensor) -> Tensor:
    """For each of our text vectors, whether one of theirs stands for the same action.

    Both must be bare names, or both be built on the prompt templates. The threshold holds for no other texts.
    """
    centre = (ours.sum(0) + theirs.sum(0)) / (len(ours) + len(theirs))
    return (normalize(ours - centre, dim=1) @ normalize(theirs - centre, dim=1).T).amax(1) >= _SAME_ACTION

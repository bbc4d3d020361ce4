"""Which classes of a target dataset are, in all but name, classes of another."""

import json
from pathlib import Path

from torch.nn.functional import normalize

from gil.cache_format import schema
from gil.cache_format.names import class_key, official_classes, respell
from gil.trainer.data import Dataset

# Cosine between centred name vectors of a CLIP text tower. It is set low: dropping an innocent
# pre-training class costs little, and keeping an unseen one spoils the result.
_SAME_ACTION = 0.55


def kinetics_twins(dataset: Dataset) -> dict[str, list[str]]:
    """For each class that has any, the Kinetics-400 classes that show the same action.

    UCF-101 and HMDB-51 have a model-labelled table. Other classes match by name, or if they bear a name
    from that table.
    """
    tables = json.loads((Path(__file__).parent / "kinetics_overlap.json").read_bytes())
    chosen = [tables[dataset.store.dataset]] if dataset.store.dataset in tables else tables.values()
    listed = {class_key(name): twins for table in chosen for name, twins in table.items()}
    kinetics = set(official_classes("kinetics400"))
    twins = {
        name: sorted({*listed.get(class_key(name), ()), respelled} & kinetics)
        for name, respelled in zip(dataset.classes, respell(dataset.classes, "kinetics400"), strict=True)
    }
    return {name: found for name, found in twins.items() if found}


def classes_in_backbone_training(dataset: Dataset) -> dict[str, list[str]] | None:
    """None where the backbone's training set is unpublished, as CLIP's is."""
    return kinetics_twins(dataset) if dataset.store.backbone.startswith("xclip") else None


def overlapping_classes(pretraining: Dataset, target: Dataset) -> list[str]:
    """The pre-training classes that match any class of the target: by name, by the table, or in meaning."""
    named = {class_key(name) for twins in (target.classes, *kinetics_twins(target).values()) for name in twins}
    ours, theirs = pretraining.semantics(schema.NAMES), target.semantics(schema.NAMES)
    centre = (ours.sum(0) + theirs.sum(0)) / (len(ours) + len(theirs))
    closest = (normalize(ours - centre, dim=1) @ normalize(theirs - centre, dim=1).T).amax(1).tolist()
    return [
        name
        for name, cosine in zip(pretraining.classes, closest, strict=True)
        if class_key(name) in named or cosine >= _SAME_ACTION
    ]

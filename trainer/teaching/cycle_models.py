"""Teaching a model of GIL's cycle, which remembers each class's prototype and spread."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from gil.cache_format.errors import InputError
from gil.cache_format.schema import Rows
from gil.trainer.data.dataset import Dataset, Examples, check_class_count
from gil.trainer.final_model import export_model
from gil.trainer.learning.learner import CPU, seeded
from gil.trainer.learning.memory import Memory
from gil.trainer.methods.gil import GilLearner
from gil.trainer.model_file import Model
from gil.trainer.teaching.edits import list_classes


def reclassify(model: Model, names: Sequence[str | None]) -> Model:
    """Its classes become `names`. Those without one go."""
    kept = [place for place, name in enumerate(names) if name]
    if len(classes := list_classes([], names)) < len(kept):
        raise InputError("This model cannot join two classes into one. Train one with --setting supervised.")
    classifier = replace(model.anchored, anchors=model.anchored.anchors[kept])
    if classifier.prototypes:
        classifier = replace(
            classifier, prototypes=replace(classifier.prototypes, means=classifier.prototypes.means[kept])
        )
    return replace(
        model, classes=classes, classifier=classifier, places=None if model.places is None else model.places[kept]
    )


def extend(model: Model, dataset: Dataset, rows: Rows, names: Sequence[str | None]) -> Model:
    """With those `rows` of the dataset. `names` are what its classes are to be called."""
    with seeded(0, CPU):  # its generator draws noise
        cycle, store = model.restore_cycle(), dataset.store
    source = cycle.recipe.semantics
    everything = dataset.examples(source)
    was_aligned = not cycle.space
    if everything.semantics.shape[1] != cycle.memory.semantics.shape[1] or dataset.is_aligned(source) != was_aligned:
        raise InputError(f"The source {source} of {store.path} is not made as the model's was. Add it in the same way.")
    if dataset.is_multi_label:
        raise InputError(f"Clips of {store.path} have several labels. Train a model with --setting supervised.")

    called = np.array([name or "" for name in names], dtype=object)[dataset.labels[rows]]  # each row's class

    def take(classes: list[str]) -> Examples:
        places = {name: place for place, name in enumerate(classes)}
        labels = torch.tensor([places.get(name, -1) for name in called])
        kept = rows[(labels >= 0).numpy()]
        semantics = everything.semantics[[names.index(name) for name in classes]]
        footage = everything.footage and everything.footage.take(kept)
        return Examples(everything.features[kept], labels[labels >= 0], everything.groups[kept], semantics, footage)

    present = set(called)
    classes = list_classes(model.classes, [name for name in names if name in present])
    check_class_count(len(classes), f"With those of {store.path}, the model")
    assert model.places is not None
    if known := [place for place, name in enumerate(model.classes) if name in present]:
        clips = take([model.classes[place] for place in known])
        clips = replace(clips, features=model.anchored.project(clips.features))
        cycle.memory = cycle.memory.merged(model.places[torch.tensor(known)], Memory.of(clips))
        cycle.encoder.update(cycle.memory)
    prototypes = model.anchored.prototypes
    learner = GilLearner.resume(cycle, model.places, prototypes.weights if prototypes else None)
    if added := classes[len(model.classes) :]:
        learner.learn(take(added))
    return export_model(learner, classes, model.about)

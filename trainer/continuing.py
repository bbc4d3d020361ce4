"""Teaching a saved model more classes, without the clips that it learned from."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from gil.cache_format.errors import InputError
from gil.cache_format.files import file_checksum
from gil.cache_format.names import class_key, some_of
from gil.trainer.final_model import export_model
from gil.trainer.gil_learner import GilLearner
from gil.trainer.job import TrainSettings
from gil.trainer.learners import Setup
from gil.trainer.model_file import find_model, load_model, save_model
from gil.trainer.planning import list_targets, load_dataset
from gil.trainer.run import Run, describe_results
from gil.trainer.run_folder import RunFolder, describe_vectors, fingerprint


def continue_training(place: Path, request: TrainSettings, note: Callable[[str], None] = lambda _: None) -> Run:
    """Of `request`, this takes the cache, dataset, backbone and output folder. It runs on the CPU."""
    if request != TrainSettings(
        request.cache,
        request.dataset,
        request.backbone,
        device=request.device,
        out=request.out,
        overwrite=request.overwrite,
    ):
        raise InputError("--continue-from keeps the model's method and settings, and tests no splits. Leave those out.")
    folder = find_model(place)
    if request.out and folder.resolve().is_relative_to(request.out.resolve()):
        raise InputError(f"{request.out} holds the model that is continued. Choose another --out.")
    model = load_model(folder)
    cycle = model.restore_cycle()
    backbone = request.backbone or model.about["backbone"]
    try:
        targets = list_targets(TrainSettings(request.cache, request.dataset, backbone))
    except InputError as error:
        raise InputError(f"{error} The model takes only vectors of the backbone {model.about['backbone']}.") from None
    if len(targets) > 1:
        raise InputError(f"{request.cache} holds {some_of(name for _, name in targets)}. Choose one with --dataset.")
    dataset, source = load_dataset(request.cache, *targets[0], "cpu"), cycle.recipe.semantics
    store = dataset.store
    model.require_vectors_of(store.backbone, store.provenance.encoder, str(store.path))
    everything = dataset.examples(source)
    if (everything.semantics.shape[1], dataset.is_aligned(source)) != (
        cycle.memory.semantics.shape[1],
        not cycle.space,
    ):
        raise InputError(f"The source {source} of {store.path} is not made as the model's was. Add it in the same way.")

    known = set(map(class_key, model.classes))
    is_new = np.array([class_key(name) not in known for name in dataset.classes])
    added = [name for name, new in zip(dataset.classes, is_new, strict=True) if new]
    if not added:
        raise InputError(f"The model knows every class of {store.path} already. Give a store with new classes.")
    if not is_new.all():
        note(f"Passing over the clips of {np.count_nonzero(~is_new)} classes that the model knows.")
    inputs = file_checksum(folder / "model.json"), describe_vectors(dataset, source)
    out = RunFolder(f"{store.dataset}-{store.backbone}-continued", fingerprint(inputs), request.out, request.overwrite)

    assert model.places is not None
    weights = model.classifier.prototypes.weights if model.classifier.prototypes else None
    learner = GilLearner.resume(Setup(cycle.recipe, not cycle.space), cycle, model.places, weights)
    learner.learn(everything.of_classes(np.flatnonzero(is_new)))
    step = {"dataset": store.dataset, "classes": added}
    about = model.about | {"continued": [*model.about.get("continued", []), step]}
    about["encoder"] = about["encoder"] or store.provenance.encoder
    path = out.model_path(store, model.about["method"])
    save_model(export_model(learner, model.classes + added, about), path)
    results = describe_results([], []) | {"continued": step}
    out.write_json("results.json", results)
    note(f"Added {some_of(added)}. The model now has {len(model.classes) + len(added)} classes.")
    return Run(out.path, results, [path])

"""The job of `--continue-from`: a saved model learns more clips and classes, or loses or renames some."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path

from gil.cache_format.callbacks import Note, ignore
from gil.cache_format.errors import InputError
from gil.cache_format.files import file_checksum
from gil.cache_format.names import some_of
from gil.trainer.data.caveats import MORE_TO_TRAIN_ON
from gil.trainer.data.dataset import Dataset
from gil.trainer.devices import run_on_device
from gil.trainer.final_model import describe_calibration
from gil.trainer.jobs.fingerprints import describe_vectors, fingerprint
from gil.trainer.jobs.planning import list_targets, load_dataset
from gil.trainer.model_file import Model, find_model, load_model, save_model
from gil.trainer.options import TrainSettings, list_values
from gil.trainer.output.run_folder import RunFolder, list_continued_files, place_model
from gil.trainer.protocols.protocol import Json
from gil.trainer.protocols.supervised import Supervised, create_entry, name_test
from gil.trainer.run import Run, describe_results
from gil.trainer.supervised.classifier import ExemplarClassifier
from gil.trainer.supervised.labelled import LabelledClips
from gil.trainer.teaching.edits import Edits
from gil.trainer.teaching.lesson import Outcome, teach

# Of the options. `published` may come from the environment, and only says where files are that this does not read.
ACCEPTED = ("cache", "dataset", "backbone", "out", "overwrite", "device", "published", "recalls", "false_alarms")


def refuse_options(names: list[str]) -> None:
    if names:
        raise InputError(
            f"--continue-from keeps the model's method and parameters, and draws no splits, so it cannot use"
            f" {', '.join(names)}. Leave those out."
        )


def continue_training(
    place: Path,
    options: TrainSettings,
    note: Note = ignore,
    drop: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
) -> Run:
    """Of `options`, this takes the cache, datasets, backbone and output folder. It runs on the CPU."""
    names = [each.name for each in fields(options) if each.name not in ACCEPTED]
    refuse_options([name for name in names if getattr(options, name) != getattr(TrainSettings(), name)])
    Supervised.check_options(options)
    if options.device not in ("auto", "cpu"):
        note(f"--continue-from runs on the CPU, not on {options.device}.")
    folder = find_model(place)
    if options.out and folder.resolve().is_relative_to(options.out.resolve()):
        raise InputError(f"{options.out} holds the model that is continued. Choose another --out.")
    return run_on_device("cpu", lambda _: _continue(folder, options, list(drop), dict(rename or {}), note), note)


def _continue(folder: Path, options: TrainSettings, drop: list[str], rename: dict[str, str], note: Note) -> Run:
    old = load_model(folder)
    if not isinstance(old.classifier, ExemplarClassifier):
        old.restore_cycle()  # which refuses the other methods' models
    edits = Edits(old.classes, drop, rename)
    datasets = _load_datasets(old, options) if list_values(options.dataset) or not edits else []
    stores = list(map(_check_teachable, datasets))
    source = old.about["recipe"]["semantics"]
    vectors = [[describe_vectors(each, each.examples(source)), each.all_labels] for each in datasets]
    identity = fingerprint(
        file_checksum(folder / "model.json"), vectors, drop, rename, options.recalls, options.false_alarms
    )
    outcome = teach(old, edits, stores, note)

    known, name = edits.apply(old.classes), datasets[-1].store.dataset if datasets else old.about["dataset"]
    step: Json = {"dataset": name, "classes": [each for each in outcome.model.classes if each not in known]}
    step |= {"dropped": drop, "renamed": rename} if edits else {}
    encoder = next(filter(None, [old.about["encoder"], *(each.store.provenance.encoder for each in datasets)]), {})
    about: Json = old.about | {"continued": [*old.about.get("continued", []), step], "encoder": encoder}
    path = place_model(about["backbone"], name, about["method"])
    subject = f"{name}-{about['backbone']}-continued"
    out = RunFolder(subject, identity, list_continued_files(path), options.out, options.overwrite)
    names = {"dataset": name, "backbone": about["backbone"], "method": about["method"], "setting": Supervised.name}
    entries = _list_entries(outcome, names, stores, options)
    if isinstance(old.classifier, ExemplarClassifier):
        about["calibration"] = describe_calibration(entries[0] if entries else {})
    save_model(replace(outcome.model, about=about), out.draft / path)
    results = describe_results(entries, []) | {"continued": step}
    out.finish(results)
    added = f"Added {some_of(step['classes'])}. " if step["classes"] else ""
    note(f"{added}The model now has {len(outcome.model.classes)} classes.")
    return Run(out.path, results, [out.path / path])


def _list_entries(outcome: Outcome, names: Json, stores: list[LabelledClips], options: TrainSettings) -> list[Json]:
    if not (assessment := outcome.assessment):
        return []
    facts = assessment.describe_scores() | assessment.describe_details(options.recalls, options.false_alarms)
    source = name_test(bool(stores) and stores[-1].has_test_subset)
    return [names | {"split_source": source} | create_entry(facts | {"folds": outcome.folds})]


def _check_teachable(dataset: Dataset) -> LabelledClips:
    clips = LabelledClips(dataset)
    if not len(clips.taught):
        raise InputError(
            f"{dataset.store.path} has nothing to teach: its clips are all marked test or unused. {MORE_TO_TRAIN_ON}"
        )
    return clips


def _load_datasets(model: Model, options: TrainSettings) -> list[Dataset]:
    try:
        targets = list_targets(replace(options, backbone=options.backbone or model.about["backbone"]))
    except InputError as error:
        raise InputError(f"{error} The model takes only vectors of the backbone {model.about['backbone']}.") from None
    if not list_values(options.dataset) and len(names := sorted({name for _, name in targets})) > 1:
        raise InputError(f"{options.cache} holds {some_of(names)}. Choose with --dataset.")
    datasets = [load_dataset(options.cache, *target, "cpu") for target in targets]
    for dataset in datasets:
        model.require_store(dataset.store)
    return datasets

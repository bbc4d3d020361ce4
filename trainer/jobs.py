"""From a request to checked jobs, one for each target store. Bad input is found here, before any training."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from gil.cache_format import published, schema
from gil.cache_format.errors import InputError
from gil.cache_format.names import dataset_name
from gil.cache_format.reader import Store, find_stores
from gil.trainer import forgetting
from gil.trainer.caveats import list_caveats
from gil.trainer.data import Dataset
from gil.trainer.evaluation import SETTINGS, Task
from gil.trainer.methods import METHODS, Method, get_method
from gil.trainer.overlap import classes_in_backbone_training
from gil.trainer.pretraining import DEFAULT_PRETRAINING, Pretraining
from gil.trainer.recipe import read_settings_file
from gil.trainer.splits import Split, create_seeded_splits, read_split_file, resolve_splits


@dataclass(frozen=True)
class TrainSettings:
    cache: Path = Path("cache")
    dataset: str | None = None
    backbone: str | None = None
    methods: tuple[str, ...] = ()  # gil if none
    settings: tuple[str, ...] = ()  # zsl and gzsl if none
    splits: str | None = None  # a file, xu, truze, er or all; seeded halves if not given
    seeds: int = 10
    first_seed: int = 0
    shots: int | None = None
    pretrain: str | None = None  # kinetics400 if the cache has it; "none" for none
    keep_overlap: bool = False
    config: Path | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # to the recipe; they win over `config`
    published: Path | None = None
    device: str = "auto"
    out: Path | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    pretraining: Pretraining | None
    splits: str
    tasks: list[Task]
    methods: list[Method]
    settings: list[str]
    shots: int | None
    notes: list[str]

    def settings_of(self, method: Method) -> list[str]:
        return [setting for setting in self.settings if method.only_in in (None, setting)]

    def describe(self) -> dict[str, Any]:
        dataset, twins = self.dataset, classes_in_backbone_training(self.dataset)
        splits = []
        for task in self.tasks:
            seen, unseen = ([dataset.classes[label] for label in side] for side in (task.split.seen, task.split.unseen))
            splits.append(
                {
                    "number": task.split.number,
                    "seen": seen,
                    "unseen": unseen,
                    "held_out_seen_clips": "official test list" if task.cut.official else "a fifth of each class",
                    "unseen_in_backbone_training": None
                    if twins is None
                    else [name for name in unseen if name in twins],
                }
            )
        return {
            "dataset": dataset.store.dataset,
            "backbone": dataset.store.backbone,
            "clips": len(dataset.labels),
            "missing_clips": len(dataset.store.rows_with(schema.FAILED)),
            "classes": len(dataset.classes),
            "encoder": dataset.store.provenance.encoder,
            "extraction_runs": dataset.store.provenance.runs,
            "pretraining": self.pretraining.describe() if self.pretraining else None,
            "settings": self.settings,
            "shots": self.shots,
            "methods": {method.name: method.describe() for method in self.methods},
            "notes": self.notes,
            "split_source": self.splits,
            "splits": splits,
        }


def create_jobs(request: TrainSettings) -> list[Job]:
    settings = list(dict.fromkeys(setting.lower() for setting in request.settings))
    if unknown := [setting for setting in settings if setting not in SETTINGS]:
        raise InputError(f"There is no setting {unknown[0]!r}. Choose from: {', '.join(SETTINGS)}.")
    if ("few-shot" in settings) != bool(request.shots):
        raise InputError("--setting few-shot and --shots K go together. Give both, or neither.")
    methods = _choose_methods(request, settings)
    device = torch.device(
        ("cuda" if torch.cuda.is_available() else "cpu") if request.device == "auto" else request.device
    )
    load = cache(lambda path: Dataset(Store(path), device))
    source = dataset_name(request.pretrain or DEFAULT_PRETRAINING)

    paths = find_stores(request.cache, request.backbone, request.dataset)
    covered = published.SPLIT_SETS.get((request.splits or "").lower())
    targets = [
        path
        for path in paths
        if path.stem not in (source, DEFAULT_PRETRAINING) and path.stem in (covered or [path.stem])
    ] or paths
    jobs = []
    for path in targets:
        dataset, pretraining = load(path), None
        if request.pretrain not in (None, "none") and source == path.stem:
            raise InputError(f"{source} cannot be both the target and the pre-training set. Choose another --dataset.")
        is_there = any(other.stem == source for other in find_stores(request.cache, path.parent.name))
        if source not in ("none", path.stem) and (is_there or request.pretrain):
            base = load(find_stores(request.cache, path.parent.name, source)[0])
            _check_same_encoder(base.store, dataset.store)
            pretraining = Pretraining.for_target(base, dataset, request.keep_overlap)
        jobs.append(_create_job(request, dataset, pretraining, methods, settings))
    return jobs


def _choose_methods(request: TrainSettings, settings: list[str]) -> list[Method]:
    """Those asked for, after the baselines that every result stands beside."""
    asked = [get_method(name) for name in request.methods or ("gil",)]
    for method in asked:
        if method.only_in and method.only_in not in settings:
            raise InputError(f"{method.name} runs only in --setting {method.only_in}. Add that, or leave it out.")
    baselines = [method for method in METHODS.values() if not method.recipe and method.only_in in (None, *settings)]
    in_file = read_settings_file(request.config) if request.config else {}

    def configured(method: Method) -> Method:
        recipe = method.recipe and method.recipe.updated(in_file, str(request.config)).updated(request.changes, "--set")
        return replace(method, recipe=recipe)

    return [configured(method) for method in dict.fromkeys(baselines + asked)]


def _check_same_encoder(base: Store, target: Store) -> None:
    theirs = target.provenance.encoder  # empty for imported vectors of unknown make
    if base.provenance.encoder and theirs and (differing := base.provenance.differences(theirs)):
        raise InputError(
            f"{base.path} and {target.path} differ in {', '.join(differing)}. Extract both alike, or give --pretrain"
            " none."
        )


def _choose_splits(request: TrainSettings, dataset: Dataset) -> tuple[str, list[Split]]:
    if not request.splits:
        return "seeded", create_seeded_splits(dataset, request.seeds, request.first_seed)
    name, target = request.splits.lower(), dataset.store.dataset
    if name == "all":
        named = [{"seen": [], "unseen": dataset.classes}]
    elif name not in published.SPLIT_SETS:
        name, named = Path(request.splits).name, read_split_file(Path(request.splits), target)
    elif target in published.SPLIT_SETS[name]:
        named = published.read_splits(name, target, request.published)
    else:
        raise InputError(
            f"--splits {name} is for {' and '.join(published.SPLIT_SETS[name])}, not {target}. Leave it out, or give a"
            " file."
        )
    # ER's seen classes are Kinetics-400's, which the pre-training set may supply instead.
    return name, resolve_splits(named, request.splits, dataset, request.seeds, needs_seen=name not in ("all", "er"))


def _create_job(
    request: TrainSettings,
    dataset: Dataset,
    pretraining: Pretraining | None,
    methods: list[Method],
    settings: list[str],
) -> Job:
    source, splits = _choose_splits(request, dataset)
    tasks = [Task(dataset, split, request.shots) for split in splits]
    store, notes = dataset.store, list_caveats(dataset, tasks, request.shots)
    if len(splits) < request.seeds and source != "all":
        notes.append(f"Only {len(splits)} distinct splits exist.")

    more_groups = "Give each class clips from at least two source videos."
    obstacles = {}  # setting -> why it cannot be run
    if not all(len(task.split.seen) for task in tasks):
        obstacles["gzsl"] = obstacles["forgetting"] = "these splits have no seen classes. Choose other --splits."
    elif not all(len(task.cut.test) for task in tasks):
        obstacles["gzsl"] = f"a split has no seen clip to hold out. {more_groups}"
    if request.shots and not all(len(task.few_shot_rows) for task in tasks):
        obstacles["few-shot"] = f"a split has no clip left to test. {more_groups}"
    if not pretraining or not forgetting.is_measurable(pretraining):
        obstacles["forgetting"] = (
            f"it needs a pre-training set of some size. Extract {DEFAULT_PRETRAINING}, or give --pretrain."
        )
    if blocked := [setting for setting in settings if setting in obstacles]:
        raise InputError(f"{store.path} cannot be tested in {blocked[0]}: {obstacles[blocked[0]]}")
    if not settings:
        settings = ["zsl"] if "gzsl" in obstacles else ["zsl", "gzsl"]
        notes += [f"gzsl was not run: {obstacles['gzsl']}"] if "gzsl" in obstacles else []

    has_data = all(len(task.split.seen) for task in tasks) or (pretraining and len(pretraining.rows))
    for method in methods:
        width = dataset.semantics(method.semantics).shape[1]
        if method.recipe and pretraining:
            base = pretraining.dataset
            if method.semantics not in base.store.sources or base.semantics(method.semantics).shape[1] != width:
                raise InputError(
                    f"The pre-training set {base.store} lacks the source {method.semantics} that {store} has. "
                    "Add it with `gil-cache add-semantics`, or give --pretrain none."
                )
        if method.recipe and not has_data:
            if method.recipe.head != "residual" or not store.read_text(method.semantics).aligned:
                raise InputError(
                    f"{method.name} has nothing to learn from: no class of {store} is seen. Extract"
                    f" {DEFAULT_PRETRAINING}, or choose other --splits."
                )
            notes.append(f"With no seen class and no pre-training set, {method.name} is the nearest text vector.")
    return Job(dataset, pretraining, source, tasks, methods, settings, request.shots, notes)

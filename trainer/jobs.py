"""From a request to checked jobs, one for each target store. Bad input is found here, before any training."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from gil.cache_format import published, schema
from gil.cache_format.errors import InputError
from gil.cache_format.fusion import list_datasets, open_store
from gil.cache_format.names import dataset_name
from gil.cache_format.reader import Store
from gil.trainer import forgetting
from gil.trainer.caveats import list_caveats
from gil.trainer.continual import DEFAULT_TASKS, Schedule
from gil.trainer.data import Dataset
from gil.trainer.evaluation import Task
from gil.trainer.methods import CONTINUAL, METHODS, SETTINGS, Method, Trainer, get_method
from gil.trainer.overlap import classes_in_backbone_training
from gil.trainer.pretraining import DEFAULT_PRETRAINING, Pretraining
from gil.trainer.settings import read_settings_file, setting_name
from gil.trainer.splits import Split, create_seeded_splits, list_proposed_splits, read_split_file, resolve_splits


@dataclass(frozen=True)
class TrainSettings:
    cache: Path = Path("cache")
    dataset: str | None = None
    backbone: str | None = None
    methods: tuple[str, ...] = ()  # gil if none
    settings: tuple[str, ...] = ()  # zsl and gzsl if none
    splits: str | None = None  # a file, xu, truze, er, all or proposed; seeded halves if not given
    seeds: int = 10
    first_seed: int = 0
    shots: int | None = None
    tasks: int | None = None  # in the continual settings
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
    not_applicable: list[str]  # the text baselines, where no text vectors are aligned with the videos
    settings: list[str]
    shots: int | None
    continual_tasks: int
    notes: list[str]

    def settings_of(self, method: Method) -> list[str]:
        return [setting for setting in self.settings if setting in method.runs_in]

    def schedule(self, index: int, setting: str) -> Schedule:
        return Schedule.of(self.tasks[index], setting, self.continual_tasks)

    def create_trainer(self, method: Method, shared: dict[Any, Any]) -> Trainer:
        source = method.recipe.semantics
        return Trainer(
            method,
            lambda: self.pretraining.examples(source) if self.pretraining else None,
            self.dataset.is_aligned(source),
            shared,
        )

    def describe(self) -> dict[str, Any]:
        dataset, twins = self.dataset, classes_in_backbone_training(self.dataset)
        splits = []
        for index, task in enumerate(self.tasks):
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
                | {
                    setting: [
                        [dataset.classes[label] for label in taught] for taught in self.schedule(index, setting).seen
                    ]
                    for setting in self.settings
                    if setting in CONTINUAL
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
            "not_applicable": self.not_applicable,
            "notes": self.notes,
            "split_source": self.splits,
            "splits": splits,
        }


Load = Callable[[Path, str, str, str], Dataset]  # cache, backbone, dataset and device


def load_dataset(cache: Path, backbone: str, dataset: str, device: str) -> Dataset:
    on_gpu = device == "auto" and torch.cuda.is_available()
    return Dataset(
        open_store(cache, backbone, dataset), torch.device("cuda" if on_gpu else device.replace("auto", "cpu"))
    )


def list_targets(request: TrainSettings) -> list[tuple[str, str]]:
    """Backbone and dataset. A pre-training set is a target only if nothing else is."""
    found = list_datasets(request.cache, request.backbone, request.dataset)
    covered = published.SPLIT_SETS.get((request.splits or "").lower())
    sources = dataset_name(request.pretrain or DEFAULT_PRETRAINING), DEFAULT_PRETRAINING
    return [
        (backbone, name) for backbone, name in found if name not in sources and name in (covered or [name])
    ] or found


def create_jobs(request: TrainSettings, load: Load | None = None) -> list[Job]:
    settings = list(dict.fromkeys(setting.lower() for setting in request.settings))
    if unknown := [setting for setting in settings if setting not in SETTINGS]:
        raise InputError(f"There is no setting {unknown[0]!r}. Choose from: {', '.join(SETTINGS)}.")
    if ("few-shot" in settings) != bool(request.shots):
        raise InputError("--setting few-shot and --shots K go together. Give both, or neither.")
    if request.tasks and not set(settings) & set(CONTINUAL):
        raise InputError(f"--tasks is for --setting {' and '.join(CONTINUAL)}. Add one, or leave it out.")
    methods, load = _choose_methods(request, settings), load or cache(load_dataset)
    source, jobs = dataset_name(request.pretrain or DEFAULT_PRETRAINING), []
    for backbone, name in list_targets(request):
        dataset, pretraining = load(request.cache, backbone, name, request.device), None
        if request.pretrain not in (None, "none") and source == name:
            raise InputError(f"{source} cannot be both the target and the pre-training set. Choose another --dataset.")
        is_there = (backbone, source) in list_datasets(request.cache, backbone)
        if source not in ("none", name) and (is_there or request.pretrain):
            base = load(request.cache, backbone, source, request.device)
            _check_same_encoder(base.store, dataset.store)
            pretraining = Pretraining.for_target(base, dataset, request.keep_overlap)
        jobs.append(_create_job(request, dataset, pretraining, methods, settings))
    return jobs


def _choose_methods(request: TrainSettings, settings: list[str]) -> list[Method]:
    """Those asked for, after the baselines that every result stands beside."""
    asked = list(dict.fromkeys(get_method(name) for name in request.methods or ("gil",)))
    for method in asked:
        lacking = [setting for setting in settings or ["zsl"] if setting not in method.runs_in]
        if lacking and (not method.is_baseline or not set(settings) & set(method.runs_in)):
            raise InputError(
                f"{method.name} cannot run in {lacking[0]}: it runs only in --setting {', '.join(method.runs_in)}. "
                "Choose among those, or run it apart."
            )
    trained = [method for method in asked if not method.is_baseline]
    in_file = read_settings_file(request.config) if request.config else {}
    for changes, where in ((in_file, str(request.config)), (request.changes, "--set")):
        names = list(dict.fromkeys(name for method in trained or [METHODS["gil"]] for name in method.recipe.names))
        if unknown := [key for key in changes if setting_name(key) not in names]:
            raise InputError(f"{where}: there is no setting {unknown[0]!r}. Choose from: {', '.join(names)}.")
        trained = [replace(method, recipe=method.recipe.updated(changes, where)) for method in trained]
    in_use = {*(settings or ["zsl"])}
    return [method for method in METHODS.values() if method.is_baseline and in_use & set(method.runs_in)] + trained


def _check_same_encoder(base: Store, target: Store) -> None:
    theirs = target.provenance.encoder  # empty for imported vectors of unknown make
    if base.provenance.encoder and theirs and (differing := base.provenance.differences(theirs)):
        raise InputError(
            f"{base.path} and {target.path} differ in {', '.join(differing)}. Extract both alike, or give --pretrain"
            " none."
        )


def _choose_splits(request: TrainSettings, dataset: Dataset) -> tuple[str, list[Split]]:
    if (request.splits or "").lower() == "proposed" or (
        not request.splits and dataset.store.has(schema.PROPOSED_SPLITS)
    ):
        return "proposed", list_proposed_splits(dataset, request.seeds)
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
    if len(splits) < request.seeds and source not in ("all", "proposed"):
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

    count = request.tasks or min(DEFAULT_TASKS, _count_most_tasks(tasks, settings))
    for setting in (setting for setting in settings if setting in CONTINUAL):
        if not 2 <= count <= _count_most_tasks(tasks, settings):
            raise InputError(
                f"{store.path} has too few classes for {max(count, 2)} tasks. Lower --tasks, or add classes."
            )
        if not all(Schedule.of(task, setting, count).is_testable(dataset.labels) for task in tasks):
            raise InputError(
                f"{store.path} cannot be tested in {setting}: a task has no clip to hold out. {more_groups}"
            )

    untestable = [
        method for method in methods if method.is_baseline and not dataset.is_aligned(method.recipe.semantics)
    ]
    if "xclip-classifier" in map(str.lower, request.methods) and not store.has(schema.XCLIP_LOGITS):
        raise InputError(
            f"{store.path} lacks X-CLIP's logits. Extract with --patch-tokens; after an import or a merge, run "
            "`gil-cache add-semantics xclip`."
        )
    methods = [_with_source_at_hand(method, store) for method in methods if method not in untestable]
    if not methods:
        raise InputError(f"{store.path} has no text tower to score by. Choose a --method that learns.")
    has_data = all(len(task.split.seen) for task in tasks) or bool(pretraining and len(pretraining.rows))
    for method in methods:
        notes += _check_method(method, dataset, pretraining, has_data)
    not_applicable = [method.name for method in untestable if method.name.startswith("text-")]
    return Job(dataset, pretraining, source, tasks, methods, not_applicable, settings, request.shots, count, notes)


def _count_most_tasks(tasks: list[Task], settings: list[str]) -> int:
    """In the dynamic setting each task needs a seen class and an unseen one."""
    join = min if "continual-dynamic" in settings else sum
    return min(join((len(task.split.seen), len(task.split.unseen))) for task in tasks)


def _with_source_at_hand(method: Method, store: Store) -> Method:
    """A store without descriptions is trained on its attributes, or on the one source that it has."""
    if method.recipe.semantics != schema.DESCRIPTIONS or schema.DESCRIPTIONS in store.sources:
        return method
    others = [schema.ATTRIBUTES] if schema.ATTRIBUTES in store.sources else store.sources
    is_clear = len(others) == 1 and others != [schema.NAMES]
    return replace(method, recipe=replace(method.recipe, semantics=others[0])) if is_clear else method


def _check_method(method: Method, dataset: Dataset, pretraining: Pretraining | None, has_data: bool) -> list[str]:
    """Returns notes for the reader."""
    store, source = dataset.store, method.recipe.semantics
    width = dataset.semantics(source).shape[1]
    if method.is_baseline:
        return []
    if pretraining:
        base = pretraining.dataset
        if source not in base.store.sources or base.semantics(source).shape[1] != width:
            raise InputError(
                f"The pre-training set {base.store} lacks the source {source} that {store} has. "
                "Add it with `gil-cache add-semantics`, or give --pretrain none."
            )
    if has_data:
        return []
    if getattr(method.recipe, "head", None) != "residual" or not dataset.is_aligned(source):
        raise InputError(
            f"{method.name} has nothing to learn from: no class of {store} is seen. Extract {DEFAULT_PRETRAINING}, "
            "or choose other --splits."
        )
    return [f"With no seen class and no pre-training set, {method.name} is the nearest text vector."]

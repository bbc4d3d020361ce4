"""From a request to checked jobs, one for each target store. Bad input is found here, before any training."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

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
from gil.trainer.job import Job, TrainSettings
from gil.trainer.method_choice import check_method, choose_methods, keep_runnable
from gil.trainer.methods import CONTINUAL, SETTINGS, Method
from gil.trainer.networks import choose_device
from gil.trainer.pretraining import DEFAULT_PRETRAINING, Pretraining
from gil.trainer.splits import Split, create_seeded_splits, list_proposed_splits, read_split_file, resolve_splits

Load = Callable[[Path, str, str, str], Dataset]  # cache, backbone, dataset and device


def load_dataset(cache: Path, backbone: str, dataset: str, device: str) -> Dataset:
    return Dataset(open_store(cache, backbone, dataset), choose_device(device))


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
    methods, load = choose_methods(request, settings), load or cache(load_dataset)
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

    has_data = all(len(task.split.seen) for task in tasks) or bool(pretraining and len(pretraining.rows))
    methods, not_applicable = keep_runnable(methods, request, dataset)
    for method in methods:
        notes += check_method(method, dataset, pretraining, has_data)
    return Job(dataset, pretraining, source, tasks, methods, not_applicable, settings, request.shots, count, notes)


def _count_most_tasks(tasks: list[Task], settings: list[str]) -> int:
    """In the dynamic setting each task needs a seen class and an unseen one."""
    join = min if "continual-dynamic" in settings else sum
    return min(join((len(task.split.seen), len(task.split.unseen))) for task in tasks)

"""Which cells a cache allows, and what would supply the others."""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from gil.bench.tables.cells import Cell, Runner
from gil.bench.tables.experiments import EXPERIMENTS, SEARCH, STUDIED, Experiment, Row
from gil.bench.tables.searches import SEARCHES
from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.fusion import list_datasets, open_store
from gil.cache_format.names import class_key, dataset_name
from gil.cache_format.published import TEXT_SETS
from gil.trainer.data.pretraining import DEFAULT_PRETRAINING
from gil.trainer.data.text_classes import TEXTS
from gil.trainer.jobs.job import Job
from gil.trainer.jobs.method_choice import check_changes
from gil.trainer.jobs.planning import list_targets
from gil.trainer.learning.method import Method
from gil.trainer.learning.recipe import parameter_name
from gil.trainer.methods.own.naming import is_own_method
from gil.trainer.methods.registry import DEFAULT_METHOD, METHODS, REFERENCES, get_method
from gil.trainer.options import TrainSettings
from gil.trainer.protocols.forgetting import Forgetting

_METHODS = ("gil-paper", "gil", "main")
_FIRST_DEVELOPMENT_SEED = 100


@dataclass(frozen=True)
class TablesOptions(TrainSettings):
    """Each cell is trained as `gil-train` would with these, and with what its experiment sets."""

    out: Path = Path("tables")
    only: tuple[str, ...] = ()
    scheduler: str | None = None

    @property
    def own_methods(self) -> list[str]:
        return list(dict.fromkeys(filter(is_own_method, self.methods)))


@dataclass(frozen=True)
class Panel:
    """An experiment's rows on one store, for one studied method."""

    method: str
    dataset: str
    backbone: str
    cells: dict[str, Cell | None]  # by row label; None where there is no text tower to score by

    @property
    def place(self) -> str:
        return f"{self.dataset} on {self.backbone}"


@dataclass
class Layout:
    """An experiment, as far as a cache allows it."""

    experiment: Experiment
    panels: list[Panel] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # each with the command that would supply it

    @property
    def cells(self) -> list[Cell]:
        return [cell for panel in self.panels for cell in panel.cells.values() if cell]

    @property
    def protocols(self) -> list[str]:
        return list(dict.fromkeys(protocol for protocol, _ in self.experiment.measures))


def list_jobs(layouts: list[Layout]) -> list[Job]:
    """One for each store."""
    return list({str(cell.job.target.dataset.store): cell.job for each in layouts for cell in each.cells}.values())


def create_layouts(options: TablesOptions, runner: Runner) -> list[Layout]:
    own = [get_method(name) for name in options.own_methods]
    asked = [name.lower() for name in options.methods if name not in options.own_methods]
    if unknown := [name for name in asked if name not in _METHODS]:
        choices = f"{', '.join(_METHODS)}, or your own as MODULE:FUNCTION"
        raise InputError(f"There are no tables for the method {unknown[0]!r}. Choose from: {choices}.")
    _check_changes(options, [*METHODS.values(), *own])
    if options.pretrain and options.pretrain.lower() not in ("none", TEXTS):
        list_datasets(options.cache, None, options.pretrain)  # which refuses a name that the cache lacks
    targets = list_targets(replace(options, splits=None))
    layouts = []
    for experiment in _choose(options.only):
        added = [Row(method.name, method=method.name) for method in own if experiment.compares_methods]
        layout = Layout(replace(experiment, rows=(*experiment.rows, *added)))
        is_implied = bool(options.only) and len(experiment.studies) == 1
        studied = [name for name in experiment.studies if name in asked or not asked or is_implied]
        if not studied:
            layout.missing.append(f"Not asked for: add --method {experiment.group}")
        elif own and not (added or asked or options.only):
            layout.missing.append("Not asked for, as it has no row for your method: name it in --only")
        else:
            _fill(layout, studied, targets, options, runner)
        layouts.append(layout)
    return layouts


def _check_changes(options: TablesOptions, methods: list[Method]) -> None:
    parameters = dict.fromkeys(name for method in methods for name in method.parameters if name != "semantics")
    check_changes(options.changes, "--set", list(parameters))
    for method in methods:
        method.changed(options.changes, "--set")


def _choose(only: tuple[str, ...]) -> list[Experiment]:
    """`5` is `table5`; `gil` and `main` are all of a paper's. The searches run only when they are named."""
    known, chosen = EXPERIMENTS | SEARCHES, set() if only else set(EXPERIMENTS)
    for asked in (part for names in only for part in names.split(",")):
        key = class_key(asked)
        found = {name for name, each in known.items() if {key, f"table{key}"} & {class_key(name), each.group}}
        if not found:
            raise InputError(f"There is no experiment {asked!r}. Choose from: gil, main, {SEARCH}, {', '.join(known)}.")
        chosen |= found
    return [experiment for name, experiment in known.items() if name in chosen]


def _fill(
    layout: Layout, studied: list[str], targets: list[tuple[str, str]], options: TablesOptions, runner: Runner
) -> None:
    is_folder = isinstance(options.cache, Path)  # nothing can be added to a zip or a URL
    experiment, at = layout.experiment, f"--cache {shlex.quote(str(options.cache)) if is_folder else 'FOLDER'}"
    everything = list_datasets(options.cache, None)

    def extract(dataset: str, backbone: str) -> str:
        return f"gil-extract --dataset {dataset} --backbone {backbone} {at}"

    for dataset in experiment.datasets:
        if class_key(dataset) not in {class_key(name) for _, name in everything}:
            importing = f"gil-cache import xlsa17/data/{dataset} --dataset {dataset} --backbone res101 {at}"
            command = importing if experiment.group == "main" else extract(dataset, targets[0][0])
            layout.missing.append(f"{dataset}: {command}")
    for backbone in experiment.backbones:
        if backbone not in {name for name, _ in everything}:
            layout.missing.append(f"{backbone}: {extract(experiment.datasets[-1], backbone)}")
    for backbone, dataset in targets:
        if (dataset == "kinetics600") != (experiment.splits == "er"):  # it has a protocol, and a table, of its own
            continue
        has_pretraining = (backbone, dataset_name(options.pretrain or DEFAULT_PRETRAINING)) in list_datasets(
            options.cache, backbone
        )
        if Forgetting.name in layout.protocols and not has_pretraining:
            if options.pretrain:
                layout.missing.append(f"{dataset} on {backbone}: it needs a --pretrain with clips of that backbone")
            elif schema.ATTRIBUTES not in open_store(options.cache, backbone, dataset).sources:  # else it has no videos
                layout.missing.append(f"{dataset} on {backbone}: {extract(DEFAULT_PRETRAINING, backbone)}")
            continue
        for method in studied:
            panel = Panel(method, dataset, backbone, {})
            for row in (row for row in experiment.rows if row.only_beside in (None, method)):
                _add_cell(layout, panel, row, options, runner, at)
            if any(panel.cells.values()):
                layout.panels.append(panel)
    layout.missing = list(dict.fromkeys(layout.missing))


def _add_cell(layout: Layout, panel: Panel, row: Row, options: TablesOptions, runner: Runner, at: str) -> None:
    experiment, method = layout.experiment, get_method(panel.method if row.method == STUDIED else row.method)
    source = row.changes.get("semantics")
    sources = open_store(options.cache, panel.backbone, panel.dataset).sources
    if source and source not in sources:
        is_covered = panel.dataset in TEXT_SETS.get(source, [panel.dataset])
        command = f"gil-cache add-semantics {source} --backbone {panel.backbone} {at}"
        remedy = command if is_covered else "it is not published for this dataset"
        layout.missing.append(f"{row.label} for {panel.place}: {remedy}")
        return
    general = {key: value for key, value in options.changes.items() if parameter_name(key) in method.parameters}
    of_cell = replace(
        options,
        cache=options.cache.absolute(),
        dataset=panel.dataset,
        backbone=panel.backbone,
        # Beside one that learns, so that a text row without a text tower reads n/a, and is no error.
        methods=(method.name, DEFAULT_METHOD.name) if method in REFERENCES else (method.name,),
        settings=tuple(layout.protocols),
        # A search never runs on the splits that are reported, and has what all methods get in a comparison.
        splits=None if experiment.is_search else experiment.splits or options.splits,
        first_seed=_FIRST_DEVELOPMENT_SEED if experiment.is_search else options.first_seed,
        texts_for_all=experiment.compares_methods or experiment.is_search,
        keep_overlap=experiment.splits == "er",  # its protocol trains on all of Kinetics-400
        changes=general | row.changes,
        published=options.published and options.published.absolute(),
    )
    try:
        panel.cells[row.label] = runner.find_cell(of_cell)
    except InputError as error:
        layout.missing.append(f"{panel.place}: {error}")

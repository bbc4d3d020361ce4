"""Each of our scores with what stands beside it: the paired difference, the published figure, and its terms."""

import csv
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gil.bench.tables.cells import Cell
from gil.bench.tables.experiments import Experiment, Measure, Row
from gil.bench.tables.layout import Panel
from gil.cache_format import schema
from gil.cache_format.names import class_key
from gil.trainer.data.pretraining import DEFAULT_PRETRAINING
from gil.trainer.learning.method import Skill
from gil.trainer.methods.registry import REFERENCES
from gil.trainer.output.difference import Difference
from gil.trainer.protocols.metrics import summarise
from gil.trainer.protocols.protocol import Json

Read = Callable[[Cell, str], list[Json]]  # a cell's splits in one protocol

# Clips in the whole datasets. ER's test sets have lost videos over the years, so Kinetics-600 has no number.
_WHOLE = {"ucf101": 13_320, "hmdb51": 6766, "cub": 11_788, "awa1": 30_475, "awa2": 37_322, "sun": 14_340}
_KINETICS_CLASSES = 400
_PUBLISHED_ON = (*_WHOLE, "kinetics600")


@dataclass(frozen=True)
class Published:
    figure: str
    obstacles: list[str]  # to comparing ours with it

    @property
    def comparable(self) -> str:
        return f"no: {'; '.join(self.obstacles)}" if self.obstacles else "yes"


@dataclass(frozen=True)
class Score:
    """One row of an experiment, on one store and in one measure."""

    panel: Panel
    row: Row
    measure: Measure
    ours: Json | None = None  # None if it reads n/a
    difference: Difference | None = None
    published: Published | None = None
    terms: dict[str, str] = field(default_factory=dict)  # what its method got
    departures: list[str] = field(default_factory=list)


def list_scores(experiment: Experiment, panel: Panel, read: Read) -> Iterator[Score]:
    """The baseline is the experiment's first row, and no other stands in for it."""
    baseline = panel.cells.get(experiment.rows[0].label)
    for row in (row for row in experiment.rows if row.label in panel.cells):
        for measure in experiment.measures:
            if not (cell := panel.cells[row.label]):
                yield Score(panel, row, measure)
                continue
            protocol, metric = measure
            ours, difference = summarise(read(cell, protocol))[metric], None
            if baseline and baseline is not cell:
                difference = compare_cells(cell, baseline, measure, read)
            published = _find_published(experiment, row.label, measure, cell)
            terms = cell.method.describe_terms(cell.job.target)
            yield Score(panel, row, measure, ours, difference, published, terms, list_departures([cell]))


def compare_cells(cell: Cell, other: Cell, measure: Measure, read: Read) -> Difference:
    protocol, metric = measure
    ours, theirs = ([split[metric] for split in read(each, protocol)] for each in (cell, other))
    overlap = cell.protocols[protocol].splits.overlap
    if overlap is None:  # splits that test the same clips say nothing of how far chance reaches
        return Difference(Difference.between(ours, theirs).mean, None)
    return Difference.between(ours, theirs, overlap)


def list_departures(cells: Iterable[Cell]) -> list[str]:
    """From their methods' papers. Methods of which the same is said share a sentence."""
    said: dict[str, dict[str, str]] = {}  # by what is said after the method's name, and by that name
    for cell in cells:
        for sentence in cell.method.list_departures(cell.job.target):
            said.setdefault(sentence.removeprefix(f"{cell.method.name} "), {})[cell.method.name] = sentence
    sentences = []
    for rest, by_method in said.items():
        *others, last = by_method
        is_shared = others and by_method[last] != rest
        sentences.append(f"Each of {', '.join(others)} and {last} {rest}" if is_shared else by_method[last])
    return sentences


def _find_published(experiment: Experiment, label: str, measure: Measure, cell: Cell) -> Published | None:
    target, wanted = cell.job.target, (experiment.name, label, " ".join(measure))
    dataset, backbone = class_key(target.dataset.store.dataset), target.dataset.store.backbone
    of_row = [each for each in _read_published() if (each["experiment"], each["row"], each["metric"]) == wanted]
    figures = {each["backbone"]: each[dataset] for each in of_row if dataset in _PUBLISHED_ON and each[dataset]}
    if not figures:
        return None
    theirs = backbone if backbone in figures else next(iter(figures))
    share, method = len(target.dataset.labels) / _WHOLE.get(dataset, math.inf), cell.method
    is_gil_trained = experiment.group == "gil" and method not in REFERENCES
    splits, base = cell.protocols[measure[0]].splits, target.pretraining and target.pretraining.dataset
    has_kinetics = base and base.store.dataset == DEFAULT_PRETRAINING and len(base.classes) >= _KINETICS_CLASSES
    pretraining = method.describe_terms(target)["pre-training"]
    has_seen = len(splits.each[0].split.seen) > 0
    applies = {
        f"it used {theirs}": theirs != backbone,
        f"ours has {share:.0%} of {dataset}": 0 < share < 0.99,
        "its clips are not all known": not share and splits.departures is None,
        "ours is the variant gil": method.name == "gil",
        "it used Stories": is_gil_trained and method.recipe.semantics == schema.DESCRIPTIONS,
        f"it was pre-trained on Kinetics (ours: {pretraining})": is_gil_trained and not has_kinetics,
        "its tasks are not known": Skill.CONTINUE in cell.protocols[measure[0]].needs,
        "it scored all classes": method in REFERENCES and has_seen and not experiment.splits,
        "it learned half the classes": method not in REFERENCES and not has_seen and not experiment.splits,
    } | dict.fromkeys(splits.departures or (), True)
    return Published(figures[theirs], [obstacle for obstacle, is_so in applies.items() if is_so])


@cache
def _read_published() -> list[dict[str, str]]:
    """A column for each dataset. Of MAIN's paper, only the figures in its prose are at hand."""
    with Path(__file__).with_name("published_figures.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))

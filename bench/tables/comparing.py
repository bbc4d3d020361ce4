"""Paired differences, the published figures beside ours, and verdicts on the papers' claims."""

import csv
import math
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from gil.bench.tables.cells import Cell
from gil.bench.tables.experiments import Claim, Experiment, Measure
from gil.bench.tables.layout import Panel
from gil.cache_format import schema
from gil.cache_format.names import class_key
from gil.trainer.learning.method import Skill
from gil.trainer.methods.registry import REFERENCES
from gil.trainer.output.difference import Difference
from gil.trainer.protocols.protocol import Json

Read = Callable[[Cell, str], list[Json]]  # a cell's splits in one protocol

# Clips in the whole datasets. ER's test sets have lost videos over the years, so Kinetics-600 has no number.
_WHOLE = {"ucf101": 13_320, "hmdb51": 6766, "cub": 11_788, "awa1": 30_475, "awa2": 37_322, "sun": 14_340}
_PUBLISHED_ON = (*_WHOLE, "kinetics600")


def give_verdict(differences: Sequence[Difference]) -> str:
    if any(each.margin is not None and each.mean + each.margin < 0 for each in differences):
        return "fails"
    if all(each.margin is not None and each.mean > each.margin for each in differences):
        return "holds"
    return "within noise"


def judge(claim: Claim, panel: Panel, read: Read) -> tuple[str, str]:
    """The verdict, and the differences behind it."""
    (protocol, metric), scores = claim.measure, {}
    for label in (claim.best, *claim.than):
        if not (cell := panel.cells.get(label)):
            return "not tested", f"there is no row {label}"
        scores[label] = [split[metric] for split in read(cell, protocol)]
    differences = {label: Difference.between(scores[claim.best], scores[label]) for label in claim.than}
    evidence = "; ".join(f"{difference} over {label}" for label, difference in differences.items())
    return give_verdict(list(differences.values())), evidence


def find_published(experiment: Experiment, label: str, measure: Measure, cell: Cell) -> tuple[str, str]:
    """The published figure for a row, if there is one, and whether ours can be compared with it."""
    target, wanted = cell.job.target, (experiment.name, label, " ".join(measure))
    dataset, backbone = class_key(target.dataset.store.dataset), target.dataset.store.backbone
    of_row = [each for each in _read_published() if (each["experiment"], each["row"], each["metric"]) == wanted]
    figures = {each["backbone"]: each[dataset] for each in of_row if dataset in _PUBLISHED_ON and each[dataset]}
    if not figures:
        return "", ""
    theirs = backbone if backbone in figures else next(iter(figures))
    share, method = len(target.dataset.labels) / _WHOLE.get(dataset, math.inf), cell.method
    is_gil_trained = experiment.paper == "gil" and method not in REFERENCES
    applies = {
        theirs: theirs != backbone,
        f"ours has {share:.0%} of the dataset": 0 < share < 0.99,
        "its clips are not all known": not share,
        "ours is the variant gil": method.name == "gil",
        "it used Stories": is_gil_trained and method.recipe.semantics == schema.DESCRIPTIONS,
        "it was pre-trained on Kinetics": is_gil_trained and not target.pretraining,
        "its tasks are not known": Skill.CONTINUE in cell.protocols[measure[0]].needs,
        "it scored all classes": method in REFERENCES and not experiment.splits,
    }
    obstacles = [obstacle for obstacle, is_so in applies.items() if is_so]
    return figures[theirs], f"no: {'; '.join(obstacles)}" if obstacles else "yes"


@cache
def _read_published() -> list[dict[str, str]]:
    """A column for each dataset. Of MAIN's paper, only the figures in its prose are at hand."""
    with Path(__file__).with_name("published_figures.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))

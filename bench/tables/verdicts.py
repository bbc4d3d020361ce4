"""Whether the papers' claims hold, on each store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gil.bench.tables.cells import Cell
from gil.bench.tables.comparing import Read, compare_cells, list_departures
from gil.bench.tables.embedding import Embedding
from gil.bench.tables.experiments import Claim
from gil.bench.tables.layout import Layout, Panel
from gil.trainer.output.difference import Difference
from gil.trainer.protocols.zero_shot import Increments

RULE = (
    "A claim holds if the 95% intervals of all its differences lie above zero, fails if one lies below, and is "
    "otherwise within noise. Only a paper's own method gives a verdict: gil-paper, or main."
)


@dataclass(frozen=True)
class Verdict:
    word: str
    evidence: list[str]


@dataclass(frozen=True)
class JudgedClaim:
    source: str  # the experiment's name
    text: str
    method: str
    verdicts: dict[str, Verdict]  # by place
    why_untested: str  # if there are none


@dataclass(frozen=True)
class Verdicts:
    claims: list[JudgedClaim]
    departures: list[str]

    @property
    def places(self) -> list[str]:
        return list(dict.fromkeys(place for claim in self.claims for place in claim.verdicts))

    @property
    def counts(self) -> Counter[str]:
        return Counter(verdict.word for claim in self.claims for verdict in claim.verdicts.values())


def judge_claims(layouts: list[Layout], read: Read) -> Verdicts:
    """Only a paper's own method can bear out its claims, so `gil` gives no verdict."""
    claims, cells = [], []
    for layout in layouts:
        experiment = layout.experiment
        own = experiment.studies[0]
        panels = [panel for panel in layout.panels if panel.method == own]
        why_untested = f"add --method {own}" if layout.panels else "its table was not made"
        for claim in experiment.claims:
            verdicts = {panel.place: _judge(claim, panel, read) for panel in panels}
            claims.append(JudgedClaim(experiment.name, claim.text, own, verdicts, why_untested))
            cells += [cell for panel in panels for row in (claim.best, *claim.than) if (cell := panel.cells.get(row))]
    return Verdicts(claims, list_departures(cells))


def give_verdict(differences: Sequence[Difference]) -> str:
    if any(each.margin is not None and each.mean + each.margin < 0 for each in differences):
        return "fails"
    if all(each.margin is not None and each.mean > each.margin for each in differences):
        return "holds"
    return "within noise"


def _judge(claim: Claim, panel: Panel, read: Read) -> Verdict:
    (protocol, _), cells = claim.measure, {}
    for label in (claim.best, *claim.than):
        if not (cell := panel.cells.get(label)):
            return Verdict("not tested", [f"there is no row {label}"])
        cells[label] = cell
    if protocol == Embedding.name:
        return _judge_spread(cells[claim.best], read)
    if protocol == Increments.name:
        return _judge_growth(cells[claim.best], read)
    differences = {label: compare_cells(cells[claim.best], cells[label], claim.measure, read) for label in claim.than}
    evidence = [f"{difference} over {label}" for label, difference in differences.items()]
    return Verdict(give_verdict(list(differences.values())), evidence)


def _judge_spread(cell: Cell, read: Read) -> Verdict:
    real, made = np.array(read(cell, Embedding.name)[0]["spreads"])
    # Classes, unlike splits, are independent.
    gap = Difference.between(100 * real / real.mean().clip(1e-9), 100 * made / real.mean().clip(1e-9), overlap=0)
    return Verdict(give_verdict([gap]), [f"{gap} % less spread"])


def _judge_growth(cell: Cell, read: Read) -> Verdict:
    curves = [split["accuracies"] for split in read(cell, Increments.name)]
    gap = Difference.between([curve[-1] for curve in curves], [curve[0] for curve in curves])
    return Verdict(give_verdict([gap]), [f"{gap} from first to last"])

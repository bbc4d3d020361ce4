"""An experiment's results in the paper's shape, rows down and datasets across, ready for any format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import groupby
from string import ascii_lowercase

from gil.bench.tables.comparing import Score, list_departures
from gil.bench.tables.experiments import STUDIED, Experiment, Measure
from gil.bench.tables.layout import Layout, list_jobs
from gil.trainer.output.summary import describe_data, format_metric
from gil.trainer.protocols.protocol import TextTable

_HEADINGS = {
    ("zsl", "accuracy"): "ZSL",
    ("zsl", "top1"): "top-1",
    ("zsl", "top5"): "top-5",
    ("forgetting", "with-replay"): "pre-training set",
}
_FALLING = "forgetting"  # the one metric in which lower is better
_ABSENT = "-"


@dataclass(frozen=True)
class Entry:
    text: str
    aside: str = ""  # in smaller type
    is_best: bool = False


@dataclass(frozen=True)
class Grid:
    title: str
    datasets: list[str]
    measures: list[str]  # the columns under each dataset
    blocks: dict[str, dict[str, list[Entry]]]  # by the heading of some rows, and each row's label
    notes: list[str]


@dataclass(frozen=True)
class Sheet:
    scores: Grid
    context: list[str]  # the data and the parameters, which the page gives once for all tables
    terms: TextTable  # what each row got
    departures: list[str]
    comparisons: list[Grid]  # with the baseline, and with the paper


def create_sheet(layout: Layout, scores: list[Score], changes: Mapping[str, object]) -> Sheet:
    shape = _Shape(layout.experiment, scores)
    comparisons = [_show_differences(shape), _show_published(shape)]
    return Sheet(
        shape.fill(layout.experiment.title, _show_score, [_explain_scores(layout)]),
        [" ".join(f"{describe_data(job.describe())}." for job in list_jobs([layout])), *describe_changes(changes)],
        _list_terms(shape),
        list_departures(layout.cells),
        [grid for grid in comparisons if grid.blocks],
    )


def describe_changes(changes: Mapping[str, object]) -> list[str]:
    listed = ", ".join(f"{name} = {value}" for name, value in changes.items())
    return [f"Parameters changed from their defaults: {listed}."] if changes else []


class _Shape:
    """Where each score stands. The rows of a block compete: they share a backbone, and in an ablation a method."""

    def __init__(self, experiment: Experiment, scores: list[Score]) -> None:
        labels = [row.label for row in experiment.rows]
        self.experiment, self.scores = experiment, sorted(scores, key=lambda score: labels.index(score.row.label))
        self._datasets = sorted({score.panel.dataset for score in scores})
        self._blocks: dict[str, dict[str, dict[tuple[str, Measure], Score]]] = {}
        for score in self.scores:
            panel = score.panel
            heading = panel.backbone if experiment.compares_methods else f"{panel.method} on {panel.backbone}"
            row = self._blocks.setdefault(heading, {}).setdefault(self.label(score), {})
            row[panel.dataset, score.measure] = score

    def label(self, score: Score) -> str:
        """Among other methods, `gil` and `gil-paper` go by their names."""
        is_named = self.experiment.compares_methods and score.row.method == STUDIED
        return score.panel.method if is_named else score.row.label

    def fill(self, title: str, show: Callable[[Score, list[Score]], Entry | None], notes: list[str]) -> Grid:
        """`show` is given a score, and those of its column in its block. Rows with nothing to show are left out."""
        columns = [(dataset, measure) for dataset in self._datasets for measure in self.experiment.measures]
        blocks: dict[str, dict[str, list[Entry]]] = {}
        for heading, rows in self._blocks.items():
            rivals = {column: [row[column] for row in rows.values() if column in row] for column in columns}
            for label, row in rows.items():
                entries = [show(row[column], rivals[column]) if column in row else None for column in columns]
                if any(entries):
                    blocks.setdefault(heading, {})[label] = [entry or Entry(_ABSENT) for entry in entries]
        return Grid(title, self._datasets, _name_measures(self.experiment.measures), blocks, notes)


def _name_measures(measures: tuple[Measure, ...]) -> list[str]:
    names = []
    for protocol, metric in measures:
        is_ambiguous = [each for _, each in measures].count(metric) > 1
        name = _HEADINGS.get((protocol, metric), f"{protocol} {metric}" if is_ambiguous else metric)
        names.append(f"{name} ↓" if metric == _FALLING else name)
    return names


def _show_score(score: Score, rivals: list[Score]) -> Entry:
    if not score.ours:
        return Entry("n/a")
    # As they are printed, so that figures that look equal are all in bold.
    means = [round(each.ours["mean"], 1) for each in rivals if each.ours]
    best = min(means) if score.measure[1] == _FALLING else max(means)
    mean, _space, deviation = format_metric("", score.ours).partition(" ")
    return Entry(mean, deviation, is_best=len(means) > 1 and round(score.ours["mean"], 1) == best)


def _explain_scores(layout: Layout) -> str:
    metrics = [metric for _, metric in layout.experiment.measures]
    legend = ["Percentages: mean ± standard deviation over the splits. The best in each column of a block is in bold."]
    if "u" in metrics:
        legend.append("u and s are the accuracies on unseen and seen classes, and H is their harmonic mean.")
    if _FALLING in metrics:
        legend.append("Each is a mean over the tasks. For forgetting (↓), lower is better.")
    if any(not cell for panel in layout.panels for cell in panel.cells.values()):
        legend.append("n/a: the backbone has no text tower to score by.")
    return " ".join(legend)


def _show_differences(shape: _Shape) -> Grid:
    def show(score: Score, _: list[Score]) -> Entry | None:
        mean, _space, interval = str(score.difference).partition(" ")
        return Entry(mean, interval) if score.difference else None

    title = f"Difference from the row “{shape.experiment.rows[0].label}”"
    return shape.fill(title, show, ["In points, paired by split, with the 95% interval where the splits allow one."])


def _show_published(shape: _Shape) -> Grid:
    obstacles = dict.fromkeys(each for score in shape.scores if score.published for each in score.published.obstacles)
    # a to z, then aa to zz
    letters = {each: ascii_lowercase[index % 26] * (index // 26 + 1) for index, each in enumerate(obstacles)}

    def show(score: Score, _: list[Score]) -> Entry | None:
        if not score.published:
            return None
        marks = ", ".join(letter for each, letter in letters.items() if each in score.published.obstacles)
        return Entry(score.published.figure, f"({marks or 'comparable'})")

    notes = ["Quoted from the paper, not reproduced. Each stands where our figure does in the table of scores."]
    if letters:
        reasons = "; ".join(f"({letter}) {each}" for each, letter in letters.items())
        notes.append(f"A figure with letters is not comparable with ours: {reasons}.")
    return shape.fill("Published figures", show, notes)


def _list_terms(shape: _Shape) -> TextTable:
    """Neighbouring rows that got the same share a line."""
    got: dict[str, dict[str, dict[str, dict[str, str]]]] = {}  # by an ablation's method, label, term and place
    has_one_backbone = len({score.panel.backbone for score in shape.scores}) == 1
    terms: dict[str, None] = {}
    for score in shape.scores:
        panel = score.panel
        rows = got.setdefault("" if shape.experiment.compares_methods else panel.method, {})
        for term, text in score.terms.items():
            places = rows.setdefault(shape.label(score), {}).setdefault(term, {})
            places[panel.dataset if has_one_backbone else panel.place] = text
            terms[term] = None
    lines = []
    for method, rows in got.items():
        texts = {label: [_join_places(row[term]) for term in terms] for label, row in rows.items()}
        for shared, labels in groupby(texts, texts.__getitem__):
            names = ", ".join(labels)
            lines.append([f"{method} ({names})" if method else names, *shared])
    return TextTable("What each row got", ["row", *terms], lines)


def _join_places(texts: dict[str, str]) -> str:
    """One text, or where they differ, a line for each with its places."""
    places: dict[str, list[str]] = {}
    for place, text in texts.items():
        places.setdefault(text, []).append(place)
    return "\n".join(f"{text} (for {', '.join(names)})" if len(places) > 1 else text for text, names in places.items())

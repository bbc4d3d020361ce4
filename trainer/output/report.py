"""A run as one HTML page: scores, accuracy by class, confusions, and accuracy over the shots and the increments."""

import base64
import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from gil.cache_format.files import write_text
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows
from gil.trainer.data.dataset import Dataset
from gil.trainer.output import summary, verdict
from gil.trainer.output.method_results import MethodResults
from gil.trainer.protocols.metrics import Predictions
from gil.trainer.protocols.protocol import Json, TextTable
from gil.trainer.protocols.registry import PROTOCOLS

_MOST_CONFUSIONS = 10
# Gives a JPEG for each row whose video is at hand. It is handed in, since the trainer loads no decoder.
Picture = Callable[[Store, Rows], dict[int, bytes]]
_REVIEWS = {
    "likely_wrong_labels": ("Labels to check", "The model was sure of another class. Is the label wrong?"),
    "mistakes": ("Mistakes", "More clips like these would help most."),
    "least_certain": ("Least certain", "Of the other clips, these were the nearest decisions."),
}


def render_page(template: Path, **content: Any) -> str:
    """A template may extend `page.html`. Every value is escaped, so names stay text."""
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent / "templates"])
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return pages.get_template(template.name).render(content)


def no_pictures(store: Store, rows: Rows) -> dict[int, bytes]:
    return {}


def write_report(file: Path, results: Json, of_methods: list[MethodResults], picture: Picture) -> None:
    sections = []
    for data in results["data"]:
        trained = [each for each in of_methods if summary.is_of(each.names, data) and each.method.leaves_model]
        assessed = [entry for entry in verdict.list_assessed(results) if summary.is_of(entry, data)]
        section = {
            "title": summary.describe_data(data),
            "verdict": [line for entry in assessed for line in verdict.describe_score(entry)],
            "reviews": [
                each for entry in assessed for each in _list_reviews(entry, trained[0].job.target.dataset, picture)
            ],
            "tables": summary.list_tables(results, data),
            "remarks": [*summary.list_published_remarks(results, data), *summary.list_remarks(data)],
            "curve": _describe_curve(results, data),
            "methods": [
                {"name": each.method.name, "increments": each.increments, "tests": _break_down(each)}
                for each in trained
            ],
        }
        sections.append(section)
    write_text(file, render_page(Path(__file__).parent / "templates/run.html", sections=sections))


def _list_reviews(entry: Json, dataset: Dataset, picture: Picture) -> list[Json]:
    rows = dict(zip(dataset.clips, dataset.rows.tolist(), strict=True))
    wanted = np.array([rows[each["clip"]] for clips in entry["review"].values() for each in clips], dtype=np.intp)
    pictures = {row: base64.b64encode(jpeg).decode() for row, jpeg in picture(dataset.store, wanted).items()}
    return [
        {
            "title": f"{entry['method']}: {title.lower()}",
            "about": about,
            "clips": [each | {"picture": pictures.get(rows[each["clip"]])} for each in entry["review"][name]],
        }
        for name, (title, about) in _REVIEWS.items()
        if entry["review"][name]
    ]


def _describe_curve(results: Json, data: Json) -> Json | None:
    """Each method's score over the numbers of shots, if there are several."""
    if not (entries := [entry for entry in summary.list_entries(results["results"], data) if "shots" in entry]):
        return None
    (column,) = PROTOCOLS[entries[0]["setting"]].list_columns(entries[0], data)
    shots = list(dict.fromkeys(entry["shots"] for entry in entries))
    places = {count: math.log(count / shots[0], shots[-1] / shots[0]) for count in shots}  # from 0 to 1
    lines: dict[str, list[tuple[float, float]]] = {}
    for entry in entries:
        point = places[entry["shots"]], entry["metrics"][column.metric]["mean"]
        lines.setdefault(entry["method"], []).append(point)
    scores = [score for points in lines.values() for _, score in points]
    low, high = 4 * math.ceil(min(scores) / 4) - 4, min(4 * math.floor(max(scores) / 4) + 4, 100)  # for whole ticks
    return {"title": column.table, "places": places, "lines": lines, "low": max(low, 0), "high": high}


def _break_down(of_method: MethodResults) -> dict[str, Json]:
    """The first protocol that has something to show."""
    for protocol, trials in of_method.trials.items():
        if shown := protocol.list_shown(trials[0]):
            pooled = {name: [each.predictions[name] for each in trials] for name in shown}
            return {name: _describe_classes(protocol.tested, each) for name, each in pooled.items()}
    return {}


def _describe_classes(dataset: Dataset, pooled: list[Predictions]) -> Json:
    labels = np.concatenate([dataset.labels[each.rows] for each in pooled])
    predicted, names = np.concatenate([each.best[:, 0] for each in pooled]), dataset.classes
    counts, hits = np.bincount(labels), np.bincount(labels, labels == predicted)
    wrong = labels != predicted
    confusions = Counter(zip(labels[wrong].tolist(), predicted[wrong].tolist(), strict=True))
    worst = sorted(confusions, key=lambda pair: -confusions[pair] / counts[pair[0]])[:_MOST_CONFUSIONS]
    rows = [
        [names[true], names[other], f"{100 * confusions[true, other] / counts[true]:.0f}%"] for true, other in worst
    ]
    return {
        "classes": sorted((100 * hits[label] / counts[label], names[label]) for label in np.flatnonzero(counts)),
        "confusions": TextTable("Most confused", ["class", "taken for", "share of its tests"], rows),
    }

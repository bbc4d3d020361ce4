"""What a reader of the scores should know about the clips behind them."""

import numpy as np

from gil.cache_format import schema
from gil.cache_format.names import some_of
from gil.cache_format.schema import Rows
from gil.trainer.data import Dataset, Indices
from gil.trainer.evaluation import Task


def list_caveats(dataset: Dataset, tasks: list[Task], shots: int | None) -> list[str]:
    def classes_with_fewer(count: int, rows_and_classes: list[tuple[Rows, Indices]]) -> list[str]:
        short = {
            label
            for rows, classes in rows_and_classes
            for label in classes[np.bincount(dataset.labels[rows], minlength=len(dataset.classes))[classes] < count]
        }
        return [dataset.classes[label] for label in sorted(short)]

    everything = np.arange(len(dataset.labels)), np.arange(len(dataset.classes))
    findings = {
        "Classes with a single clip, which score 0 or 100": classes_with_fewer(2, [everything]),
        "Classes with no clip to hold out, which are left out of seen accuracy": classes_with_fewer(
            1, [(task.cut.test, task.split.seen) for task in tasks]
        ),
        "Classes left out because all their clips failed": sorted(set(dataset.store.classes) - set(dataset.classes)),
    }
    if shots:
        findings[f"Classes with fewer than {shots} clips to take shots from"] = classes_with_fewer(
            shots, [(task.shot_rows, task.split.unseen) for task in tasks]
        )
        findings["Classes with no clip left to test in few-shot"] = classes_with_fewer(
            1, [(task.few_shot_rows, task.split.unseen) for task in tasks]
        )
    notes = [f"{finding}: {some_of(names)}." for finding, names in findings.items() if names]
    if failed := len(dataset.store.rows_with(schema.FAILED)):
        notes.append(f"{failed} clips are missing because they failed to extract; `gil-cache info` says why.")
    if not dataset.has_groups and any(len(task.cut.test) and not task.cut.official for task in tasks):
        notes.append("The clips have no groups: if several come from one video, seen accuracy is optimistic.")
    return notes

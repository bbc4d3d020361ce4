"""What a reader of the scores should know about the clips behind them."""

from collections.abc import Iterable

import numpy as np

from gil.cache_format.names import some_of
from gil.cache_format.schema import FAILED, TRAIN, Rows
from gil.trainer.data.dataset import Dataset, Indices
from gil.trainer.data.target import SplitClips

NOTHING_TO_TRAIN_ON = "their clips are all marked test or unused, or overlap tested ones in time"
MORE_TO_TRAIN_ON = "Add clips of other footage, with the subset train."
MORE_GROUPS = "Give each class clips from at least two source videos."


def list_short_classes(dataset: Dataset, fewest: int, rows_and_classes: Iterable[tuple[Rows, Indices]]) -> list[str]:
    """The classes that have fewer than `fewest` clips among their rows, in any of the pairs."""
    short: set[int] = set()
    for rows, classes in rows_and_classes:
        counts = np.bincount(dataset.labels[rows], minlength=len(dataset.classes))
        short.update(classes[counts[classes] < fewest])
    return [dataset.classes[label] for label in sorted(short)]


def explain_lack_of_seen_classes(dataset: Dataset, splits: list[SplitClips]) -> str:
    """Empty if every split has some."""
    lacking = next((clips for clips in splits if not len(clips.split.seen)), None)
    if not lacking:
        return ""
    if not len(lacking.untrained):
        return "these splits have no seen classes. Choose other --splits."
    names = some_of(dataset.classes[label] for label in lacking.untrained)
    return f"a split's seen classes ({names}) cannot be trained on, because {NOTHING_TO_TRAIN_ON}. {MORE_TO_TRAIN_ON}"


def list_caveats(dataset: Dataset, splits: list[SplitClips], of_protocols: dict[str, list[str]]) -> list[str]:
    """`of_protocols` are further findings, each with the classes that it concerns."""
    everything = [(np.arange(len(dataset.labels)), np.arange(len(dataset.classes)))] if splits else []
    held_out = [(clips.cut.test, clips.split.seen) for clips in splits]
    untrained = [dataset.classes[label] for label in sorted({label for each in splits for label in each.untrained})]
    findings = {
        "Classes with a single clip, which score 0 or 100": list_short_classes(dataset, 2, everything),
        "Classes with no clip to hold out, which are left out of seen accuracy": list_short_classes(
            dataset, 1, held_out
        ),
        f"Classes left out where they would be seen, because {NOTHING_TO_TRAIN_ON}": untrained,
        "Classes left out because all their clips failed": sorted(set(dataset.store.classes) - set(dataset.classes)),
        **of_protocols,
    }
    notes = [f"{finding}: {some_of(names)}." for finding, names in findings.items() if names]
    if dataset.unlabelled:
        notes.append(f"{dataset.unlabelled} clips have no class, and were left out.")
    if failed := len(dataset.store.rows_with(FAILED)):
        notes.append(f"{failed} clips are missing because they failed to extract; `gil-cache info` says why.")
    if dataset.footage and splits and len(withheld := np.unique(np.concatenate([clips.withheld for clips in splits]))):
        notes.append(
            f"{len(withheld)} clips were not trained on in the splits where they overlap a tested clip in time, in one"
            f" file or a copy of it: {some_of(dataset.clips[withheld], 3)}."
        )
    is_passed_over = (dataset.subsets == "") & np.isin(dataset.labels, dataset.labels[dataset.subsets == TRAIN])
    if is_passed_over.any() and any(clips.cut.official and clips.split.roles is None for clips in splits):
        notes.append(
            f"{is_passed_over.sum()} clips have no subset, unlike others of their classes, and are not trained on."
        )
    if not dataset.has_groups and any(len(clips.cut.test) and not clips.cut.official for clips in splits):
        notes.append("The clips have no groups: if several come from one video, seen accuracy is optimistic.")
    return notes

"""What a run's protocols are given of one store: its clips, the pre-training set, and the splits of its classes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np

from gil.cache_format import published, schema
from gil.cache_format.errors import InputError
from gil.trainer.data import clip_lists
from gil.trainer.data.dataset import Dataset, Examples, digest_arrays
from gil.trainer.data.holdout import Cut, cut_by_lists, cut_classes, keep_apart, take_per_class
from gil.trainer.data.pretraining import Pretraining
from gil.trainer.data.splits import Split, create_seeded_splits, list_proposed_splits, read_split_file, resolve_splits
from gil.trainer.options import TrainSettings

_ER_CLIPS, _ER_CLASSES = 14_000, 160  # that each of its splits tests; the first is rounded


class SplitClips:
    """The clips of one split. One fit serves several protocols, so none trains on the held-out seen clips."""

    def __init__(self, dataset: Dataset, split: Split) -> None:
        if split.roles is None:
            cut = cut_classes(dataset, split.seen)
            self.unseen_rows = np.flatnonzero(np.isin(dataset.labels, split.unseen))
            if split.tested is not None:
                self.unseen_rows = np.intersect1d(self.unseen_rows, split.tested)
                if np.isin(dataset.labels[split.tested], split.seen).any():
                    cut = cut_by_lists(dataset, split.seen, split.tested, split.listed)
        else:
            roles = schema.TRAINS, schema.TESTS_SEEN, schema.TESTS_UNSEEN
            train, test, self.unseen_rows = (np.flatnonzero(split.roles == role) for role in roles)
            cut = Cut(train, test, official=True)
        self.cut = keep_apart(dataset, cut, self.unseen_rows)
        self.withheld = np.setdiff1d(cut.train, self.cut.train)  # for showing tested footage
        if split.shots:
            shots = take_per_class(self.cut.train, dataset.labels, split.shots, split.number, split.listed)
            self.cut = replace(self.cut, train=np.sort(shots))
        # A class with no clip to train on cannot be a seen one.
        self.split = replace(split, seen=np.unique(dataset.labels[self.cut.train]))
        self.untrained = np.setdiff1d(split.seen, self.split.seen)

    @cached_property
    def fingerprint(self) -> list[object]:
        parts = self.split.unseen, self.untrained, self.cut.train, self.cut.test, self.unseen_rows
        return [self.split.number, *map(digest_arrays, parts)]

    def seen(self, everything: Examples) -> Examples:
        return everything.take(self.cut.train, self.split.seen)


@dataclass(frozen=True, eq=False)
class Splits:
    source: str  # where they come from, for the reader
    each: list[SplitClips]
    notes: list[str] = field(default_factory=list)
    # How much two splits' tests have in common, as `Difference.between` takes it. None if they test the same clips.
    overlap: float | None = 1.0
    # Why scores on them cannot be compared with published ones. None if they follow no published protocol.
    departures: list[str] | None = None


@dataclass(frozen=True, eq=False)
class Target:
    dataset: Dataset
    pretraining: Pretraining | None
    options: TrainSettings

    @cached_property
    def class_splits(self) -> Splits:
        """Into seen and unseen classes, as `--splits` asks. They are made only if a protocol wants them."""
        options, dataset = self.options, self.dataset
        source, splits = _choose_splits(options, dataset)
        notes = []
        if len(splits) < options.seeds and source not in ("all", "official", "proposed"):
            notes.append(f"Only {len(splits)} distinct splits exist.")
        if options.first_seed and source != "seeded":
            notes.append("--first-seed had no effect on the splits of the classes, which are not seeded.")
        if source == "official":
            found = _follow_official_lists(splits[0], dataset, options)
        elif source == "er":
            found = _follow_er_lists(splits, dataset, options)
        elif source == "all":
            departures = ["--splits all does not follow the published lists, as --splits official does"]
            is_published = dataset.store.dataset in published.OFFICIAL_LISTS
            found = _fix_tests(source, dataset, splits, [], departures if is_published else None)
        else:
            found = Splits(source, [SplitClips(dataset, split) for split in splits])
        return replace(found, notes=notes + found.notes)


def explain_lack_of_lists(dataset: Dataset) -> str:
    """Why the official test lists cannot apply to a store; else empty."""
    if dataset.store.dataset not in published.OFFICIAL_LISTS:
        return f"GIL has them only for {' and '.join(published.OFFICIAL_LISTS)}"
    return "" if clip_lists.has_official_names(dataset) else clip_lists.NO_OFFICIAL_NAMES


def _follow_official_lists(all_unseen: Split, dataset: Dataset, options: TrainSettings) -> Splits:
    """A split for each list of which the store has clips."""
    if not (obstacle := explain_lack_of_lists(dataset)):
        kinds = [f"test{number}" for number in published.LISTS[: options.seeds]]
        lists = [clip_lists.read_listed(dataset, kind, options.published) for kind in kinds]
        splits = [replace(all_unseen, number=place, tested=each.rows) for place, each in enumerate(lists) if each.found]
        if splits:
            departures = clip_lists.list_shortfalls(dataset, {"test clips": lists})
            if len(lists) < len(published.LISTS):
                departures.append("--seeds leaves out some of the three lists")
            sizes = ", ".join(f"{each.found:,} of list {number}" for number, each in enumerate(lists, 1))
            note = f"Every class is unseen, and the clips of the official test lists are tested: {sizes}."
            return _fix_tests("official", dataset, splits, [note], departures)
        obstacle = "the cache has none of their clips"
    source, instead = "all", "all clips"
    if len(marked := np.flatnonzero(dataset.subsets == schema.TEST)):
        source, instead, all_unseen = "marked test", "the clips marked test", replace(all_unseen, tested=marked)
    note = f"The official test lists were not used: {obstacle}. Every class is unseen, and {instead} are tested."
    departures = [obstacle] if dataset.store.dataset in published.OFFICIAL_LISTS else []
    return _fix_tests(source, dataset, [all_unseen], [note], departures or None)


def _follow_er_lists(splits: list[Split], dataset: Dataset, options: TrainSettings) -> Splits:
    """Few of ER's test clips are in Kinetics' `val` folder, so a store that lacks most is tested on what it has."""
    if len(dataset.labels) >= _ER_CLIPS / 2:
        names = published.read_er_test_clips(options.published)
        lists = [clip_lists.find_listed(dataset, names[split.number]) for split in splits]
        if all(each.found >= each.total / 2 for each in lists):
            departures = clip_lists.describe_shortfall("test clips", lists)
            if any(len(split.unseen) < _ER_CLASSES for split in splits):
                departures.append("the cache lacks some of the test classes")
            if len(splits) < len(names):
                departures.append("--seeds leaves out some of the three splits")
            splits = [replace(split, tested=each.rows) for split, each in zip(splits, lists, strict=True)]
            return _fix_tests("er", dataset, splits, ["Only the clips of ER's test list are tested."], departures)
    obstacle = "the cache has under half of the clips in ER's test list"
    note = f"All cached clips of the unseen classes are tested, since {obstacle}."
    return _fix_tests("er", dataset, splits, [note], [obstacle])


def _fix_tests(
    source: str, dataset: Dataset, splits: list[Split], notes: list[str], departures: list[str] | None
) -> Splits:
    """Of splits that are no halves, so that what their tests have in common has to be measured."""
    each = [SplitClips(dataset, split) for split in splits]
    pairs = combinations([clips.unseen_rows for clips in each], 2)
    shares = [2 * len(np.intersect1d(first, second)) / (len(first) + len(second)) for first, second in pairs]
    shared = fmean(shares) if shares else 1
    return Splits(source, each, notes, shared / (1 - shared) if shared < 1 else None, departures)


def _choose_splits(options: TrainSettings, dataset: Dataset) -> tuple[str, list[Split]]:
    if not options.splits and not dataset.store.has(schema.PROPOSED_SPLITS):
        return "seeded", create_seeded_splits(dataset, options.seeds, options.first_seed)
    if not options.splits or options.split_name == "proposed":
        return "proposed", list_proposed_splits(dataset, options.seeds)
    name, target = options.split_name, dataset.store.dataset
    if name in ("all", "official"):
        named = [{"seen": [], "unseen": dataset.classes}]
    elif name not in published.SPLIT_SETS:
        name, named = Path(options.splits).name, read_split_file(Path(options.splits), target)
    elif target in published.SPLIT_SETS[name]:
        named = published.read_splits(name, target, options.published)
    else:
        raise InputError(
            f"--splits {name} is for {' and '.join(published.SPLIT_SETS[name])}, not {target}. Leave it out, or give a"
            " file."
        )
    # ER's seen classes are Kinetics-400's, which the pre-training set may supply instead.
    fewest_seen = 0 if name in ("all", "official", "er") else 1
    return name, resolve_splits(named, options.splits, dataset, options.seeds, fewest_seen)

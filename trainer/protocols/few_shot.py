"""A few labelled clips of each unseen class, and then a test on its clips from other groups."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gil.cache_format import published
from gil.cache_format.errors import InputError
from gil.trainer.data import clip_lists
from gil.trainer.data.caveats import MORE_GROUPS, MORE_TO_TRAIN_ON, NOTHING_TO_TRAIN_ON, list_short_classes
from gil.trainer.data.dataset import digest_arrays
from gil.trainer.data.holdout import Cut, cut_by_lists, cut_classes, keep_apart, take_per_class
from gil.trainer.data.splits import Split
from gil.trainer.data.target import SplitClips, Splits, Target, explain_lack_of_lists
from gil.trainer.learning.method import Skill
from gil.trainer.options import TrainSettings
from gil.trainer.protocols import metrics
from gil.trainer.protocols.metrics import Predictions
from gil.trainer.protocols.protocol import Column, Fit, Json, Protocol, Trial

_DRAWS = 3  # of seeded shots, where they stand in for the published ones
_FOLLOWED, _IMITATED = "ViFi-CLIP", "all, seeded shots"  # the sources of the splits under `--splits official`


class FewShot(Protocol):
    name = "few-shot"
    needs = Skill.TAKE_SHOTS
    brings_labelled_clips = reports_increments = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        dataset, self._shots = self.dataset, target.options.shot_counts
        # For each split: the clips to take shots from and those to test, and the classes that have shots.
        self.cuts = [keep_apart(dataset, self._cut(each.split)) for each in self.splits.each]
        self._classes = [np.unique(dataset.labels[cut.train]) for cut in self.cuts]

    def choose_splits(self) -> Splits:
        """With `--splits official`, ViFi-CLIP's test: shots of every class, and then official test list 1."""
        dataset, options = self.dataset, self.target.options
        if options.split_name != "official":
            return super().choose_splits()
        classes = np.arange(len(dataset.classes))
        all_unseen = Split(options.first_seed, classes[:0], classes)
        if not (obstacle := explain_lack_of_lists(dataset)):
            test = clip_lists.read_listed(dataset, "test1", options.published)
            if 0 < len(test.rows) < len(dataset.labels):
                return self._follow_lists(replace(all_unseen, tested=test.rows), test)
            obstacle = "the cache has no clip of official test list 1, or no others"
        numbers = range(options.first_seed, options.first_seed + min(options.seeds, _DRAWS))
        each = [SplitClips(dataset, replace(all_unseen, number=number)) for number in numbers]
        note = (
            f"few-shot: ViFi-CLIP's lists were not used: {obstacle}. Each split draws seeded shots of every class,"
            " and tests the held-out clips."
        )
        if not dataset.has_groups:
            note += " With no groups, a shot and a tested clip may come from one video, which flatters the score."
        return Splits(_IMITATED, each, [note], overlap=None, departures=[obstacle])

    @classmethod
    def check_options(cls, options: TrainSettings) -> None:
        if any(count < 1 for count in options.shot_counts):
            raise InputError("--shots must be 1 or more.")
        if (cls.name in options.protocols) != bool(options.shot_counts):
            raise InputError("--setting few-shot and --shots K go together. Give both, or neither.")

    def find_obstacle(self) -> str:
        if not all(len(classes) > 1 for classes in self._classes):
            return f"a split lacks two classes with shots, because {NOTHING_TO_TRAIN_ON}. {MORE_TO_TRAIN_ON}"
        if not all(len(cut.test) for cut in self.cuts):
            return f"a split has no clip left to test. {MORE_GROUPS}"
        return ""

    def list_caveats(self) -> dict[str, list[str]]:
        train, test = [cut.train for cut in self.cuts], [cut.test for cut in self.cuts]
        unseen = [each.split.unseen for each in self.splits.each]
        checks = [(f"with fewer than {k} clips to take shots from", k, train, self._classes) for k in self._shots]
        checks.append((f"left out of few-shot, because {NOTHING_TO_TRAIN_ON}", 1, train, unseen))
        checks.append(("with no clip left to test in few-shot", 1, test, self._classes))
        return {
            f"Classes {finding}": list_short_classes(self.dataset, fewest, zip(rows, classes, strict=True))
            for finding, fewest, rows, classes in checks
        }

    def identify(self, index: int) -> object:
        if self.splits.source != _FOLLOWED:
            return self._shots
        return [self._shots, digest_arrays(*(each.rows for each in self._listed.values()))]

    def test(self, fit: Fit) -> Trial:
        cut, classes, trial = self.cuts[fit.index], self._classes[fit.index], Trial()
        for shots in self._shots:
            is_listed = self.splits.source == _FOLLOWED and shots in self._listed
            first = self._listed[shots].rows if is_listed else None
            rows = take_per_class(cut.train, self.dataset.labels, shots, fit.clips.split.number, first)
            scores = fit.learner.few_shot(fit.everything.take(rows, classes), fit.everything.features[cut.test])
            trial.predictions[self._name_with(shots)] = Predictions.from_scores(cut.test, scores, classes)
        return trial

    def report(self, trials: list[Trial]) -> Iterator[Json]:
        for shots in self._shots:
            scores = [metrics.score(each.predictions[self._name_with(shots)], self.dataset.labels) for each in trials]
            entry = {"shots": shots} if len(self._shots) > 1 else {}
            yield {**entry, "metrics": metrics.summarise(scores)}

    @classmethod
    def list_columns(cls, entry: Json, data: Json) -> tuple[Column, ...]:
        heading = f"K = {entry.get('shots', data['shots'])}"
        if entry["split_source"] in (_FOLLOWED, _IMITATED):
            return (Column("Few-shot, after K clips of every class: top-1 over all clips, %", "top1", heading),)
        return (Column("Few-shot, after K clips of each unseen class: mean per-class top-1, %", "accuracy", heading),)

    @cached_property
    def _listed(self) -> dict[int, clip_lists.Listed]:
        """ViFi-CLIP's shots, for each K."""
        local = self.target.options.published
        return {shots: clip_lists.read_listed(self.dataset, f"shots{shots}", local) for shots in published.SHOTS}

    def _follow_lists(self, split: Split, test: clip_lists.Listed) -> Splits:
        asked = self.target.options.shot_counts
        lists = [self._listed[shots] for shots in asked if shots in self._listed]
        note = "few-shot: ViFi-CLIP's shots of every class, tested on official test list 1."
        note += clip_lists.describe_stand_ins(lists)
        if unlisted := [str(shots) for shots in asked if shots not in self._listed]:
            note += f" It has no list for K = {', '.join(unlisted)}, so those shots are seeded."
        departures = clip_lists.list_shortfalls(self.dataset, {"test clips": [test], "shots": lists})
        return Splits(_FOLLOWED, [SplitClips(self.dataset, split)], [note], overlap=None, departures=departures)

    def _cut(self, split: Split) -> Cut:
        if self.splits.source != _FOLLOWED or split.tested is None:
            return cut_classes(self.dataset, split.unseen)
        listed = np.concatenate([each.rows for each in self._listed.values()])
        return cut_by_lists(self.dataset, split.unseen, split.tested, listed)

    def _name_with(self, shots: int) -> str:
        return f"{self.name}-k{shots}" if len(self._shots) > 1 else self.name

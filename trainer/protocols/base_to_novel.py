"""ViFi-CLIP's base-to-novel test: 16 clips of each base class train, then each side is tested among its own classes."""

import statistics
from dataclasses import replace

import numpy as np

from gil.cache_format import published
from gil.trainer.data import clip_lists
from gil.trainer.data.caveats import MORE_GROUPS, explain_lack_of_seen_classes, list_short_classes
from gil.trainer.data.splits import Split, resolve_splits
from gil.trainer.data.target import SplitClips, Splits
from gil.trainer.protocols import metrics
from gil.trainer.protocols.metrics import Predictions, Scores
from gil.trainer.protocols.protocol import Column, Fit, Protocol, Trial

_SHOTS = 16
_TITLE = f"Base-to-novel, after {_SHOTS} clips of each base class: top-1 over all clips, %"


class BaseToNovel(Protocol):
    """The base classes are the seen ones, and the novel classes the unseen."""

    name = "base-to-novel"
    columns = tuple(Column(_TITLE, metric, metric) for metric in ("base", "novel", "HM"))

    def choose_splits(self) -> Splits:
        options = self.target.options
        if options.split_name in ("", "official", "all"):  # none of which says what is base and what is novel
            if self.dataset.store.dataset in published.BASE_TO_NOVEL:
                return self._follow_vifi_clip()
            options = replace(options, splits=None)
        halves = replace(self.target, options=options).class_splits
        splits = [replace(each.split, seen=np.union1d(each.split.seen, each.untrained)) for each in halves.each]
        note = f"base-to-novel: the base classes are each split's seen ones ({halves.source}), with seeded shots."
        return Splits(halves.source, self._take_shots(splits), [note], halves.overlap)

    def find_obstacle(self) -> str:
        if why := explain_lack_of_seen_classes(self.dataset, self.splits.each):
            return why
        if any(len(clips.split.seen) < 2 for clips in self.splits.each):
            return "a split has only one base class to train on. Add classes."
        if not all(len(clips.cut.test) for clips in self.splits.each):
            return f"a split has no base clip to hold out. {MORE_GROUPS}"
        return ""

    def list_caveats(self) -> dict[str, list[str]]:
        base = [(clips.cut.train, clips.split.seen) for clips in self.splits.each]
        novel = [(clips.unseen_rows, clips.split.unseen) for clips in self.splits.each]
        return {
            f"Base classes with fewer than {_SHOTS} clips to train on": list_short_classes(self.dataset, _SHOTS, base),
            "Novel classes with no clip to test": list_short_classes(self.dataset, 1, novel),
        }

    def test(self, fit: Fit) -> Trial:
        clips, everything = fit.clips, fit.everything
        among_base = fit.learner.generalised_for_test(everything.semantics[:0])
        base = Predictions.by_scorer(clips.cut.test, among_base, everything, clips.split.seen)
        among_novel = fit.learner.zero_shot(everything.semantics[clips.split.unseen])
        novel = Predictions.by_scorer(clips.unseen_rows, among_novel, everything, clips.split.unseen)
        best = np.concatenate([base.best[:, :1], novel.best[:, :1]])
        return Trial({self.name: Predictions(np.concatenate([base.rows, novel.rows]), best)})

    def score(self, index: int, trial: Trial) -> Scores:
        predictions, labels = trial.predictions[self.name], self.dataset.labels
        is_base = np.isin(labels[predictions.rows], self.splits.each[index].split.seen)
        base, novel = (metrics.score(predictions.take(side), labels) for side in (is_base, ~is_base))
        return {
            "base": base["top1"],
            "novel": novel["top1"],
            "HM": float(statistics.harmonic_mean([base["top1"], novel["top1"]])),
            "base_per_class": base["accuracy"],
            "novel_per_class": novel["accuracy"],
        }

    def _follow_vifi_clip(self) -> Splits:
        dataset, options = self.dataset, self.target.options
        named = published.read_base_and_novel(dataset.store.dataset, options.published)
        (classes,) = resolve_splits([named], "ViFi-CLIP's base and novel classes", dataset, 1, fewest_seen=2)
        numbers = published.LISTS[: options.seeds]
        splits = [replace(classes, number=options.first_seed + index) for index in range(len(numbers))]
        obstacle = clip_lists.NO_OFFICIAL_NAMES
        if clip_lists.has_official_names(dataset):
            tests = [clip_lists.read_listed(dataset, f"{side}-test", options.published) for side in ("base", "novel")]
            untested = np.delete(dataset.labels, tests[0].rows)
            if all(each.found for each in tests) and np.isin(untested, classes.seen).any():
                return self._follow_lists(splits, tests)
            obstacle = "the cache lacks the listed test clips, or has no others"
        note = (
            f"base-to-novel: ViFi-CLIP's base and novel classes, but not its lists of clips, since {obstacle}. The"
            " shots are seeded; held-out base clips and all novel clips are tested."
        )
        return Splits("ViFi-CLIP's classes", self._take_shots(splits), [note], overlap=None, departures=[obstacle])

    def _follow_lists(self, splits: list[Split], tests: list[clip_lists.Listed]) -> Splits:
        dataset, options = self.dataset, self.target.options
        numbers, tested = published.LISTS[: len(splits)], np.union1d(*(each.rows for each in tests))
        shots = [clip_lists.read_listed(dataset, f"base-train{number}", options.published) for number in numbers]
        splits = [replace(split, tested=tested, listed=each.rows) for split, each in zip(splits, shots, strict=True)]
        departures = clip_lists.list_shortfalls(dataset, {"test clips": tests, "shots": shots})
        if len(numbers) < len(published.LISTS):
            departures.append("--seeds leaves out some of the three lists")
        note = "base-to-novel: ViFi-CLIP's classes and test clips; each split trains on one of its lists of shots."
        note += clip_lists.describe_stand_ins(shots)
        return Splits("ViFi-CLIP", self._take_shots(splits), [note], overlap=None, departures=departures)

    def _take_shots(self, splits: list[Split]) -> list[SplitClips]:
        return [SplitClips(self.dataset, replace(split, shots=_SHOTS)) for split in splits]

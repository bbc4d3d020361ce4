"""What a run comes to for one target store, and the assignments that it is made of."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from gil.cache_format import schema
from gil.trainer.data.backbone_training import classes_in_backbone_training
from gil.trainer.data.target import SplitClips, Splits, Target
from gil.trainer.data.text_classes import describe_pretraining
from gil.trainer.learning.method import Method, Trainer
from gil.trainer.protocols.protocol import Fit, Json, Protocol, Trial
from gil.trainer.protocols.zero_shot import Increments


@dataclass(frozen=True)
class Assignment:
    """A trial that is wanted."""

    method: Method
    protocol: Protocol
    index: int  # of the split

    @property
    def clips(self) -> SplitClips:
        return self.protocol.splits.each[self.index]


def run_trials(trainer: Trainer, assignments: list[Assignment]) -> Iterator[Trial]:
    """They are of one method on one split, and share a fit."""
    fit = Fit(trainer, assignments[0].clips, assignments[0].index)
    for assignment in assignments:
        started, fit.seconds = time.perf_counter(), 0
        trial = assignment.protocol.test(fit)
        if fit.seconds:
            trial.seconds["fit"] = fit.seconds
        trial.seconds[assignment.protocol.name] = time.perf_counter() - started - fit.seconds
        yield trial


@dataclass(frozen=True)
class Job:
    target: Target
    protocols: list[Protocol]
    methods: list[Method]
    not_applicable: list[str]  # the methods that score by text, where no text vectors are aligned with the videos
    notes: list[str]

    def protocols_of(self, method: Method) -> list[Protocol]:
        return [protocol for protocol in self.protocols if protocol.needs in method.skills]

    def assign(self, method: Method) -> list[Assignment]:
        protocols = sorted(self.protocols_of(method), key=lambda protocol: protocol.turn)
        if method.leaves_model and any(protocol.reports_increments for protocol in protocols):
            protocols.append(Increments(self.target, most_splits=1))
        return [Assignment(method, protocol, index) for protocol in protocols for index in range(protocol.count)]

    def describe(self) -> Json:
        """Its entry under `data` in results.json."""
        dataset = self.target.dataset
        texts = next(filter(None, (method.choose_text_classes(self.target) for method in self.methods)), None)
        splits = min(self.protocols, key=lambda protocol: not protocol.splits_classes).splits
        shots = self.target.options.shot_counts
        described = {
            "dataset": dataset.store.dataset,
            "backbone": dataset.store.backbone,
            "clips": len(dataset.labels),
            "missing_clips": len(dataset.store.rows_with(schema.FAILED)),
            "classes": len(dataset.classes),
            "encoder": dataset.store.provenance.encoder,
            "extraction_runs": dataset.store.provenance.runs,
            "pretraining": describe_pretraining(self.target.pretraining, texts),
            "settings": [protocol.name for protocol in self.protocols],
            "shots": shots if len(shots) > 1 else next(iter(shots), None),
            "methods": {method.name: method.describe_on(self.target) for method in self.methods},
            "not_applicable": self.not_applicable,
            "notes": self.notes,
            "split_source": splits.source,
            "splits": self._describe_splits(splits),
        }
        others = [protocol for protocol in self.protocols if protocol.splits is not splits and protocol.splits_classes]
        return described | {f"{each.name}_splits": self._describe_splits(each.splits) for each in others}

    def _describe_splits(self, splits: Splits) -> list[Json]:
        names, twins = self.target.dataset.classes, classes_in_backbone_training(self.target.dataset)
        described = []
        for index, clips in enumerate(splits.each):
            unseen = [names[label] for label in clips.split.unseen]
            entry = {
                "number": clips.split.number,
                "seen": [names[label] for label in clips.split.seen],
                "unseen": unseen,
                "held_out_seen_clips": "official test list" if clips.cut.official else "a fifth of each class",
                "unseen_in_backbone_training": None if twins is None else [name for name in unseen if name in twins],
            }
            for protocol in self.protocols:
                if protocol.splits is splits:
                    entry |= protocol.describe(index)
            described.append(entry)
        return described

"""The protocols that test unseen classes after one fit on the seen ones: alone, among all classes, or all at once."""

import numpy as np

from gil.trainer.data.caveats import MORE_GROUPS, explain_lack_of_seen_classes
from gil.trainer.data.target import Target
from gil.trainer.learning.method import Skill
from gil.trainer.protocols import metrics
from gil.trainer.protocols.metrics import Predictions, Scores
from gil.trainer.protocols.protocol import Column, Fit, Json, Protocol, Trial

_BY_CLASS = "Mean per-class top-1, %"
_BY_CLIP = "ZSL over all clips, %"


class ZeroShot(Protocol):
    name = "zsl"
    columns = (Column(_BY_CLASS, "accuracy", "ZSL"),)
    compared = ("accuracy", "top1")
    reports_increments = True

    def test(self, fit: Fit) -> Trial:
        rows, classes = fit.clips.unseen_rows, fit.clips.split.unseen
        scorer = fit.learner.zero_shot(fit.everything.semantics[classes])
        return Trial({self.name: Predictions.by_scorer(rows, scorer, fit.everything, classes)})

    @classmethod
    def list_columns(cls, entry: Json, data: Json) -> tuple[Column, ...]:
        if entry["split_source"] in ("er", "all", "official", "marked test"):  # whose papers report plain top-1
            return *cls.columns, Column(_BY_CLIP, "top1", "top-1"), Column(_BY_CLIP, "top5", "top-5")
        return cls.columns


class Generalised(Protocol):
    name = "gzsl"
    columns = tuple(Column(_BY_CLASS, metric, f"GZSL {metric}") for metric in ("u", "s", "H"))
    compared = ("H",)
    reports_increments = True

    def find_obstacle(self) -> str:
        if why := explain_lack_of_seen_classes(self.dataset, self.splits.each):
            return why
        if not all(len(clips.cut.test) for clips in self.splits.each):
            return f"a split has no seen clip to hold out. {MORE_GROUPS}"
        return ""

    def test(self, fit: Fit) -> Trial:
        split = fit.clips.split
        rows = np.union1d(fit.clips.cut.test, fit.clips.unseen_rows)
        classes = np.append(split.seen, split.unseen)
        scorer = fit.learner.generalised_for_test(fit.everything.semantics[split.unseen])
        return Trial({self.name: Predictions.by_scorer(rows, scorer, fit.everything, classes)})

    def score(self, index: int, trial: Trial) -> Scores:
        return metrics.score(trial.predictions[self.name], self.dataset.labels, self.splits.each[index].split.seen)


class Transductive(Protocol):
    name = "transductive"
    needs = Skill.TRANSDUCE
    columns = (Column("Transductive: uses the unlabelled test clips", "accuracy", "accuracy"),)
    reports_increments = True

    def test(self, fit: Fit) -> Trial:
        rows, classes = fit.clips.unseen_rows, fit.clips.split.unseen
        scores = fit.learner.transductive(fit.everything.semantics[classes], fit.everything.features[rows])
        return Trial({self.name: Predictions.from_scores(rows, scores, classes)})


class Increments(Protocol):
    """ZSL before the fit's first increment, and after each. Reports draw it; `--setting` does not offer it."""

    name = "increments"

    def __init__(self, target: Target, most_splits: int = 3) -> None:
        super().__init__(target)
        self.count = min(self.count, most_splits)

    def test(self, fit: Fit) -> Trial:
        rows, classes, accuracies = fit.clips.unseen_rows, fit.clips.split.unseen, []
        for classifier in fit.learner.retrace(fit.everything.semantics[classes]):
            predictions = Predictions.by_scorer(rows, classifier, fit.everything, classes)
            accuracies.append(metrics.score(predictions, self.dataset.labels)["accuracy"])
        return Trial(facts={"accuracies": accuracies})

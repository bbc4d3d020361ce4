"""The protocol for one's own classes: learn them all, and test on clips of other recordings."""

from collections.abc import Iterator

import numpy as np

from gil.cache_format.errors import InputError
from gil.cache_format.names import some_of
from gil.cache_format.negation import list_negatives
from gil.cache_format.schema import Rows
from gil.trainer.data.dataset import Indices, digest_arrays
from gil.trainer.data.splits import Split
from gil.trainer.data.target import SplitClips, Splits, Target
from gil.trainer.learning.method import Trainer
from gil.trainer.options import TrainSettings
from gil.trainer.protocols import metrics
from gil.trainer.protocols.metrics import Predictions, Scores
from gil.trainer.protocols.protocol import Column, Fit, Json, Protocol, TextTable, Trial
from gil.trainer.supervised.answers import Answers
from gil.trainer.supervised.assessment import Assessment
from gil.trainer.supervised.classifier import MOST_CLASSES
from gil.trainer.supervised.labelled import LabelledClips

_TITLE = "On held-out clips of the same classes, %, with the 95% interval"


class Supervised(Protocol):
    name = "supervised"
    columns = (Column(_TITLE, "accuracy", "mean per-class accuracy"), Column(_TITLE, "top1", "over all clips"))
    compared = ("accuracy", "mAP")
    brings_labelled_clips = True
    splits_classes = False

    def __init__(self, target: Target) -> None:
        self.clips = LabelledClips(target.dataset)
        super().__init__(target)
        self.scores_any_part = not self.dataset.is_multi_label

    @property
    def groups(self) -> Indices:
        return self.clips.groups

    def choose_splits(self) -> Splits:
        source, nothing = name_test(self.clips.has_test_subset), np.arange(0)
        return Splits(source, [SplitClips(self.dataset, Split(0, nothing, nothing))], overlap=None)

    @classmethod
    def check_options(cls, options: TrainSettings) -> None:
        for flag, values in (("--recall", options.recalls), ("--false-alarms", options.false_alarms)):
            if wrong := [value for value in values if not 0 < value <= 100 or (flag == "--recall" and value <= 1)]:
                raise InputError(f"{flag} is in percent, and cannot be {wrong[0]:g}. Give a number such as 90 or 5.")

    def find_obstacle(self) -> str:
        if len(self.clips.names) < 2:
            found = f"only {self.clips.names[0]} has" if self.clips.names else "none has"
            return f"it takes two classes with clips to learn from, and {found}. Add clips that are not marked test."
        if self.clips.targets[self.clips.tested].any(0).sum() < (1 if self.clips.has_test_subset else 2):
            return "too few classes have a clip to hold out. Give each two clips or more, which do not overlap."
        return ""

    @classmethod
    def find_early_obstacle(cls, target: Target) -> str:
        if (count := len(target.dataset.classes)) > MOST_CLASSES:
            return f"it takes up to {MOST_CLASSES:,} classes, and there are {count:,}. Give --setting gzsl."
        return ""

    def list_notes(self) -> list[str]:
        clips, options = self.clips, self.target.options
        notes = list(clips.notes)
        if untested := [clips.names[label] for label in np.flatnonzero(~clips.targets[clips.tested].any(0))]:
            notes.append(f"Classes that are learned but not scored, as no clip can be held out: {some_of(untested)}.")
        if negatives := [clips.names[place] for place in list_negatives(clips.names)]:
            notes.append(
                f"The text rows read {some_of(negatives)} as written, which a text tower cannot. `gil-predict --class`"
                " knows better, and so may score above them."
            )
        if (options.recalls or options.false_alarms) and len(clips.names) != 2:
            notes.append("--recall and --false-alarms had no effect: they are for two classes.")
        return notes

    def identify(self, index: int) -> object:
        clips, options = self.clips, self.target.options
        arrays = [clips.targets, clips.groups, *(rows for fold in clips.folds for rows in fold)]
        arrays += [
            each.cpu().numpy() for each in (clips.traits.of_frames, self.dataset.pretraining_texts) if each is not None
        ]
        return [digest_arrays(*arrays), options.recalls, options.false_alarms]

    def test(self, fit: Fit) -> Trial:
        clips, options, rows = self.clips, self.target.options, self.clips.tested
        answers = Answers.join([self._answer(fit.trainer, *fold) for fold in clips.folds])
        assessment = Assessment(clips.names, clips.targets[rows], answers, clips.groups[rows])
        facts = assessment.describe_scores() | {"folds": len(clips.folds)}
        if fit.trainer.method.leaves_model:
            facts |= assessment.describe_details(options.recalls, options.false_alarms)
            facts["review"] = assessment.list_for_review(self.dataset.clips[rows].tolist())
        order = np.argsort(rows)
        return Trial({self.name: Predictions.from_scores(rows[order], answers.logits[order], clips.classes)}, facts)

    def _answer(self, trainer: Trainer, train: Rows, test: Rows) -> Answers:
        clips, method, everything = self.clips, trainer.method, trainer.everything
        if method.keeps_exemplars:
            syllabus = clips.create_syllabus(train, method.recipe.semantics)
            return syllabus.fit(for_bare_vectors_too=False).answer(clips.traits[test])
        learner = trainer.fit(everything.take(train, clips.classes), seed=0)
        scores = learner.generalised_for_test(everything.semantics[:0]).scores(everything.features[test]).cpu()
        return Answers.without_doubt(scores, self.dataset.is_multi_label)

    def score(self, index: int, trial: Trial) -> Scores:
        return super().score(index, trial) if self.scores_any_part else trial.facts["scores"]

    def report(self, trials: list[Trial]) -> Iterator[Json]:
        yield create_entry(trials[0].facts | {"scores": self.score(0, trials[0])})

    def describe(self, index: int) -> Json:
        return {"seen": self.clips.names, "held_out_seen_clips": self.splits.source}

    def list_shown(self, trial: Trial) -> list[str]:
        return []

    @classmethod
    def list_columns(cls, entry: Json, data: Json) -> tuple[Column, ...]:
        if "mAP" in entry["metrics"]:
            return (Column(_TITLE, "mAP", "mAP"),)
        return cls.columns

    @classmethod
    def list_details(cls, entry: Json) -> list[TextTable]:
        of = f"{entry['method']}:"
        rows = [[each["class"], str(each["clips"]), *_show(each, "precision", "recall")] for each in entry["classes"]]
        tables = [TextTable(f"{of} each class, %", ["class", "clips", "precision", "recall"], rows)]
        if rows := [[each["class"], each["taken_for"], str(each["clips"])] for each in entry["confusions"]]:
            tables.append(TextTable(f"{of} confusions", ["class", "taken for", "clips"], rows))
        if thresholds := entry.get("thresholds"):
            rows = [
                [each["wanted"], f"{each['threshold']:.3f}", *_show(each, "recall", "false_alarms")]
                for each in thresholds["rows"]
            ]
            title = f"{of} the probability from which to say {thresholds['class']}"
            tables.append(TextTable(title, ["for", "threshold", "recall, %", "false alarms, %"], rows))
        return tables


def name_test(has_test_subset: bool) -> str:
    return "the test subset" if has_test_subset else "cross-validation"


def create_entry(facts: Json) -> Json:
    """Its part of an entry under `results`, from what an `Assessment` describes."""
    summarised = metrics.summarise([facts["scores"]])
    next(iter(summarised.values()))["interval"] = facts["interval"]
    return {"metrics": summarised} | {key: value for key, value in facts.items() if key not in ("scores", "interval")}


def _show(row: Json, *keys: str) -> list[str]:
    return ["" if row[key] is None else f"{row[key]:.1f}" for key in keys]

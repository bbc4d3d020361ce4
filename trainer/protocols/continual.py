"""Continual generalised zero-shot learning: classes arrive in tasks, and all so far are tested after each."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gil.cache_format.errors import InputError
from gil.cache_format.schema import Rows
from gil.trainer.data.caveats import MORE_GROUPS, MORE_TO_TRAIN_ON, explain_lack_of_seen_classes
from gil.trainer.data.dataset import Indices
from gil.trainer.data.holdout import cut_classes, keep_apart
from gil.trainer.data.target import SplitClips, Target
from gil.trainer.learning.method import Skill
from gil.trainer.options import TrainSettings
from gil.trainer.protocols import metrics
from gil.trainer.protocols.metrics import Predictions, Scores
from gil.trainer.protocols.protocol import Column, Fit, Json, Protocol, TextTable, Trial

_DEFAULT_TASKS = 5
_HEADINGS = {"s": "mean s", "u": "mean u", "H": "mean H", "forgetting": "forgetting", "memory_bytes": "memory, bytes"}


@dataclass(frozen=True)
class Schedule:
    seen: list[Indices]  # the classes that each task teaches
    unseen: list[Indices]  # all the unseen classes after each task
    train: Rows
    test: Rows


class _Continual(Protocol):
    needs = Skill.CONTINUE
    compared = ("H", "forgetting")
    scores_any_part = False
    turn = 2

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        # Each dynamic task needs a seen class and an unseen one. Both protocols of a run have as many tasks.
        join = min if Dynamic.name in target.options.protocols else sum
        self._most_tasks = min(join((len(each.split.seen), len(each.split.unseen))) for each in self.splits.each)
        self._tasks = target.options.tasks or min(_DEFAULT_TASKS, self._most_tasks)

    @abstractmethod
    def _schedule(self, clips: SplitClips, random: np.random.RandomState) -> Schedule: ...

    @cached_property
    def schedules(self) -> list[Schedule]:
        return [self._schedule(clips, np.random.RandomState(clips.split.number)) for clips in self.splits.each]

    @classmethod
    def check_options(cls, options: TrainSettings) -> None:
        if options.tasks and not {Fixed.name, Dynamic.name} & set(options.protocols):
            raise InputError(f"--tasks is for --setting {Fixed.name} and {Dynamic.name}. Add one, or leave it out.")

    def find_obstacle(self) -> str:
        if self.target.options.split_name == "official":
            return "its tasks do not follow the official test lists. Give --splits all, or leave out --splits."
        if not 2 <= self._tasks <= self._most_tasks:
            return f"it has too few classes for {max(self._tasks, 2)} tasks. Lower --tasks, or add classes."
        labels = self.dataset.labels
        if all(np.isin(classes, labels[each.test]).any() for each in self.schedules for classes in each.seen):
            return ""
        remedy = MORE_TO_TRAIN_ON if any(len(clips.untrained) for clips in self.splits.each) else MORE_GROUPS
        return f"a task has no clip to train on or to hold out. {remedy}"

    def identify(self, index: int) -> object:
        return self._tasks

    def test(self, fit: Fit) -> Trial:
        """After each task. The learner is handed that task's training clips, and nothing else."""
        schedule, everything, labels = self.schedules[fit.index], fit.everything, self.dataset.labels
        learner, steps = fit.trainer.start(fit.clips.split.number), {}
        for step, (classes, unseen) in enumerate(zip(schedule.seen, schedule.unseen, strict=True), 1):
            learner.learn(everything.take(schedule.train[np.isin(labels[schedule.train], classes)], classes))
            candidates = np.concatenate([*schedule.seen[:step], unseen])
            rows = schedule.test[np.isin(labels[schedule.test], candidates)]
            scorer = learner.generalised_for_test(everything.semantics[unseen])
            steps[f"{self.name}-task{step}"] = Predictions.by_scorer(rows, scorer, everything, candidates)
        return Trial(steps, {"memory_bytes": learner.memory_bytes})

    def score(self, index: int, trial: Trial) -> Scores:
        schedule, labels, steps = self.schedules[index], self.dataset.labels, []
        for step, predictions in enumerate(trial.predictions.values()):
            if len(schedule.unseen[step]):
                steps.append(metrics.score(predictions, labels, np.concatenate(schedule.seen[: step + 1])))
            else:
                steps.append({"s": metrics.score(predictions, labels)["accuracy"]})
        means = {name: fmean(each[name] for each in steps if name in each) for name in ("s", "u", "H")}
        matrix = self._compute_matrix(index, trial)
        drops = [matrix[task:-1, task].max() - matrix[-1, task] for task in range(self._tasks - 1)]
        return means | {"forgetting": fmean(drops)} | trial.facts

    def report(self, trials: list[Trial]) -> Iterator[Json]:
        (entry,) = super().report(trials)
        matrices = np.array([self._compute_matrix(index, trial) for index, trial in enumerate(trials)])
        yield entry | {"matrix": {"mean": _as_json(matrices.mean(0)), "splits": _as_json(matrices)}}

    def describe(self, index: int) -> Json:
        return {self.name: [[self.dataset.classes[label] for label in task] for task in self.schedules[index].seen]}

    def list_shown(self, trial: Trial) -> list[str]:
        return list(trial.predictions)[-1:]

    @classmethod
    def list_columns(cls, entry: Json, data: Json) -> tuple[Column, ...]:
        title = f"Continual GZSL, {cls.name.removeprefix('continual-')}"
        return tuple(Column(title, metric, heading) for metric, heading in _HEADINGS.items())

    @classmethod
    def list_details(cls, entry: Json) -> list[TextTable]:
        cells = [["" if cell is None else f"{cell:.1f}" for cell in row] for row in entry["matrix"]["mean"]]
        tasks = [f"task {number}" for number in range(1, len(cells) + 1)]
        title = f"{entry['method']}, {cls.name}: accuracy on the classes that each task teaches"
        return [TextTable(title, ["after", *tasks], [[task, *row] for task, row in zip(tasks, cells, strict=True)])]

    def _compute_matrix(self, index: int, trial: Trial) -> NDArray[np.float64]:
        """The accuracy after each task (rows) on the classes that each task teaches (columns); NaN if untested."""
        matrix = np.full((self._tasks, self._tasks), np.nan)
        for step, predictions in enumerate(trial.predictions.values()):
            labels, predicted = self.dataset.labels[predictions.rows], predictions.best[:, 0]
            for task, classes in enumerate(self.schedules[index].seen):
                if (theirs := np.isin(labels, classes)).any():
                    matrix[step, task] = metrics.per_class_accuracy(labels[theirs], predicted[theirs])
        return matrix


class Fixed(_Continual):
    """All classes are divided into tasks, and those of later tasks are the unseen ones."""

    name = "continual-fixed"
    brings_labelled_clips = True

    def _schedule(self, clips: SplitClips, random: np.random.RandomState) -> Schedule:
        every_class = np.concatenate([clips.split.seen, clips.untrained, clips.split.unseen])
        cut = keep_apart(self.dataset, cut_classes(self.dataset, every_class))
        classes = random.permutation(np.unique(self.dataset.labels[cut.train]))
        seen = np.array_split(classes, self._tasks)
        to_come = [np.concatenate([classes[:0], *seen[step + 1 :]]) for step in range(self._tasks)]
        return Schedule(seen, to_come, cut.train, cut.test)


class Dynamic(_Continual):
    """Each task brings some of the split's seen classes, and some of its unseen ones."""

    name = "continual-dynamic"

    def find_obstacle(self) -> str:
        return explain_lack_of_seen_classes(self.dataset, self.splits.each) or super().find_obstacle()

    def _schedule(self, clips: SplitClips, random: np.random.RandomState) -> Schedule:
        seen = np.array_split(random.permutation(clips.split.seen), self._tasks)
        unseen = np.array_split(random.permutation(clips.split.unseen), self._tasks)
        so_far = [np.concatenate(unseen[: step + 1]) for step in range(self._tasks)]
        return Schedule(seen, so_far, clips.cut.train, np.union1d(clips.cut.test, clips.unseen_rows))


def _as_json(values: NDArray[np.float64]) -> Any:
    return np.where(np.isnan(values), np.array(None), values).tolist()

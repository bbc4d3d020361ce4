"""One method's trials on one target, as the rows of a run's files."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from gil.cache_format.names import as_cell
from gil.trainer.jobs.finished import FinishedSplits
from gil.trainer.jobs.job import Job
from gil.trainer.learning.method import Method
from gil.trainer.protocols.protocol import Json, Protocol, Trial


class MethodResults:
    def __init__(self, job: Job, method: Method, finished: FinishedSplits) -> None:
        store, self.job, self.method = job.target.dataset.store, job, method
        self.names = {"dataset": store.dataset, "backbone": store.backbone, "method": method.name}
        self.trials: dict[Protocol, list[Trial]] = {}  # in the protocols' turns; one for each split
        self.increments: list[float] = []
        for assignment in job.assign(method):
            if assignment.protocol in job.protocols:
                self.trials.setdefault(assignment.protocol, []).append(finished.read(assignment))
            else:
                self.increments = finished.read(assignment).facts["accuracies"]

    def list_entries(self, protocol: Protocol) -> list[Json]:
        names = self.names | {"setting": protocol.name, "split_source": protocol.splits.source}
        return [names | entry for entry in protocol.report(self.trials[protocol])]

    def list_predictions(self) -> Iterator[tuple[object, ...]]:
        for index, protocol, trial in self._split_by_split():
            tested = protocol.tested
            classes = np.array([as_cell(name) for name in tested.classes], dtype=object)
            for name, predictions in trial.predictions.items():
                clips = map(as_cell, tested.clips[predictions.rows])
                labels = classes[tested.labels[predictions.rows]]
                if tested.is_multi_label:
                    labels = np.array([as_cell("; ".join(tested.all_labels[row])) for row in predictions.rows])
                predicted = classes[predictions.best[:, 0]]
                constants = map(repeat, (*self.names.values(), name, index))
                yield from zip(*constants, clips, labels, predicted, strict=False)

    def describe_seconds(self) -> Json:
        splits: dict[int, dict[str, float]] = {}
        for index, _, trial in self._split_by_split():
            splits.setdefault(index, {}).update(trial.seconds)
        return self.names | {"splits": list(splits.values())}

    def _split_by_split(self) -> list[tuple[int, Protocol, Trial]]:
        found = [(index, protocol, trial) for protocol, each in self.trials.items() for index, trial in enumerate(each)]
        return sorted(found, key=lambda triple: triple[0])

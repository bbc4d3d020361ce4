"""A cell is one method, with one recipe, on one store. Its trials are run here or on a cluster's workers."""

import logging
import sys
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch

from gil.bench.tables.embedding import Embedding
from gil.cache_format.errors import InputError
from gil.trainer.devices import run_on_device
from gil.trainer.jobs.job import Assignment, Job, run_trials
from gil.trainer.jobs.planning import create_jobs, load_dataset
from gil.trainer.learning.method import Method, Trainer
from gil.trainer.options import TrainSettings
from gil.trainer.protocols.protocol import Json, Protocol, Trial
from gil.trainer.protocols.zero_shot import Increments, ZeroShot

_OF_FIGURES: dict[str, type[Protocol]] = {each.name: each for each in (Embedding, Increments)}
# An assignment as it travels to a worker, which loads the store itself: its cell's options, its protocol and its index.
Work = tuple[TrainSettings, str, int]
_lock = threading.Lock()  # torch's seeds are global, so a worker's threads take turns


@dataclass(frozen=True, eq=False)
class Cell:
    job: Job
    method: Method
    protocols: dict[str, Protocol]

    def assign(self, protocol: str) -> list[Assignment]:
        """For each split."""
        tested = self.protocols[protocol]
        return [Assignment(self.method, tested, index) for index in range(tested.count)]


class Runner:
    """Loads each store once, and keeps the starts that cells share."""

    def __init__(self, device: str) -> None:
        self._load, self._device = cache(load_dataset), device
        self._starts: dict[Hashable, Any] = {}
        self._cells: dict[str, Cell | None] = {}

    def find_cell(self, options: TrainSettings) -> Cell | None:
        """Of the first of the options' methods. None if that reads n/a."""
        if (key := repr(options)) not in self._cells:
            self._cells[key] = self._create_cell(options)
        return self._cells[key]

    def run(self, fit: list[Assignment]) -> list[Trial]:
        return list(run_trials(Trainer(fit[0].method, fit[0].protocol.target, self._starts), fit))

    def assign(self, work: Work) -> Assignment:
        options, protocol, index = work
        cell = self.find_cell(options)
        assert cell, "only a cell makes work"
        return cell.assign(protocol)[index]

    def _create_cell(self, options: TrainSettings) -> Cell | None:
        # A figure asks of a store what ZSL does.
        planned = tuple(ZeroShot.name if name in _OF_FIGURES else name for name in options.protocols)
        (job,) = create_jobs(replace(options, settings=planned, device=self._device), self._load)
        if not (methods := [each for each in job.methods if each.name == options.methods[0]]):
            return None
        figures = [kind(job.target) for kind in _OF_FIGURES.values()]
        return Cell(job, methods[0], {each.name: each for each in (*job.protocols, *figures)})


@dataclass(frozen=True)
class Errand:
    """What a worker is told of the run that it serves."""

    run: str  # an identifier
    device: str
    folder: Path  # the working directory, where a researcher's module may lie


def run_on_worker(errand: Errand, methods: dict[str, Json], fits: list[list[Work]]) -> list[list[Trial]]:
    """`methods` identifies those that are a researcher's own. The trials will be kept as those of that very code."""
    from distributed import get_worker

    def run_on(device: str) -> list[list[Trial]]:
        runner, trials = _get_runner(errand.run, device), []
        for fit in fits:
            assignments = list(map(runner.assign, fit))
            method = assignments[0].method
            if method.name in methods and identify_own_code(method) != methods[method.name]:
                raise InputError(
                    f"A worker has other code or files for {method.name} than this machine. Put the same ones at the"
                    " same paths, and give a file's path in full."
                )
            trials.append(runner.run(assignments))
        return trials

    with _lock, _importing_from([str(errand.folder)] if methods else []):
        torch.set_num_threads(get_worker().state.nthreads)
        return run_on_device(errand.device, run_on, logging.getLogger(__name__).warning)


def identify_own_code(method: Method) -> Json:
    """The checksums of a researcher's files. Empty for a built-in method."""
    return {name: value for name, value in method.describe().items() if name.endswith("sha256")}


@contextmanager
def _importing_from(folders: list[str]) -> Iterator[None]:
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)


@lru_cache(maxsize=1)
def _get_runner(_run: str, device: str) -> Runner:
    return Runner(device)

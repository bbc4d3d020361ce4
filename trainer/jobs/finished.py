"""The cache of finished splits of `gil-train` and `gil-bench tables`: a file for each trial, named by its hash."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from gil.cache_format.files import written_aside
from gil.trainer.jobs.fingerprints import Fingerprints
from gil.trainer.jobs.job import Assignment
from gil.trainer.methods.own.naming import as_file_name, is_own_file_name
from gil.trainer.methods.registry import METHODS
from gil.trainer.protocols.metrics import Predictions
from gil.trainer.protocols.protocol import Trial

FINISHED = "finished"  # its folder, unless the user names one
_NAME = re.compile(r"(.+)-([0-9a-f]{64}|\d+)\.npz")  # 0.2.0 numbered them


def place_trial(assignment: Assignment, fingerprints: Fingerprints) -> Path:
    store, method = assignment.protocol.dataset.store, as_file_name(assignment.method.name)
    return Path(store.backbone, store.dataset, f"{method}-{fingerprints.of_trial(assignment)}.npz")


def list_trial_files(folder: Path) -> Iterator[tuple[Path, str]]:
    """Each with its method's name, as files spell it."""
    for file in folder.glob("*/*/*.npz"):
        if (match := _NAME.fullmatch(file.name)) and (match[1] in METHODS or is_own_file_name(match[1])):
            yield file, match[1]


class FinishedSplits:
    def __init__(self, folder: Path, fingerprints: Fingerprints) -> None:
        self._folder, self._fingerprints = folder, fingerprints

    def list_unfinished(self, assignments: Iterable[Assignment]) -> list[list[Assignment]]:
        """Those with no file, or a damaged one: each once, and grouped by the fit that serves them."""
        fits: dict[tuple[str, int], list[Assignment]] = {}
        for each in {self._fingerprints.of_trial(each): each for each in assignments}.values():
            try:
                self.read(each)
            except (FileNotFoundError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error):
                fits.setdefault((self._fingerprints.of_fit(each), each.index), []).append(each)
        return list(fits.values())

    def read(self, assignment: Assignment) -> Trial:
        with np.load(self._folder / place_trial(assignment, self._fingerprints)) as file:
            arrays = dict(file)
        facts, seconds = json.loads(arrays.pop("facts_and_seconds").item())
        return Trial({name: Predictions(each[:, 0], each[:, 1:]) for name, each in arrays.items()}, facts, seconds)

    def write(self, assignments: list[Assignment], trials: Iterable[Trial]) -> None:
        for assignment, trial in zip(assignments, trials, strict=True):
            arrays = {name: np.column_stack([each.rows, each.best]) for name, each in trial.predictions.items()}
            rest = json.dumps([trial.facts, trial.seconds])
            with written_aside(self._folder / place_trial(assignment, self._fingerprints)) as draft:
                np.savez_compressed(draft, allow_pickle=False, facts_and_seconds=rest, **arrays)

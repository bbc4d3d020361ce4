"""A run's folder: whose it is, the finished splits that a rerun reuses, and the files that users read."""

import csv
import hashlib
import json
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gil.cache_format.errors import InputError
from gil.cache_format.files import write_text, written_aside
from gil.cache_format.reader import Store
from gil.trainer.data import Dataset, digest_arrays
from gil.trainer.evaluation import Predictions
from gil.trainer.job import Job
from gil.trainer.trial import Trial

_MARKER = "fingerprint.txt"
_OURS = ("results.json", "predictions.csv", "seconds.json", "report.html", "models", "finished")
_COLUMNS = ("dataset", "backbone", "method", "setting", "split", "clip", "label", "predicted")


class RunFolder:
    def __init__(self, subject: str, fingerprint: str, out: Path | None, overwrite: bool) -> None:
        self.path = out or Path("runs", f"{subject}-{fingerprint[:10]}")
        marker = self.path / _MARKER
        if not overwrite and marker.is_file() and marker.read_text() == fingerprint:
            return
        earlier = [self.path / name for name in _OURS if (self.path / name).exists()]
        if earlier and not marker.is_file():
            raise InputError(f"{earlier[0]} exists, and gil-train did not make it. Choose another --out.")
        if earlier and not overwrite:
            raise InputError(
                f"{self.path} holds a run with other settings, data or code. Choose another --out, or give --overwrite."
            )
        for path in earlier:  # the marker is replaced last, so an interruption leaves the folder ours
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        write_text(marker, fingerprint)

    def model_path(self, store: Store, method: str) -> Path:
        return self.path / "models" / store.backbone / store.dataset / method

    def trial_path(self, store: Store, method: str, index: int) -> Path:
        return self.path / "finished" / store.backbone / store.dataset / f"{method}-{index}.npz"

    def write_json(self, name: str, content: object) -> None:
        write_text(self.path / name, json.dumps(content, indent=1, allow_nan=False) + "\n")

    def write_predictions(self, rows: Iterable[Iterable[object]]) -> None:
        with (
            written_aside(self.path / "predictions.csv") as draft,
            draft.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(_COLUMNS)
            writer.writerows(rows)


def run_once(file: Path, run: Callable[[], Trial]) -> Trial:
    """The trial kept in `file`, or else a new one, which is then kept there."""
    with suppress(FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile, zlib.error), np.load(file) as arrays:
        tables = dict(arrays)
        facts = json.loads(tables.pop("facts").item())
        return Trial({name: Predictions(table[:, 0], table[:, 1:]) for name, table in tables.items()}, **facts)
    trial = run()
    facts = {name: value for name, value in vars(trial).items() if name != "predictions"}
    tables = {
        name: np.column_stack([each.rows, each.best]).astype(np.int32) for name, each in trial.predictions.items()
    }
    with written_aside(file) as draft:
        np.savez(draft, allow_pickle=False, facts=json.dumps(facts), **tables)
    return trial


def fingerprint(*facts: Any) -> str:
    """Of some JSON values, and of the trainer's code."""
    return hashlib.sha256(json.dumps([_fingerprint_code(), *facts]).encode()).hexdigest()


def describe_vectors(dataset: Dataset, source: str) -> list[str]:
    """For a fingerprint: all that a method with this semantic source can read of a dataset."""
    texts = digest_arrays(dataset.semantics(source).cpu().numpy())
    return [dataset.fingerprint, texts, dataset.features.device.type]


def describe_inputs(job: Job, source: str) -> list[Any]:
    inputs: list[Any] = describe_vectors(job.dataset, source)
    if job.pretraining and source in job.pretraining.dataset.store.sources:
        inputs += [describe_vectors(job.pretraining.dataset, source), job.pretraining.describe()]
    return inputs


@cache
def _fingerprint_code() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))).hexdigest()

"""A run's folder: whose it is, the finished splits that a rerun reuses, and the files that users read."""

import csv
import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gil.cache_format.errors import InputError
from gil.cache_format.files import written_aside
from gil.trainer.evaluation import Predictions
from gil.trainer.jobs import Job
from gil.trainer.methods import Method

_OURS = ("results.json", "predictions.csv", "models", "finished", "fingerprint.txt")
_COLUMNS = ("dataset", "backbone", "method", "setting", "split", "clip", "label", "predicted")


class RunFolder:
    def __init__(self, jobs: list[Job], out: Path | None, overwrite: bool) -> None:
        fingerprint = _fingerprint(jobs)
        store, alone = jobs[0].dataset.store, len(jobs) == 1
        subject = f"{store.dataset}-{store.backbone}" if alone else f"{len(jobs)}-stores"
        self.path = out or Path("runs", f"{subject}-{jobs[0].methods[-1].name}-{fingerprint[:10]}")
        marker = self.path / "fingerprint.txt"
        if not overwrite and marker.is_file() and marker.read_text() == fingerprint:
            return
        earlier = [self.path / name for name in _OURS if (self.path / name).exists()]
        if earlier and not marker.is_file():
            raise InputError(f"{earlier[0]} exists, and gil-train did not make it. Choose another --out.")
        if earlier and not overwrite:
            raise InputError(
                f"{self.path} holds a run with other settings, data or code. Choose another --out, or give --overwrite."
            )
        for path in earlier[:-1]:  # the marker is replaced last, so an interruption leaves the folder ours
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        with written_aside(marker) as draft:
            draft.write_text(fingerprint)

    def model_path(self, job: Job, method: Method) -> Path:
        return self.path / "models" / job.dataset.store.backbone / job.dataset.store.dataset / method.name

    def once(
        self, job: Job, method: Method, index: int, compute: Callable[[], dict[str, Predictions]]
    ) -> dict[str, Predictions]:
        """One split's predictions by setting, computed only if no earlier run finished them."""
        store = job.dataset.store
        file = self.path / "finished" / store.backbone / store.dataset / f"{method.name}-{index}.npz"
        if file.exists():
            with np.load(file) as arrays:
                return {name: Predictions(table[:, 0], table[:, 1:]) for name, table in arrays.items()}
        found = compute()
        tables = {name: np.column_stack([each.rows, each.best]) for name, each in found.items()}
        with written_aside(file) as draft:
            np.savez_compressed(draft, allow_pickle=False, **tables)
        return found

    def write(self, results: dict[str, Any], predictions: Iterable[Iterable[object]]) -> None:
        with (
            written_aside(self.path / "predictions.csv") as draft,
            draft.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(_COLUMNS)
            writer.writerows(predictions)
        with written_aside(self.path / "results.json") as draft:
            draft.write_text(json.dumps(results, indent=1, allow_nan=False) + "\n")


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return "'" + cell if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _fingerprint(jobs: list[Job]) -> str:
    """Of everything that decides the results: the trainer's code, the settings and the data."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(file.read_bytes())
    for job in jobs:
        digest.update(json.dumps([job.describe(), job.dataset.features.device.type]).encode())
        for dataset in [job.dataset, *([job.pretraining.dataset] if job.pretraining else [])]:
            digest.update(json.dumps([dataset.classes, dataset.clips.tolist(), dataset.subsets.tolist()]).encode())
            sources = sorted({method.semantics for method in job.methods})
            texts = [dataset.store.read_text(source).vectors for source in sources]
            for array in (
                dataset.features.cpu().numpy(),
                dataset.labels,
                dataset.groups,
                dataset.contents,
                *texts,
            ):
                digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()

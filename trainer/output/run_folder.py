"""A run's folder: which of its files are GIL's, and how a new run takes the place of an earlier one."""

import csv
import json
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gil.cache_format.errors import InputError
from gil.cache_format.files import write_text, written_aside
from gil.trainer.jobs.finished import FINISHED, list_trial_files
from gil.trainer.methods.own.naming import as_file_name
from gil.trainer.model_file import MODEL_FILES, explain_absence

_MARKER, _RESULTS = "fingerprint.txt", "results.json"
_READABLE = (_RESULTS, "predictions.csv", "seconds.json", "report.html")
# A run that replaces another grows in the first of these, and has the second name while its files move up.
_SUCCESSOR, _MOVING_IN = ".gil-next", ".gil-ready"
_OBSOLETE = "obsolete.json"  # in a successor: the earlier run's files that none of its own replaces
_COLUMNS = ("dataset", "backbone", "method", "setting", "split", "clip", "label", "predicted")


class RunFolder:
    """A run is written in `draft`. That is `path` itself, unless an earlier run must stay whole until `finish`."""

    def __init__(self, subject: str, fingerprint: str, files: set[Path], out: Path | None, overwrite: bool) -> None:
        """`files` are all that the run will write, from the folder."""
        subject = subject.replace(":", ".")  # of a researcher's own method
        self.path = self.draft = out or Path("runs", f"{subject}-{fingerprint[:10]}")
        self._files = files
        _move_in(self.path)
        held = _read_fingerprint(self.path)
        if held == fingerprint and not overwrite:
            return
        earlier = {file for file in _list_written(self.path) if (self.path / file).exists()} if held else set()
        claimed = files - earlier if held else {Path(name) for name in (*_READABLE, "models", FINISHED, _MARKER)}
        if foreign := sorted(file for file in claimed if (self.path / file).exists()):
            raise InputError(
                f"{self.path / foreign[0]} exists, and gil-train did not make it. Move it, or choose another --out."
            )
        if earlier and not overwrite:
            raise InputError(
                f"{self.path} holds a run with other options, data or code. Choose another --out, or give --overwrite."
            )
        self._earlier = earlier
        if earlier:
            self.draft = self.path / _SUCCESSOR
            if self.draft.exists() and _read_fingerprint(self.draft) != fingerprint:
                shutil.rmtree(self.draft)
        write_text(self.draft / _MARKER, fingerprint)

    def write_json(self, name: str, content: object) -> None:
        write_text(self.draft / name, json.dumps(content, indent=1, allow_nan=False) + "\n")

    def write_predictions(self, rows: Iterable[Iterable[object]]) -> None:
        with (
            written_aside(self.draft / "predictions.csv") as draft,
            draft.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(_COLUMNS)
            writer.writerows(rows)

    def finish(self, results: dict[str, Any]) -> None:
        """A method that turned out to leave no model is noted in `results`."""
        for store in results["data"]:
            models = (self.draft / place_model(store["backbone"], store["dataset"], name) for name in store["methods"])
            store["notes"] = [*store["notes"], *filter(None, map(explain_absence, models))]
        self.write_json(_RESULTS, results)
        if self.draft == self.path:
            return
        obsolete = sorted(file.as_posix() for file in self._earlier - self._files)
        self.write_json(_OBSOLETE, obsolete)
        try:
            self.draft.rename(self.path / _MOVING_IN)
            _move_in(self.path)
        except KeyboardInterrupt:  # half of each run would be neither
            _move_in(self.path)
            raise


def place_model(backbone: str, dataset: str, method: str) -> Path:
    return Path("models", backbone, dataset, as_file_name(method))


def list_run_files(data: list[dict[str, Any]]) -> set[Path]:
    """Of the run that has this `data` in its results, less its finished splits."""
    files = set(map(Path, _READABLE))
    for store in data:
        for method, described in store["methods"].items():
            if described["recipe"]:
                files |= _list_model_files(place_model(store["backbone"], store["dataset"], method))
    return files


def list_continued_files(*models: Path) -> set[Path]:
    """Of a run that continued a model."""
    return {Path(_RESULTS)}.union(*map(_list_model_files, models))


def _list_model_files(model: Path) -> set[Path]:
    return {model / name for name in MODEL_FILES}


def _read_fingerprint(folder: Path) -> str | None:
    with suppress(FileNotFoundError):
        if re.fullmatch(rb"[0-9a-f]{64}", content := (folder / _MARKER).read_bytes()):
            return content.decode()
    return None


def _list_written(folder: Path) -> set[Path]:
    """What the run in a folder may have written: as its results say, or without them, as its finished splits do."""
    trials = {file.relative_to(folder): method for file, method in list_trial_files(folder / FINISHED)}
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        results = json.loads((folder / _RESULTS).read_bytes())
        if "continued" not in results:
            return list_run_files(results["data"]).union(trials)
        return list_continued_files(*_find_continued(folder, results["continued"]))
    files = set(trials)
    for file, method in trials.items():
        _, backbone, dataset, _ = file.parts
        files |= {*_list_model_files(place_model(backbone, dataset, method)), *map(Path, _READABLE)}
    return files


def _find_continued(folder: Path, step: dict[str, Any]) -> list[Path]:
    """The model that ends with this step and lies where it was put, as a user's copy of it does not."""
    found = []
    for file in folder.glob("models/*/*/*/model.json"):
        with suppress(ValueError, KeyError, TypeError):
            record = json.loads(file.read_bytes())
            place = place_model(record["about"]["backbone"], step["dataset"], record["about"]["method"])
            if record["about"]["continued"][-1] == step and folder / place == file.parent:
                found.append(place)
    return found


def _move_in(folder: Path) -> None:
    """Put a finished successor's files in place. If a crash cuts this short, the next run completes it."""
    ready = folder / _MOVING_IN
    if not ready.exists():
        return
    if (listed := ready / _OBSOLETE).exists():
        for file in sorted(set(ready.rglob("*")) - {listed}):
            place = file.relative_to(ready)
            if file.is_file() and not any(part.endswith(".partial") for part in place.parts):
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, folder / place)  # `models` may be a link to another drive
        for place in map(Path, json.loads(listed.read_bytes())):
            _remove(folder, place)
    shutil.rmtree(ready)


def _remove(folder: Path, file: Path) -> None:
    """With the folders that it leaves empty."""
    if file.is_absolute() or ".." in file.parts:
        return
    (folder / file).unlink(missing_ok=True)
    with suppress(OSError):
        for parent in file.parents[:-1]:
            (folder / parent).rmdir()

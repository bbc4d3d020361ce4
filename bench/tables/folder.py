"""The tables' folder: which of its files are GIL's, and replacing those only when all their successors exist."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gil.bench.tables.experiments import EXPERIMENTS, Experiment
from gil.cache_format.errors import InputError
from gil.cache_format.files import write_text

_RECORD = ".gil-written.txt"
COMPARISONS = "-compared.tex"  # ends the name of a table's second LaTeX file
_LISTS = ["report.html", "claims.md", "missing.md"]


class TablesFolder:
    def __init__(self, path: Path, experiments: list[Experiment]) -> None:
        """Refuses a folder in which one of the user's own files would be replaced."""
        self._path, self._record = path, path / _RECORD
        self._names = _LISTS + [name for experiment in experiments for name in _name_files(experiment)]
        self._names += [each.name + COMPARISONS for each in experiments if not each.is_figure]
        self._written = set(self._record.read_text().split()) if self._record.exists() else self._recognise()
        if foreign := [name for name in self._names if name not in self._written and (path / name).exists()]:
            raise InputError(
                f"{path / foreign[0]} exists, and gil-bench did not make it. Move it, or choose another --out."
            )
        write_text(self._record, "\n".join(sorted(self._written)))

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield a folder in which to write everything."""
        with tempfile.TemporaryDirectory(prefix=".gil-next-", dir=self._path) as draft:
            yield Path(draft)
            write_text(self._record, "\n".join(sorted({*self._written, *self._names})))
            for name in self._names:
                Path(draft, name).replace(self._path / name)

    def _recognise(self) -> set[str]:
        """In a folder of 0.2.0, which has cells but no record, GIL's files are those that come in full sets."""
        if not any((self._path / "cells").glob("[0-9a-f]" * 64 + ".json")):
            return set()
        sets = [_LISTS, *map(_name_files, EXPERIMENTS.values())]
        found = {name for names in sets if all((self._path / each).exists() for each in names) for name in names}
        for each in EXPERIMENTS.values():  # 0.2.0 wrote none of these, so only their first line can tell
            file = self._path / (each.name + COMPARISONS)
            if file.is_file() and file.read_bytes().startswith(f"% {each.title}: ".encode()):
                found.add(file.name)
        return found


def _name_files(experiment: Experiment) -> list[str]:
    suffixes = ("png", "pdf") if experiment.is_figure else ("md", "csv", "tex")
    return [f"{experiment.name}.{suffix}" for suffix in suffixes]

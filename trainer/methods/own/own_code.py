"""Importing a researcher's module as it now is on the disk, and knowing every file of theirs that it may run."""

import ast
import hashlib
import importlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType

from gil.cache_format.files import file_checksum

_SUFFIXES = (".py", *EXTENSION_SUFFIXES)
_Packages = dict[str, dict[Path, str]]  # for each top-level name, its files and their checksums


@dataclass(frozen=True)
class OwnCode:
    module: ModuleType
    packages: _Packages

    @property
    def checksum(self) -> str:
        """The same wherever the files lie."""
        parts = [f"{name} {file.name} {each}" for name, files in self.packages.items() for file, each in files.items()]
        return hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()


_imported: dict[str, OwnCode] = {}


def import_own_code(name: str) -> OwnCode:
    """Again if a file has changed. Else a notebook would run the old code, and keep its results as the new code's."""
    if "" not in sys.path:
        sys.path.append("")  # the working directory, where a console script, unlike `python`, does not look
    importlib.invalidate_caches()
    top, earlier = name.partition(".")[0], _imported.get(name)
    packages = _find_packages(top, set(earlier.packages if earlier else ()))
    if earlier and earlier.packages == packages:
        return earlier
    _forget(packages)
    before = set(sys.modules)
    module = importlib.import_module(name)
    # Its code may have extended the import path, or imported by a name that it worked out.
    arrived = {each.partition(".")[0] for each in set(sys.modules) - before}
    _imported[name] = OwnCode(module, _find_packages(top, arrived) | packages)
    return _imported[name]


def _find_packages(top: str, others: set[str]) -> _Packages:
    """`top`, and whatever it or the `others` import, at any depth, that is not an installed library."""
    found: _Packages = {}
    waiting, met = {top, *others}, {"gil", "__main__"}
    while waiting := set(filter(str.isidentifier, waiting - met)):
        met.add(name := waiting.pop())
        places = [place for place in _locate(name) if name == top or not _is_installed(place)]
        files = [file for place in places for file in (place.rglob("*") if place.is_dir() else [place])]
        if files := sorted(file for file in files if file.name.endswith(_SUFFIXES) and file.is_file()):
            found[name] = {file: file_checksum(file) for file in files}
            waiting.update(imported for file in files for imported in _list_imports(file))
    return found


def _locate(name: str) -> list[Path]:
    """A top-level module's file, or a package's folders. `importlib.util.find_spec` would say where it once was."""
    for finder in sys.meta_path:
        if spec := finder.find_spec(name, None):
            places = spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else [])
            return [Path(place).resolve() for place in places]
    return []


def _is_installed(place: Path) -> bool:
    libraries = [*map(sysconfig.get_path, ("stdlib", "platstdlib")), *site.getsitepackages()]
    in_python = any(place.is_relative_to(Path(folder).resolve()) for folder in libraries)
    return in_python or "site-packages" in place.parts


def _list_imports(file: Path) -> Iterator[str]:
    """Top-level names, also of imports inside functions, which have not run yet."""
    with suppress(SyntaxError, ValueError):  # for which Python has a better message, if the file is ever imported
        for node in ast.walk(ast.parse(file.read_bytes())):
            match node:
                case ast.Import(names=names):
                    yield from (each.name.partition(".")[0] for each in names)
                case ast.ImportFrom(module=str(name), level=0):
                    yield name.partition(".")[0]
                case ast.Call(
                    func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                    args=[ast.Constant(value=str(name))],
                ):
                    yield name.partition(".")[0]


def _forget(packages: _Packages) -> None:
    for top, files in packages.items():
        if any(file.suffix != ".py" or _is_installed(file) for file in files):
            continue  # compiled code cannot be loaded twice, and a library may be in use
        for name in [name for name in sys.modules if name.partition(".")[0] == top]:
            del sys.modules[name]
        for file in files:
            # Python trusts its bytecode after an edit that keeps the file's size and the second of its time stamp.
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(file))).unlink()

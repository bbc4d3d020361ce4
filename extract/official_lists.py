"""The train and test lists that come with UCF-101, HMDB-51 and Kinetics, unpacked or still zipped."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.names import class_key
from gil.extract.listing import SUBSETS
from gil.extract.tables import read_table, read_text

_HMDB_TAGS = {"1": schema.TRAIN, "2": schema.TEST, "0": schema.UNUSED}
_KINETICS_COLUMNS = {"id": ("youtubeid",), "label": ("label",), "split": ("split",)}


@dataclass(frozen=True, slots=True)
class Entry:
    label: str
    subset: str


Lists = dict[str, Entry]  # by a key that the dataset derives from a clip's file name


def read_ucf101_lists(places: list[Path]) -> Lists:
    lists = {}
    for pattern, subset in (("trainlist01.txt", schema.TRAIN), ("testlist01.txt", schema.TEST)):
        for _, text in _find(places, pattern):
            for line in filter(str.strip, text.splitlines()):
                path = PurePosixPath(line.split()[0].replace("\\", "/"))  # training lines end in an index
                lists[path.stem.lower()] = Entry(path.parent.name, subset)
    return lists


def read_hmdb51_lists(places: list[Path]) -> Lists:
    lists = {}
    for where, text in _find(places, "*_test_split1.txt"):
        label = where.name.lower().removesuffix("_test_split1.txt")
        for number, line in enumerate(text.splitlines(), 1):
            if line.strip():
                name, tag = line.strip()[:-1].strip(), line.strip()[-1]
                if tag not in _HMDB_TAGS:
                    raise InputError(f"{where}, line {number}: expected a file name, then 0, 1 or 2.")
                lists[hmdb51_key(PurePosixPath(name).stem)] = Entry(label, _HMDB_TAGS[tag])
    return lists


def hmdb51_key(stem: str) -> str:
    """Copies of HMDB-51 differ in what became of the `[]&;#()!` in its names."""
    return "".join(filter(str.isalnum, stem.lower()))


def read_kinetics_lists(places: list[Path]) -> Lists:
    lists = {}
    for where, text in _find(places, "*.csv"):
        for _, row in read_table(text, str(where), _KINETICS_COLUMNS, ("id", "label")) or []:
            if row["label"]:  # the first release kept its test labels back
                lists[row["id"]] = Entry(row["label"], SUBSETS.get(class_key(row.get("split", "")), ""))
    return lists


def _find(places: list[Path], pattern: str) -> Iterator[tuple[Path, str]]:
    """The path and text of each matching file. A place is a file, a zip archive, or a folder of both."""
    for place in places:
        for file in sorted(place.iterdir()) if place.is_dir() else [place]:
            if file.name.startswith(".") or not file.is_file():
                continue
            if fnmatch(file.name.lower(), pattern):
                yield file, read_text(file)
            elif file.suffix.lower() == ".zip":
                yield from _find_in_zip(file, pattern)


def _find_in_zip(file: Path, pattern: str) -> Iterator[tuple[Path, str]]:
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.namelist():
                name = PurePosixPath(member).name
                if fnmatch(name.lower(), pattern) and not name.startswith("."):
                    yield file / member, archive.read(member).decode("utf-8-sig")
    except (zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise InputError(f"{file} cannot be read ({error}). Download it again.") from None

"""The train and test lists that come with UCF-101, HMDB-51 and Kinetics, unpacked or still zipped."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path, PurePosixPath

from gil.cache_format import schema
from gil.cache_format.clip_ids import hmdb51_key
from gil.cache_format.errors import InputError
from gil.cache_format.names import class_key, official_classes
from gil.extract.csv_files import find_sheet, read_text
from gil.extract.datasets.listing import SUBSETS, subset_word

_HMDB_TAGS = {"1": schema.TRAIN, "2": schema.TEST, "0": schema.UNUSED}
KINETICS_TEXT_LISTS = ("train.txt", "val.txt", "validate.txt", "test.txt")
KINETICS_STEM = re.compile(r"([\w-]{11})(_\d+_\d+)?")  # the YouTube id, then start and end
_KINETICS_PATH = re.compile(rf"(?:(.*)/)?{KINETICS_STEM.pattern}\.\w{{3,4}}(?:[\s,]+(.*))?")


@dataclass(frozen=True, slots=True)
class OfficialRow:
    name: str  # of the clip
    label: str
    subset: str
    file: Path  # the list, or the zip that holds it


class OfficialLists:
    """Finds a clip's row by the strictest of the `keys` under which it has one."""

    def __init__(self, rows: Iterable[OfficialRow], keys: Sequence[Callable[[str], str]]) -> None:
        self.rows = {row.name: row for row in rows}
        self._indexes = [(key, self._index(key)) for key in keys]

    def find(self, name: str) -> OfficialRow | None:
        if name in self.rows:
            return self.rows[name]
        return next((index[key(name)] for key, index in self._indexes if key(name) in index), None)

    def _index(self, key: Callable[[str], str]) -> dict[str, OfficialRow | None]:
        """A key that rows of different classes or subsets share gives none of them."""
        index: dict[str, OfficialRow | None] = {}
        for row in self.rows.values():
            other = index.setdefault(key(row.name), row)
            if other and (other.label, other.subset) != (row.label, row.subset):
                index[key(row.name)] = None
        return index


def read_ucf101_lists(places: list[Path]) -> OfficialLists:
    rows = []
    for pattern, subset in (("trainlist01.txt", schema.TRAIN), ("testlist01.txt", schema.TEST)):
        for file, _, text in _find(places, pattern):
            for line in filter(str.strip, text.splitlines()):
                path = PurePosixPath(line.split()[0].replace("\\", "/"))  # training lines end in an index
                rows.append(OfficialRow(path.stem, path.parent.name, subset, file))
    return OfficialLists(rows, [str.lower])


def read_hmdb51_lists(places: list[Path]) -> OfficialLists:
    rows = []
    for file, where, text in _find(places, "*_test_split1.txt"):
        label = where.name.lower().removesuffix("_test_split1.txt")
        for number, line in enumerate(text.splitlines(), 1):
            if line.strip():
                name, tag = line.strip()[:-1].strip(), line.strip()[-1]
                if tag not in _HMDB_TAGS:
                    raise InputError(f"{where}, line {number}: expected a file name, then 0, 1 or 2.")
                rows.append(OfficialRow(PurePosixPath(name).stem, label, _HMDB_TAGS[tag], file))
    looser = _letters_and_digits, lambda stem: _letters_and_digits(stem).lower()
    return OfficialLists(rows, [lambda stem: re.sub(r"[^\w-]", "", stem), hmdb51_key, *looser])


def _letters_and_digits(stem: str) -> str:
    return "".join(filter(str.isalnum, stem))


def read_kinetics_lists(places: list[Path]) -> OfficialLists:
    rows: list[OfficialRow] = []
    # The CSVs come last, and so win.
    for pattern in (*KINETICS_TEXT_LISTS, "*.csv"):
        for file, where, text in _find(places, pattern):
            subset = SUBSETS.get(subset_word(where.stem), "")
            if sheet := find_sheet(text, str(where), (["youtubeid"], ["label"])):
                columns = (sheet.column(sheet.find([heading])) for heading in ("youtubeid", "label", "split"))
                rows += [
                    OfficialRow(name, label, SUBSETS.get(class_key(split), subset), file)
                    for name, label, split in zip(*columns, strict=True)
                    if label  # the first release kept its test labels back
                ]
            elif pattern in KINETICS_TEXT_LISTS:
                rows += [OfficialRow(name, label, subset, file) for name, label in _read_kinetics_lines(text)]
    return OfficialLists(rows, [])


def _read_kinetics_lines(text: str) -> Iterator[tuple[str, str]]:
    """The YouTube id and class of each line such as `<class>/<clip>.mp4`."""
    official = {class_key(name) for size in (400, 600) for name in official_classes(f"kinetics{size}")}
    is_class = cache(lambda name: class_key(name) in official)
    heading = ""  # a line of a class alone heads the bare file names after it
    for line in filter(None, map(str.strip, text.splitlines())):
        if match := _KINETICS_PATH.fullmatch(line):
            name, others = match[2], [*(match[1] or heading).split("/"), match[4] or ""]
        else:
            others = [cell.strip('" ') for cell in re.split(r"[,\t/]", line.rstrip(":/"))]
            stems = (KINETICS_STEM.fullmatch(cell) for cell in others if not is_class(cell))
            name = next((stem[1] for stem in stems if stem), "")
            heading = "" if name else others[-1]
        if name and (label := next(filter(is_class, others), "")):
            yield name, label


def _find(places: list[Path], pattern: str) -> Iterator[tuple[Path, Path, str]]:
    """For each match, the file on disk, its own path and its text. A place is a file, a zip, or a folder of both."""
    files = (file for place in places for file in (sorted(place.iterdir()) if place.is_dir() else [place]))
    for file in dict.fromkeys(files):
        if file.name.startswith(".") or not file.is_file():
            continue
        if fnmatch(file.name.lower(), pattern):
            yield file, file, read_text(file)
        elif file.suffix.lower() == ".zip":
            yield from _find_in_zip(file, pattern)


def _find_in_zip(file: Path, pattern: str) -> Iterator[tuple[Path, Path, str]]:
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.namelist():
                name = PurePosixPath(member).name
                if fnmatch(name.lower(), pattern) and not name.startswith("."):
                    yield file, file / member, archive.read(member).decode("utf-8-sig")
    except (zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise InputError(f"{file} cannot be read ({error}). Download it again.") from None

"""The user's own descriptions and class vectors."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gil.cache_format.errors import InputError
from gil.cache_format.files import parse_json
from gil.cache_format.names import class_key
from gil.cache_format.schema import DESCRIPTIONS, TEXT_PREFIX, Vectors
from gil.extract.csv_files import find_sheet, read_text, split_rows

_CLASS = ("class", "label", "classname", "name", "action")
_TEXT = ("description", "descriptions", "text", "definition", "sentence", "caption")
_MOST_CHARACTERS = 100_000  # for one class
_Pairs = list[tuple[str, str]]  # a class, and a text of it


def read_descriptions(file: Path) -> dict[str, list[str]] | None:
    """`{"class": text or [texts]}`, or a table of class and description. None for a table that is not one."""
    pairs = _read_pairs(file)
    return None if pairs is None else {name: texts for name, texts in _gather(file, pairs).items() if texts}


def read_class_list(file: Path) -> dict[str, list[str]]:
    """As `read_descriptions`, where a class may have none; or a .txt file with a name on each line."""
    if not file.is_file():
        raise InputError(f"There is no file {file}. Give --classes a file of classes and their descriptions.")
    if file.suffix.lower() == ".txt":
        pairs: _Pairs | None = [(line.strip(), "") for line in read_text(file).splitlines()]
    else:
        pairs = _read_pairs(file)
    if not (classes := _gather(file, pairs or [])):
        raise InputError(
            f"{file} has no classes. Give it the columns class and description, or save a .txt file with a name on"
            " each line."
        )
    return classes


def _read_pairs(file: Path) -> _Pairs | None:
    if file.suffix.lower() == ".json":
        # Pairs, so that a class that is named twice keeps both entries.
        content = parse_json(file.read_bytes(), file, object_pairs_hook=tuple)
        entries: Any = content if isinstance(content, tuple) else [("", None)]
        pairs = [(name, text) for name, value in entries for text in _list_texts(value)]
        if not all(isinstance(text, str) for _, text in pairs):
            raise InputError(f'{file} is not a file of descriptions. Write {{"class": ["text", ...], ...}}.')
    elif sheet := find_sheet(read_text(file), str(file), (_CLASS, _TEXT)):
        names = sheet.column(sheet.find(_CLASS))
        sentences = sheet.column(sheet.find(_TEXT), multiline=True)
        pairs = list(zip(names, sentences, strict=True))
        if nameless := [line for line, (name, text) in zip(sheet.lines, pairs, strict=True) if text and not name]:
            raise InputError(f"{file}, line {nameless[0]}: the description has no class. Name it on every row.")
    else:
        return None
    return pairs


def _list_texts(value: Any) -> list[Any]:
    return (value or [""]) if isinstance(value, list) else [value]


def _gather(file: Path, pairs: _Pairs) -> dict[str, list[str]]:
    descriptions: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}  # each class goes by its first
    for name, text in pairs:
        if name or text.strip():
            texts = descriptions.setdefault(spellings.setdefault(class_key(name), name), [])
            texts += filter(None, [text.strip()])
    for name, texts in descriptions.items():
        if sum(map(len, texts)) > _MOST_CHARACTERS:
            raise InputError(f"{file}: {name} has over {_MOST_CHARACTERS:,} characters of description. Shorten it.")
    return descriptions


def read_class_vectors(file: Path, source: str) -> tuple[dict[str, Vectors], str]:
    """An .npz of `names` and `vectors`, or a table whose rows are a class name and then its numbers.

    Also says what they are. A file of `gil-cache export` gives its `source` if it has that, or else its descriptions.
    """
    pairs, about = _read_vector_arrays(file, source) if file.suffix.lower() == ".npz" else _read_vector_table(file)
    by_key: dict[str, Vectors] = {}
    for name, vector in pairs:
        if not np.array_equal(by_key.setdefault(class_key(name), vector), vector, equal_nan=True):
            raise InputError(f"{file} gives {name} two different vectors. Keep one.")
    return dict(pairs), f"{about} from {file.name}"


def _read_vector_arrays(file: Path, source: str) -> tuple[list[tuple[str, Vectors]], str]:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays:
            names, key = "names", "vectors"
            exported = [key for key in arrays if key.startswith(TEXT_PREFIX)]
            if exported and names not in arrays:
                preferred = (TEXT_PREFIX + name for name in (source, DESCRIPTIONS))
                names, key = "classes", next((key for key in preferred if key in exported), exported[0])
            pairs = zip(arrays[names].astype(str).tolist(), arrays[key].astype(np.float32), strict=True)
            return list(pairs), "vectors" if key == "vectors" else f"vectors {key}"
    except (ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{file} cannot be read ({error}). Save `names` as strings, and one row of `vectors` for each."
        ) from error


def _read_vector_table(file: Path) -> tuple[list[tuple[str, Vectors]], str]:
    text = read_text(file)
    vectors: list[tuple[str, Vectors]] = []
    delimiter = next((mark for mark in "\t;" if mark in text.rstrip().rpartition("\n")[2]), ",")
    for line, (name, *cells) in split_rows(text, delimiter, str(file)):
        try:
            vector = np.array([cell.replace(",", ".") for cell in cells if cell], dtype=np.float32)
        except ValueError:
            if vectors:  # before the first vector, it is a title or the header
                raise InputError(f"{file}, line {line}: only numbers may follow the class name.") from None
            continue
        if len(vector):
            vectors.append((name, vector))
    if not vectors:
        raise InputError(f"{file} has no descriptions and no vectors. Give it the columns class and description.")
    return vectors, "vectors"

"""The user's own descriptions and class vectors."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gil.cache_format.errors import InputError
from gil.cache_format.names import class_key
from gil.cache_format.schema import Vectors
from gil.extract.tables import read_table, read_text, split_rows

_COLUMNS = {
    "class": ("class", "label", "classname", "name", "action"),
    "text": ("description", "descriptions", "text", "definition", "sentence", "caption"),
}
_MOST_CHARACTERS = 100_000  # for one class


def read_descriptions(file: Path) -> dict[str, list[str]] | None:
    """`{"class": text or [texts]}`, or a table of class and description. None for a table that is not one."""
    if file.suffix.lower() == ".json":
        try:
            # Pairs, so that a class that is named twice keeps both entries.
            content = json.loads(file.read_bytes(), object_pairs_hook=tuple)
        except ValueError as error:
            raise InputError(f"{file} is not JSON ({error}). Mend it, or save it again.") from None
        entries: Any = content if isinstance(content, tuple) else [("", None)]
        pairs = [(name, text) for name, value in entries for text in (value if isinstance(value, list) else [value])]
        if not all(isinstance(text, str) for _, text in pairs):
            raise InputError(f'{file} is not a file of descriptions. Write {{"class": ["text", ...], ...}}.')
    elif (rows := read_table(read_text(file), str(file), _COLUMNS, ("class", "text"), multiline="text")) is not None:
        pairs = [(row["class"], row["text"]) for _, row in rows]
    else:
        return None
    descriptions: dict[str, list[str]] = {}
    for name, text in pairs:
        if text.strip():
            descriptions.setdefault(class_key(name), []).append(text.strip())
    for name, texts in descriptions.items():
        if sum(map(len, texts)) > _MOST_CHARACTERS:
            raise InputError(f"{file}: {name} has over {_MOST_CHARACTERS:,} characters of description. Shorten it.")
    return descriptions


def read_class_vectors(file: Path) -> dict[str, Vectors]:
    """An .npz of `names` and `vectors`, or a table whose rows are a class name and then its numbers."""
    if file.suffix.lower() != ".npz":
        return _read_vector_table(file)
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays:
            return dict(zip(arrays["names"].astype(str).tolist(), arrays["vectors"].astype(np.float32), strict=True))
    except (ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{file} cannot be read ({error}). Save `names` as strings, and one row of `vectors` for each."
        ) from error


def _read_vector_table(file: Path) -> dict[str, Vectors]:
    text = read_text(file)
    vectors: dict[str, Vectors] = {}
    delimiter = next((mark for mark in "\t;" if mark in text.rstrip().rpartition("\n")[2]), ",")
    for line, (name, *cells) in split_rows(text, delimiter, str(file)):
        try:
            vector = np.array([cell.replace(",", ".") for cell in cells if cell], dtype=np.float32)
        except ValueError:
            if vectors:  # before the first vector, it is a title or the header
                raise InputError(f"{file}, line {line}: only numbers may follow the class name.") from None
        else:
            vectors |= {name: vector} if len(vector) else {}
    if not vectors:
        raise InputError(f"{file} has no descriptions and no vectors. Give it the columns class and description.")
    return vectors

"""Class vectors from a word2vec file: the mean of the vectors of the words in a class's name."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from gil.cache_format.errors import InputError
from gil.cache_format.names import some_of, spoken_name
from gil.cache_format.schema import Vectors

_LONGEST_WORD = 10_000  # bytes


def read_word2vec_file(file: Path, classes: list[str]) -> dict[str, Vectors]:
    """One pass over the text or binary (.bin) format, perhaps gzipped, keeping only the words needed."""
    words = {name: re.findall(r"[^\W_]+", spoken_name(name)) for name in classes}
    wanted = {word for of_class in words.values() for word in of_class}
    # The lower-case entry wins; proper nouns may have only a capitalised one.
    spellings = {spelling.encode() for word in wanted for spelling in (word, word.capitalize())}
    suffixes = [suffix.lower() for suffix in file.suffixes]
    try:
        with gzip.open(file) if suffixes[-1] == ".gz" else file.open("rb") as stream:
            found = dict(_read_entries(stream, ".bin" in suffixes, spellings))
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        raise InputError(
            f"{file} is not a whole word2vec file ({error}). Its first line must give the number of words and "
            "their width, and a binary one must be named .bin."
        ) from error
    table = {word: found[spelling] for word in wanted for spelling in (word.capitalize(), word) if spelling in found}
    known = {name: [table[word] for word in of_class if word in table] for name, of_class in words.items()}
    if missing := [name for name, vectors in known.items() if not vectors]:
        raise InputError(
            f"{file} has no word of {some_of(missing)}. Use a larger vocabulary, or a table of class vectors."
        )
    return {name: np.mean(vectors, axis=0) for name, vectors in known.items()}


def _read_entries(stream: IO[bytes] | gzip.GzipFile, binary: bool, wanted: set[bytes]) -> Iterator[tuple[str, Vectors]]:
    count, width = map(int, stream.readline(100).removeprefix(b"\xef\xbb\xbf").split())
    if not 0 < width <= 100_000:
        raise ValueError(f"width {width}")
    buffer, start, longest = b"", 0, _LONGEST_WORD + 4 * width
    for _ in range(count):
        if binary:
            if len(buffer) - start < longest:
                buffer, start = buffer[start:] + stream.read(longest + 2**20), 0
            end = buffer.index(b" ", start) + 1
            word, values, start = buffer[start:end].strip(), buffer[end : end + 4 * width], end + 4 * width
        else:
            word, values = stream.readline().split(maxsplit=1)
        if word in wanted:
            vector = np.frombuffer(values, "<f4") if binary else np.array(values.split(), dtype=np.float32)
            yield word.decode(), vector.reshape(width)

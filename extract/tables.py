"""CSV files as people and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gil.cache_format.errors import InputError
from gil.cache_format.names import class_key

Row = tuple[int, dict[str, str]]  # line number, column -> value
_HEADER_WITHIN_ROWS = 20
_MOST_BYTES = 10**9


def read_text(file: Path) -> str:
    if file.stat().st_size > _MOST_BYTES:
        raise InputError(f"{file} is over 1 GB, which is the limit for a list. Split it, or move it out of the folder.")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it again as UTF-8 (in Excel: CSV UTF-8).") from None


def read_table(
    text: str, where: str, columns: Mapping[str, Sequence[str]], required: Sequence[str], multiline: str = ""
) -> list[Row] | None:
    """The rows under the first header that has the required columns; None if there is no such header.

    `columns` gives the headings that each column goes by, best first. Titles and empty rows are passed over.
    A line break in any column but `multiline` is taken for an unclosed quote.
    """
    for delimiter in ",;\t|":
        rows = split_rows(text, delimiter, where)
        for _, (_, cells) in zip(range(_HEADER_WITHIN_ROWS), rows, strict=False):
            headings = [class_key(cell) for cell in cells]
            places = {
                column: next(headings.index(name) for name in names if name in headings)
                for column, names in columns.items()
                if not set(names).isdisjoint(headings)
            }
            if places.keys() >= set(required):
                return [_pick(line, row, len(cells), places, multiline, where) for line, row in rows if row != cells]
    return None


def split_rows(text: str, delimiter: str, where: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        raise InputError(f"{where}, line {reader.line_num}: {error}. Look for an unclosed quote.") from None


def _pick(line: int, cells: list[str], width: int, places: dict[str, int], multiline: str, where: str) -> Row:
    row = {column: cells[place] if place < len(cells) else "" for column, place in places.items()}
    if any(cells[width:]) or any("\n" in value for column, value in row.items() if column != multiline):
        raise InputError(f"{where}, line {line}: the row does not fit the header. Check its quotes and separators.")
    return line, row

"""The stretch of its video that each row of a table stands for. No column that looks like a time is ignored."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import av

from gil.cache_format.clip_ids import name_stretch
from gil.cache_format.errors import InputError
from gil.cache_format.names import spoken_name
from gil.extract.csv_files import Sheet
from gil.extract.datasets.listing import count_left_out
from gil.extract.video.file_kinds import open_container

_ROLES = {
    "start": "start|begin|beginning|from|onset|in",
    "end": "end|stop|finish|to|until|out",
    "duration": "duration|dur",
}
_UNITS = {  # seconds -> spellings; "ms" is tried before "m:s"
    0.001: "ms|msecs?|millis|milliseconds?",
    1: "|s|secs?|seconds?|h*m+s+|minsec",
    60: "mins?|minutes?",
}
_FILLER = "(?:time|timestamp|t|ts|at|point|offset|clip|segment|action|event)"
# These head other things too, such as a source or a place.
_EVERYDAY_WORDS = ("from", "to", "in", "out")
_TIME_WORD = re.compile(
    r"\b(start|begin|end|stop|finish|(on|off)set|dur|duration|secs?|seconds?|ms|msecs?|millis\w*|minutes?|ts|tc|t|pts"
    r"|(start|end|stop|first|last|key)?frames?|frame(start|end)|time\w*|\w+time)\b"
    r"|^(from|to)\b|^((clip|segment|action) ?)?len(gth)?\b"
)
_OTHER_WORD = re.compile(r"/|(?<![a-z])(?!sec|min|frame)[a-z]{3}", re.IGNORECASE)
_SPAN_WORD = re.compile(r"\b(segment|span|interval|range|period|window)s?\b")
_FACT_OF_FILE = re.compile(
    r"(video|file|total)(duration|length)\w*|(n|num|numberof|total|nb)frames|frames?(count|rate|width|height|size|dir)"
    r"|framespersecond"
)
_LONE_LENGTH = re.compile(r"(clip)?length(s|secs?|seconds)?")
_DATE = re.compile(r"\d{4}([-/.:])\d\d?\1\d\d?(?!\.?\d)|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d")
_CLOCK = re.compile(r"(\d+:){1,2}\d+([.,]\d*)?", re.ASCII)
_NUMBER = re.compile(r"\+?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_SPAN = re.compile(r"\W*[\d:.]+\s*(-|\u2013|,|;|to|\s)\s*[\d:.]+.*")
_TOLERANCE = 0.05  # seconds between two columns that say the same
_LENGTHS_CHECKED = 100


@dataclass(frozen=True)
class _TimeColumn:
    heading: str
    cells: list[str]
    role: str = ""  # none for a column that looks like a time, and is not understood
    unit: float = 1  # in seconds


def read_stretches(sheet: Sheet, others: list[int], locate: Callable[[int], Path]) -> tuple[list[str], list[str]]:
    """For each row, what follows the path in its id; and a line on the columns that had no effect.

    `others` are the places of the columns that have no other use, and `locate` gives a row's file.
    """
    columns = [column for place in others if (column := _read_column(sheet, place))]
    if not columns:
        return [""] * len(sheet.rows), []
    roles = {column.role for column in columns}
    if "start" not in roles:
        lengths = [each for each in columns if each.role == "duration" or _LONE_LENGTH.fullmatch(_key(each.heading))]
        for column in lengths:
            _require_whole_videos(sheet, column, locate)
            columns.remove(column)

    stretches, overruled = [], set()
    for row, line in enumerate(sheet.lines):
        where = f"{sheet.where}, line {line}"
        filled = [column for column in columns if column.cells[row]]
        start, end = (_read_role(role, filled, row, where) for role in ("start", "end"))
        unknown = [column for column in filled if not column.role]
        if start is not None and end is not None:
            overruled |= {column.heading for column in filled if column.role not in ("start", "end")}
        elif unknown:
            raise _not_understood(unknown[0], row, where)
        elif end is None and (duration := _read_role("duration", filled, row, where)) is not None:
            end = (start or 0) + duration
        if end is not None and round(end, 3) <= round(start or 0, 3):
            raise InputError(f"{where}: the end, {end:g}, is not after the start. Mend the times.")
        stretches.append(name_stretch(start or 0, end) if start or end else "")
    return stretches, count_left_out(sorted(overruled), f"column(s) of {sheet.where}, whose start and end suffice")


def is_about_footage(sheet: Sheet, place: int) -> bool:
    """Whether a column holds times, or facts such as a frame rate."""
    key = _key(sheet.headings[place])
    return key == "fps" or bool(_FACT_OF_FILE.fullmatch(key)) or _read_column(sheet, place) is not None


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _read_column(sheet: Sheet, place: int) -> _TimeColumn | None:
    """None if it does not look like a time in a video."""
    heading, cells = sheet.headings[place], sheet.column(place, multiline=True)
    key, words = _key(heading), re.sub(r"\d", " ", spoken_name(heading))
    numeric = [cell for cell in cells if re.search(r"\d", cell)]
    if _FACT_OF_FILE.fullmatch(key) or (key in _EVERYDAY_WORDS and not numeric):
        return None
    for role, names in _ROLES.items():
        if match := re.fullmatch(rf"{_FILLER}*(?:{names})(.*)", key):
            rest = re.sub(r"^(timestamp|time|ts|t|at|point|offset)*(in(?=.))?", "", match[1])
            for unit, spellings in _UNITS.items():
                if re.fullmatch(spellings, rest):
                    return _TimeColumn(heading, cells, role, unit)
    if key == "offset" and sheet.find(["onset"]) is not None:
        return _TimeColumn(heading, cells, "end")
    numeric = [cell for cell in numeric if not _DATE.match(cell) and not _OTHER_WORD.search(cell)]
    if key == "frames" and all(map(str.isdecimal, numeric)):  # their count
        return None
    are_spans = _SPAN_WORD.search(words) and all(map(_SPAN.fullmatch, numeric))
    looks_like_time = _TIME_WORD.search(words) or all(map(_CLOCK.fullmatch, numeric)) or are_spans
    return _TimeColumn(heading, cells) if numeric and looks_like_time else None


def _read_role(role: str, filled: list[_TimeColumn], row: int, where: str) -> float | None:
    # Seconds come first, so that a second column in another unit leaves the ids as they are.
    columns = sorted((column for column in filled if column.role == role), key=lambda column: column.unit != 1)
    times = [_read_seconds(column, row, where) for column in columns]
    if times and max(times) - min(times) > _TOLERANCE:
        headings = " and ".join(repr(column.heading) for column in columns)
        raise InputError(f"{where}: the columns {headings} give different times. Keep one of them.")
    return times[0] if times else None


def _read_seconds(column: _TimeColumn, row: int, where: str) -> float:
    text = column.cells[row]
    seconds = math.inf
    if _CLOCK.fullmatch(text) and column.unit == 1:
        seconds_first = text.replace(",", ".").split(":")[::-1]
        seconds = sum(float(part) * 60**place for place, part in enumerate(seconds_first))
    else:
        number = text.removesuffix("s").rstrip() if column.unit == 1 else text
        # "1,234" may be a thousand and more, or one and a bit. In milliseconds, so may "1.234".
        is_ambiguous = re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}" if column.unit < 1 else r"[1-9]\d?,\d{3}", number)
        if _NUMBER.fullmatch(number) and not is_ambiguous:
            seconds = float(number.replace(",", ".")) * column.unit
    if not math.isfinite(seconds):
        forms = "seconds, as 75.5, or 1:15.5, or 0:01:15.5" if column.unit == 1 else "a plain number, as 1500"
        raise InputError(f"{where}: {text!r} is not a time. In the column {column.heading!r}, write {forms}.")
    return seconds


def _not_understood(column: _TimeColumn, row: int, where: str) -> InputError:
    problem = "clips cannot be cut by frame number" if "frame" in _key(column.heading) else "its meaning is not known"
    return InputError(
        f"{where}: the column {column.heading!r} looks like a time ({column.cells[row]!r}), and {problem}. Give the "
        "columns start and end in seconds, or remove that one if each row is a whole video."
    )


def _require_whole_videos(sheet: Sheet, column: _TimeColumn, locate: Callable[[int], Path]) -> None:
    """A duration with no start is usually the file's own, and that is checked on rows from all over the table."""
    filled = [row for row, cell in enumerate(column.cells) if cell]
    for row in filled[:: len(filled) // _LENGTHS_CHECKED + 1]:
        where = f"{sheet.where}, line {sheet.lines[row]}"
        stated, actual = _read_seconds(column, row, where), _measure_length(locate(row))
        # Lengths are often rounded to whole seconds.
        if actual is not None and abs(stated - actual) >= max(1, 0.02 * actual):
            raise InputError(
                f"{where}: the column {column.heading!r} gives {stated:g} s, and the video lasts {actual:g} s. Add a "
                "start column if the rows are stretches, or else remove that one."
            )


def _measure_length(file: Path) -> float | None:
    if not file.is_file():
        return None
    try:
        with file.open("rb") as stream, open_container(stream) as container:
            return container.duration / av.time_base if container.duration else None
    except (OSError, av.FFmpegError):
        return None

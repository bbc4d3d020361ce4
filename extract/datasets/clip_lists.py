"""One file that lists clips: a table with a header, JSON records, or lines of a path and a label."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gil.cache_format import schema
from gil.cache_format.clip_ids import split_clip_id
from gil.cache_format.errors import InputError
from gil.cache_format.names import as_cell, class_key
from gil.extract.csv_files import Sheet, find_sheet, read_json_sheet, read_text
from gil.extract.datasets.folder_contents import VIDEO_NAME, VIDEO_SUFFIX
from gil.extract.datasets.list_paths import clean_path, locate_paths
from gil.extract.datasets.listing import SUBSETS, check_clip_count
from gil.extract.datasets.time_columns import is_about_footage, read_stretches
from gil.extract.video.sources import Source

TABLE_SUFFIXES = (".csv", ".tsv")
LIST_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".list", ".lst", ".jsonl", ".json")
_PATH = ("path", "filepath", "videopath", "file", "filename", "video", "clip", "videofilename", "videofile", "framedir")
_LABEL = ("label", "class", "classname", "action", "category", "labels", "labelname", "labelid", "classid")
_NAME = ("classname", "labelname", "labeltext", "class", "action", "category")
# What gil-predict and gil-train write beside a class: a search's `score` comes with a `dataset`.
_OUR_GUESSES = ({"probability"}, {"predicted"}, {"score", "dataset"})
_OTHERS_GUESSES = ("confidence", "conf", "prob", "score", "prediction", "pred", "predictedlabel", "predictedclass")

_GAP = r"[\s,;|]+"
_WHOLE_NUMBERS = re.compile(rf"-?\d+(?:\.0+)?(?:{_GAP}-?\d+)*")
_LINE_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf'"?(.+?{VIDEO_SUFFIX})"?(?:{_GAP}(.*))?',
        rf'"?(.+?)"?{_GAP}({_WHOLE_NUMBERS.pattern})',
        rf'"?(.+\.\w{{2,5}})"?{_GAP}(.+)',
        r'"?(.+?)"?(?:[\t,;|]\s*(.*))?',
    )
]
_LONGEST_LINE = 2000
_FOLDERS_CHECKED = 10


@dataclass(slots=True)
class ListRow:
    line: int
    path: str  # from the list's base
    label: str  # empty if it has no class, or a test list keeps that back
    stretch: str = ""
    group: str = ""
    subset: str = ""
    name: str = ""  # of its class, if another column may give one


@dataclass(frozen=True)
class ClipList:
    file: Path
    has_header: bool
    base: Path  # where its paths start
    is_found: bool  # whether any file that it names exists
    rows: list[ListRow]
    doubt: str = ""  # a heading that suggests that its labels are guesses
    left_out: list[str] = field(default_factory=list)
    has_label_column: bool = False

    def require_found(self) -> None:
        if not self.is_found:
            raise InputError(f"{self.file} names no video that exists. Give paths from its folder, or absolute ones.")


class GuessesError(InputError):
    """The file is GIL's own output."""


def read_clip_list(file: Path, needs_header: bool = False, needs_labels: bool = True) -> ClipList | None:
    """None if it is no list of clips. With `needs_labels`, a table that has no column of them is none."""
    text = read_text(file)
    check_clip_count(text.count("\n") - 1, file)
    if file.suffix.lower() in (".json", ".jsonl"):
        is_records = file.suffix.lower() == ".jsonl" or text.lstrip().startswith("[")
        sheet = read_json_sheet(text, str(file)) if is_records else None
        is_list = sheet and sheet.find(_PATH) is not None and (sheet.find(_LABEL) is not None or not needs_labels)
        return _read_sheet(file, sheet) if sheet and is_list else None
    if sheet := find_sheet(text, str(file), (_PATH, _LABEL)):
        return _read_sheet(file, sheet)
    if not needs_labels and (sheet := _find_unlabelled_sheet(file, text)):
        return _read_sheet(file, sheet)
    return None if needs_header else _read_lines(file, text)


def _find_unlabelled_sheet(file: Path, text: str) -> Sheet | None:
    sheet = find_sheet(text, str(file), (_PATH,))
    # `a.mp4,clip` is a row of a list with no header.
    is_row = sheet and any(VIDEO_NAME.search(heading) or heading.isdecimal() for heading in sheet.headings)
    return None if is_row else sheet


def _read_sheet(file: Path, sheet: Sheet) -> ClipList:
    keys = set(map(class_key, sheet.headings))
    for headings in _OUR_GUESSES:
        if headings <= keys:
            raise GuessesError(
                f"{file} holds a model's guesses, as its column {max(headings)!r} shows. If you have checked its "
                "classes, delete that column."
            )
    places = [sheet.find(names) for names in (_PATH, _LABEL, ("group",), ("subset", "split"))]
    places.append(sheet.find([name for name in _NAME if sheet.find([name]) != places[1]]))
    rows = []
    for line, path, label, group, subset, name in zip(sheet.lines, *map(sheet.column, places), strict=True):
        where, subset = f"{file}, line {line}", subset.lower()
        if not path:
            raise InputError(f"{where}: the path is empty. Fill it in, or remove the row.")
        if name and not label:
            raise InputError(
                f"{where}: the label is empty, and another column has the class {name!r}. Keep one column of classes."
            )
        if re.fullmatch(r"\[.*,.*\]", label):
            raise InputError(f"{where}: {path} has several labels, {label}. Give it a row for each.")
        if subset not in (*SUBSETS, "", schema.UNUSED):
            raise InputError(f"{where}: the subset is {subset!r}. Use train, test or unused.")
        if as_cell(path[1:]) == path:  # as gil-predict writes a name that a spreadsheet would run
            path = path[1:]
        rows.append(ListRow(line, clean_path(path), label, "", group, SUBSETS.get(subset, subset), name))
    others = [place for place in range(len(sheet.headings)) if place not in places]
    if places[1] is None:
        _refuse_unknown_columns(sheet, others)
    base, is_found = _locate(file, rows)
    _refuse_stray_rows(file, base, rows)

    stretches, left_out = read_stretches(sheet, others, lambda row: base / rows[row].path)
    for row, stretch in zip(rows, stretches, strict=True):
        row.stretch = stretch
    if "class" in keys and "label" not in keys and not keys.isdisjoint(("video", "clip")):
        _refuse_rankings(file, rows)
    doubt = next((heading for heading in sheet.headings if class_key(heading) in _OTHERS_GUESSES), "")
    return ClipList(file, True, base, is_found, rows, doubt, left_out, has_label_column=places[1] is not None)


def _refuse_unknown_columns(sheet: Sheet, others: list[int]) -> None:
    """In a table with no column of labels, any other might be that one under a wrong heading."""
    for place in others:
        if any(sheet.column(place, multiline=True)) and not is_about_footage(sheet, place):
            raise InputError(
                f"{sheet.where} has no column `label` in its header. If {sheet.headings[place]!r} holds the classes, "
                "rename it; if the clips have none, add an empty column `label`."
            )


def _refuse_stray_rows(file: Path, base: Path, rows: list[ListRow]) -> None:
    """A total, or a row with another separator, also has a first cell and no label."""
    for row in (row for row in rows if not row.label):
        path = split_clip_id(row.path)[0]
        if not VIDEO_NAME.search(path) and not os.path.lexists(base / path):
            raise InputError(
                f"{file}, line {row.line}: {row.path!r} is no video, and has no label. Check the row's separators, "
                "or remove it."
            )


def _refuse_rankings(file: Path, rows: list[ListRow]) -> None:
    """gil-predict gives each video a row for each of its best classes, which would all count as true."""
    labelled = {(row.path + row.stretch, row.label) for row in rows if row.label}
    counts = list(Counter(clip for clip, _ in labelled).values())
    most = max(counts, default=0)
    if most > 1 and counts.count(most) > len(counts) / 2:
        raise InputError(
            f"{file} gives most videos {most} classes, as a ranking of gil-predict does. Keep the right row of each; "
            "or, if all the rows are true, rename the column `class` to `label`."
        )


def _read_lines(file: Path, text: str) -> ClipList | None:
    """`video label` as in mmaction2, PyTorchVideo and VideoMAE, or mmaction2's `folder frames label`."""
    rows = []
    for number, whole in enumerate(text.split("\n"), 1):
        if len(whole) > _LONGEST_LINE:
            return None
        line = whole.strip().rstrip(",;|")
        if line and not line.startswith("# "):
            match = next(filter(None, (form.fullmatch(line) for form in _LINE_FORMS)))
            rows.append(ListRow(number, clean_path(match[1].strip()), (match[2] or "").strip('"')))
    if rows and _is_header(rows[0]):
        del rows[0]
    videos = sum(bool(VIDEO_NAME.search(row.path)) for row in rows)
    strays = [row for row in rows if videos and "." not in row.path and "/" not in row.path]
    has_unknown_header = strays and strays[0] is rows[0] and rows[0].label
    is_prose = len(strays) > videos
    if not rows or has_unknown_header or is_prose:
        return None
    if strays:
        raise InputError(f"{file}, line {strays[0].line} does not start with a video's path. Mend it, or remove it.")
    base, is_found = _locate(file, rows)
    if not is_found:
        is_list = all(VIDEO_NAME.search(row.path) or _WHOLE_NUMBERS.fullmatch(row.label) for row in rows)
        return ClipList(file, False, base, is_found, rows) if is_list else None
    if not (videos or _WHOLE_NUMBERS.fullmatch(rows[0].label) or os.path.lexists(base / rows[0].path)):
        return None

    # mmaction2's lists of test clips give only each folder's count of frames.
    folders = [row for row in rows[:_FOLDERS_CHECKED] if (base / row.path).is_dir()]
    is_counts = folders and all(row.label == str(len(Source(base / row.path).list_frames())) for row in folders)
    for row in rows:
        label = _read_label(file, base, row)
        row.label = "" if is_counts or label == "-1" else label
    return ClipList(file, False, base, is_found, rows)


def _is_header(row: ListRow) -> bool:
    words = re.split(_GAP, f"{row.path} {row.label}".strip())
    return len(words) == 2 and class_key(words[0]) in _PATH and class_key(words[1]) in _LABEL


def _read_label(file: Path, base: Path, row: ListRow) -> str:
    """From all that follows the path: a number, a count of frames and a number, or a name such as `3 point shot`."""
    if row.label.isdecimal():
        return row.label
    if _WHOLE_NUMBERS.fullmatch(row.label):
        *counts, label = re.split(_GAP, row.label)
        if not counts or (len(counts) == 1 and not VIDEO_NAME.search(row.path) and not (base / row.path).is_file()):
            return label
    elif not re.search(r"[\t,;|]|\d[.:]\d|^\d+\s+\d|\d\s+\d+$", row.label):
        return row.label
    raise InputError(
        f"{file}, line {row.line}: {row.label!r} follows the path, which could be several labels, or times or frames. "
        "Give each clip one class, or make it a CSV with a header: path, label, and perhaps start and end."
    )


def _locate(file: Path, rows: list[ListRow]) -> tuple[Path, bool]:
    """The base, and whether any file was found. The rows' paths take the disk's spelling."""
    base, paths = locate_paths(file, [row.path for row in rows])
    for row, path in zip(rows, paths, strict=False):
        row.path = path
    return base, bool(paths)

"""Which clips a dataset has: the types, the walk over a folder, and the user's own layouts."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gil.cache_format import schema
from gil.cache_format.clip_ids import name_stretch
from gil.cache_format.errors import InputError
from gil.cache_format.names import some_of
from gil.extract.frame_folders import order_frames
from gil.extract.sources import Source
from gil.extract.tables import read_table, read_text

_VIDEO_SUFFIX = re.compile(
    r"\.(3g[2p]|[hx]?26[45]|apng|asf|avi|divx|dv|f4v|flv|gif|hevc|ivf|m2ts?|m[24]v|mjpe?g|mkv|mov|mp4|mpe|mpe?g|mts"
    r"|mxf|nut|og[mv]|qt|rm|rmvb|ts|vob|webm|wmv|y4m)$",
    re.IGNORECASE,
)
_MOST_CLIPS = 5_000_000
TABLE_SUFFIXES = (".csv", ".tsv")
SUBSETS = dict.fromkeys(("train", "training"), schema.TRAIN) | dict.fromkeys(
    ("test", "testing", "val", "valid", "validate", "validation"), schema.TEST
)
_CSV_COLUMNS = {
    "path": ("path", "filepath", "videopath", "file", "filename", "video", "clip"),
    "label": ("label", "class", "classname", "action", "category"),
    "group": ("group",),
    "subset": ("subset", "split"),
    "start": ("start", "timestart", "starttime", "startseconds", "startsec", "starts", "begin"),
    "end": ("end", "timeend", "endtime", "endseconds", "endsec", "ends", "stop"),
    "frames": ("startframe", "framestart", "endframe", "frameend", "stopframe"),
}


@dataclass(frozen=True, slots=True)
class Clip:
    id: str  # the path from the listing's root, with forward slashes; then the times, if it is a stretch of a video
    label: str
    group: str = ""  # shared by the clips cut from one source video
    subset: str = ""


@dataclass
class Listing:
    root: Path
    clips: list[Clip]
    notes: list[str] = field(default_factory=list)  # which lists were used
    left_out: list[str] = field(default_factory=list)  # what lies there and is no clip, for the run's last lines


def check_clip_count(count: int, where: Path) -> None:
    if count > _MOST_CLIPS:
        raise InputError(f"{where} has over {_MOST_CLIPS:,} clips, which is the limit. Split it into several datasets.")


def find_videos(root: Path) -> list[str]:
    """The ids of all videos and folders of frames below a folder. Hidden files are passed over, and links followed."""
    found: list[str] = []

    def walk(folder: Path, prefix: str, above: frozenset[Path]) -> None:
        if (real := folder.resolve()) in above:
            return
        others, before = [], len(found)
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN"):
                    continue
                if entry.is_dir():
                    walk(folder / entry.name, f"{prefix}{entry.name}/", above | {real})
                elif _VIDEO_SUFFIX.search(entry.name):
                    found.append(prefix + entry.name)
                    check_clip_count(len(found), root)
                else:
                    others.append(entry.name)
        if prefix and len(found) == before and "thumb" not in folder.name.lower() and order_frames(others):
            found.append(prefix[:-1])

    walk(root, "", frozenset())
    if garbled := [ascii(name) for name in found if name.encode(errors="replace").decode() != name]:
        raise InputError(f"Some names in {root} are not UTF-8: {some_of(garbled, 3)}. Rename those files.")
    return sorted(found)


def list_class_folders(root: Path, ids: list[str]) -> Listing:
    """`<class>/**/<clip>`, or `train/<class>/**/<clip>` beside `test/<class>/**/<clip>`."""
    paths = {clip: clip.split("/") for clip in ids if "/" in clip}
    if not paths:
        raise InputError(
            f"The videos in {root} have no classes. Put them in one folder per class, "
            "or give --videos a CSV file with the columns path and label."
        )
    if all(len(parts) > 2 and parts[0].lower() in SUBSETS for parts in paths.values()):
        clips = [Clip(clip, parts[1], subset=SUBSETS[parts[0].lower()]) for clip, parts in paths.items()]
    elif mixed := {parts[0] for parts in paths.values() if len(parts) > 2 and parts[0].lower() in ("train", "test")}:
        raise InputError(
            f"{root} has both class folders and {some_of(sorted(mixed))}/<class> folders. Keep to one "
            "layout, or give --videos a CSV file with the columns path and label."
        )
    else:
        clips = [Clip(clip, parts[0]) for clip, parts in paths.items()]
    return Listing(root, clips, note_left_out([clip for clip in ids if clip not in paths], "in no class folder"))


def list_csv(file: Path) -> Listing | None:
    """The clips that a table names, by paths from its own folder; None if it is no such table."""
    text = read_text(file)
    check_clip_count(text.count("\n") - 1, file)
    rows = read_table(text, str(file), _CSV_COLUMNS, ("path", "label"))
    if rows is None:
        return None
    clips: dict[str, Clip] = {}
    for line, row in rows:
        where, subset = f"{file}, line {line}", row.get("subset", "").lower()
        if not row["path"] or not row["label"]:
            raise InputError(f"{where}: the path or the label is empty. Fill it in, or remove the row.")
        if subset not in (*SUBSETS, "", schema.UNUSED):
            raise InputError(f"{where}: the subset is {subset!r}. Use train, test or unused.")
        path = PurePosixPath(row["path"].replace("\\", "/")).as_posix()
        stretch = _read_stretch(row, where)
        clip = Clip(path + stretch, row["label"], row.get("group") or path * bool(stretch), SUBSETS.get(subset, subset))
        if clips.setdefault(clip.id, clip) != clip:
            raise InputError(f"{where}: {clip.id} is listed before with other values. Keep one of the rows.")
    if not any(Source.of(file.parent, clip).path.exists() for clip in clips):
        raise InputError(f"{file} names no video that exists. Give paths from its folder, or absolute ones.")
    return Listing(file.parent, list(clips.values()))


def _read_stretch(row: dict[str, str], where: str) -> str:
    """The part of a clip's id that its start and end times give."""
    start, end = (_read_seconds(row[column], where) if row.get(column) else None for column in ("start", "end"))
    if start is None and end is None and row.get("frames"):
        raise InputError(f"{where}: clips cannot be cut by frame number. Give start and end in seconds.")
    if end is not None and end <= (start or 0):
        raise InputError(f"{where}: the end, {row['end']}, is not after the start. Mend the times.")
    return name_stretch(start or 0, end) if start or end else ""


def _read_seconds(text: str, where: str) -> float:
    # "1,234" may be a thousand and more, or one and a bit.
    if not re.fullmatch(r"(\d+:){0,2}\d+([.,]\d*)?|\.\d+", text, re.ASCII) or re.fullmatch(r"[1-9]\d?,\d{3}", text):
        raise InputError(f"{where}: {text!r} is not a time. Write seconds, as 75.5, or 1:15.5, or 0:01:15.5.")
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.replace(",", ".").split(":"))))


def note_left_out(ids: list[str], why: str) -> list[str]:
    return [f"Left out {len(ids)} videos that are {why}: {some_of(ids, 3)}."] if ids else []

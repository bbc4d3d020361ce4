"""The public datasets as they are distributed, and the way into the user's own."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cache
from itertools import groupby
from pathlib import Path, PurePosixPath

from gil.cache_format.errors import InputError
from gil.cache_format.names import class_key, official_classes, some_of, unify_spellings
from gil.cache_format.schema import pack_labels
from gil.extract.datasets import official_lists
from gil.extract.datasets.folder_contents import FolderContents
from gil.extract.datasets.listing import SUBSETS, Clip, Listing, count_left_out, folder_subset
from gil.extract.datasets.official_lists import OfficialLists
from gil.extract.datasets.own_clips import list_file, list_folder

_UNPACK = "and unpack any that come as a .rar"
_MENDED_FOLDERS = {"replacement", "replacement_for_corrupted_k400"}  # CVDF's copies of its corrupt Kinetics clips


@dataclass(frozen=True)
class FileName:
    """What a clip's file name says."""

    key: str  # finds it in the official lists
    group: str = ""
    label: str = ""


def _parse_ucf101(stem: str) -> FileName:
    match = re.fullmatch(r"v_(([a-z]+)_g\d+)_c\d+", stem, re.IGNORECASE)
    return FileName(stem, match[1], match[2]) if match else FileName(stem)


def _parse_hmdb51(stem: str) -> FileName:
    # <source video>_<class>_<body part>_<camera>_<people>_<view>_<quality>_<index>
    longest_first = "|".join(sorted(official_classes("hmdb51"), key=len, reverse=True))
    match = re.fullmatch(rf"(.+?)_(?:{longest_first})_[a-z]_[a-z]{{2}}_np\d+_[a-z]{{2}}_[a-z]{{3}}_\d+", stem)
    return FileName(stem, match[1] if match else "")


def _parse_kinetics(stem: str) -> FileName:
    match = official_lists.KINETICS_STEM.fullmatch(stem)
    return FileName(match[1], match[1]) if match else FileName(stem)


@dataclass(frozen=True)
class PublicDataset:
    name: str
    source: str  # where to get it
    layout: str  # where its videos go, below the dataset's folder
    list_names: tuple[str, ...]  # lower-case patterns of the files and folders that hold the official lists
    read_lists: Callable[[list[Path]], OfficialLists]
    parse_name: Callable[[str], FileName]


DATASETS = {
    public.name: public
    for public in (
        PublicDataset(
            "ucf101",
            "https://www.crcv.ucf.edu/data/UCF101.php",
            "<Class>/v_*.avi",
            ("ucftraintestlist*", "ucf101traintestsplits*", "t*list01.txt"),
            official_lists.read_ucf101_lists,
            _parse_ucf101,
        ),
        PublicDataset(
            "hmdb51",
            "https://huggingface.co/datasets/Serrelab/hmdb51",
            "<class>/*.avi (`unrar x hmdb51_org.rar` gives a .rar for each class: unpack those too)",
            ("testtrainmulti_7030_splits*", "test_train_splits*", "*_test_split1.txt"),
            official_lists.read_hmdb51_lists,
            _parse_hmdb51,
        ),
        *(
            PublicDataset(
                f"kinetics{size}",
                "https://github.com/cvdfoundation/kinetics-dataset",
                "<class>/*.mp4, or {train,val}/*.mp4 beside annotations/",
                ("annotations", "*.csv", *official_lists.KINETICS_TEXT_LISTS),
                official_lists.read_kinetics_lists,
                _parse_kinetics,
            )
            for size in (400, 600)
        ),
    )
}


def list_dataset(name: str, videos: Path, lists: Path | None = None, label_map: Path | None = None) -> Listing:
    """The clips below `videos`, or in the table `videos`, in the order of their ids."""
    public = DATASETS.get(name)
    if lists and (not public or videos.is_file()):
        raise InputError(f"--lists is for folders of {', '.join(DATASETS)}. A CSV gives subsets in a column.")
    if lists and label_map:
        raise InputError("The official lists name their classes. Give --lists or --label-map, not both.")
    if videos.is_file():
        listing = list_file(videos, label_map)
    elif not videos.is_dir():
        raise _no_videos(name, videos, f"There is no folder {videos}.")
    elif not (contents := FolderContents(videos)).clips:
        raise _no_videos(name, videos, " ".join([f"There are no videos in {videos}.", *contents.count_others()]))
    elif public and not label_map:
        listing = _list_public(public, contents, lists)
    else:
        listing = list_folder(contents, label_map)
    names = list({clip.label for clip in listing.clips} - {""})
    if public and not names:
        raise InputError(f"{videos} gives no clip a class of {name}. Add labels, or use another --dataset name.")
    spelling = dict(zip(names, unify_spellings(names, official_classes(name)), strict=True))
    clips = []
    for _, of_clip in groupby(sorted(listing.clips, key=lambda clip: clip.id), lambda clip: clip.id):
        clip, *repeats = of_clip  # one for each of its labels
        label, others = pack_labels(spelling[each.label] for each in (clip, *repeats) if each.label)
        clips.append(Clip(clip.id, label, clip.group or group_of(name, clip.id), clip.subset, others))
    return replace(listing, clips=clips)


def group_of(name: str, clip: str) -> str:
    """The source video of a public dataset's clip, where its file name gives it."""
    return DATASETS[name].parse_name(PurePosixPath(clip).stem).group if name in DATASETS else ""


def _no_videos(name: str, videos: Path, problem: str) -> InputError:
    if public := DATASETS.get(name):
        remedy = f"Get {name} from {public.source} and unpack it as {videos}/{public.layout}"
    else:
        problem += f" {name!r} is none of {', '.join(DATASETS)}, so it stands for your own clips."
        remedy = f"Put them at {videos}/<class>/<clip>.mp4"
    return InputError(f"{problem} {remedy}, or give --videos the folder or CSV file that has them.")


def _list_public(public: PublicDataset, contents: FolderContents, lists_at: Path | None) -> Listing:
    root, is_kinetics = contents.root, public.name.startswith("kinetics")
    lists = _read_lists(public, root, lists_at)
    official = {class_key(name): name for name in official_classes(public.name)}
    find_class = cache(lambda name: official.get(class_key(name)))
    found: defaultdict[str, list[Clip]] = defaultdict(list)  # the copies of each clip
    matched, unlisted = set(), set()
    for clip in contents.clips:
        *folders, file = root.name, *clip.split("/")
        stem = file.rpartition(".")[0] or file
        name = public.parse_name(stem)
        row = lists.find(name.key)
        candidates = [name.label, *folders[:0:-1], row.label if row else "", root.name]
        label = next(filter(None, map(find_class, candidates)), "")
        # UCF-101 and HMDB-51 come without subset folders: any that a copy has are not the official cut.
        by_folder = next(filter(None, map(folder_subset, reversed(folders))), "") if is_kinetics else ""
        # Only a name of the official form tells that two files are one clip.
        is_official = name.group and (row or not is_kinetics or stem != name.key)
        identity = name.key if is_official else clip
        found[identity].append(Clip(clip, label, name.group, (row and row.subset) or by_folder))
        if row:
            matched.add(row.name)
        else:
            unlisted.add(identity)

    merged = [_merge_copies(copies, contents) for clips in found.values() for copies in _part_by_times(clips)]
    if not (clips := [clip for clip in merged if clip.label]):
        raise InputError(
            f"No video in {root} has a class of {public.name} ({some_of(contents.clips, 3)}). Lay them out as "
            f"{public.layout}, give --lists or --label-map, or use another --dataset name for clips of your own."
        )
    if lists.rows:
        note = f"Official lists: {len(lists.rows) - len(matched)} rows have no file, {len(unlisted)} files have no row."
    else:
        note = f"No official lists were found. Put them beside the videos or give --lists, {_UNPACK}."
    chosen = {clip.id for clip in merged}
    spare = [clip for clip in contents.clips if clip not in chosen]
    used = {os.path.relpath(file, root) for file in {row.file for row in lists.rows.values()}}
    left_out = count_left_out([clip.id for clip in merged if not clip.label], f"video(s) of no {public.name} class")
    left_out += count_left_out(spare, "video(s) of which another copy is used")
    return Listing(root, clips, [note], left_out + contents.count_others(used))


def _part_by_times(clips: list[Clip]) -> list[list[Clip]]:
    """Kinetics clips of one YouTube video are copies, unless their names give different times."""
    if len(clips) == 1:
        return [clips]
    by_times = defaultdict(list)
    for clip in clips:
        match = official_lists.KINETICS_STEM.fullmatch(PurePosixPath(clip.id).stem)
        by_times[match[2] if match else None].append(clip)
    return list(by_times.values()) if len(by_times.keys() - {None}) > 1 else [clips]


def _merge_copies(copies: list[Clip], contents: FolderContents) -> Clip:
    """The best file, with the class and subset that any copy gives: mended, else a video that is no link."""
    if len(copies) == 1:
        return copies[0]

    def rank(clip: Clip) -> tuple[bool, bool, bool]:
        is_mended = not _MENDED_FOLDERS.isdisjoint(clip.id.split("/"))
        return not is_mended, not PurePosixPath(clip.id).suffix, clip.id in contents.links

    copies = sorted(copies, key=rank)
    label = next((clip.label for clip in copies if clip.label), "")
    return replace(copies[0], label=label, subset=next((clip.subset for clip in copies if clip.subset), ""))


def _read_lists(public: PublicDataset, root: Path, given: Path | None) -> OfficialLists:
    if given and not given.exists():
        raise InputError(f"There is no file or folder {given}. --lists takes the lists of {public.source}.")
    # Without --lists: in the videos' folder, else beside it. Both Kinetics sets name their lists alike,
    # so those beside it count only for a part of the download, such as `k400/train` or `k400/videos`.
    folders = [given] if given else [root]
    if not given and (not public.name.startswith("kinetics") or root.name in (*SUBSETS, "videos")):
        folders.append(root.absolute().parent)
    for folder in folders:
        places = [folder] if folder.is_file() else _matching(folder, public.list_names)
        inner = [path for place in places if place.is_dir() for path in _matching(place, public.list_names)]
        if (lists := public.read_lists(places + inner)).rows:
            return lists
    if given:
        raise InputError(f"{given} holds no official lists of {public.name}. Get them from {public.source}, {_UNPACK}.")
    return lists


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted(path for path in folder.glob("*") if any(fnmatch(path.name.lower(), name) for name in patterns))

"""The public datasets as they are distributed, and the way into the user's own."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from gil.cache_format.errors import InputError
from gil.cache_format.names import class_key, official_classes, some_of, unify_spellings
from gil.extract import official_lists
from gil.extract.listing import (
    SUBSETS,
    TABLE_SUFFIXES,
    Clip,
    Listing,
    find_videos,
    list_class_folders,
    list_csv,
    note_left_out,
)
from gil.extract.official_lists import Lists
from gil.extract.sources import Source
from gil.extract.tables import read_text


@dataclass(frozen=True)
class FileName:
    """What a clip's file name says."""

    key: str  # finds it in the official lists
    group: str = ""
    label: str = ""


def _parse_ucf101(stem: str) -> FileName:
    match = re.fullmatch(r"v_(([a-z]+)_g\d+)_c\d+", stem, re.IGNORECASE)
    return FileName(stem.lower(), match[1], match[2]) if match else FileName(stem.lower())


def _parse_hmdb51(stem: str) -> FileName:
    # <source video>_<class>_<body part>_<camera>_<people>_<view>_<quality>_<index>
    longest_first = "|".join(sorted(official_classes("hmdb51"), key=len, reverse=True))
    match = re.fullmatch(rf"(.+?)_(?:{longest_first})_[a-z]_[a-z]{{2}}_np\d+_[a-z]{{2}}_[a-z]{{3}}_\d+", stem)
    return FileName(official_lists.hmdb51_key(stem), match[1] if match else "")


def _parse_kinetics(stem: str) -> FileName:
    match = re.fullmatch(r"([\w-]{11})(_\d+_\d+)?", stem)  # the YouTube id, then start and end
    return FileName(match[1], match[1]) if match else FileName(stem)


@dataclass(frozen=True)
class Dataset:
    name: str
    source: str  # where to get it
    layout: str  # where its videos go, below the dataset's folder
    list_names: tuple[str, ...]  # lower-case patterns of the files and folders that hold the official lists
    read_lists: Callable[[list[Path]], Lists]
    parse_name: Callable[[str], FileName]


DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset(
            "ucf101",
            "https://www.crcv.ucf.edu/data/UCF101.php",
            "<Class>/v_*.avi",
            ("ucftraintestlist*", "ucf101traintestsplits*", "t*list01.txt"),
            official_lists.read_ucf101_lists,
            _parse_ucf101,
        ),
        Dataset(
            "hmdb51",
            "https://serre-lab.clps.brown.edu/resource/hmdb-a-large-human-motion-database/",
            "<class>/*.avi (unpack the archives inside the archive too)",
            ("testtrainmulti_7030_splits*", "test_train_splits*", "*_test_split1.txt"),
            official_lists.read_hmdb51_lists,
            _parse_hmdb51,
        ),
        *(
            Dataset(
                f"kinetics{size}",
                "https://github.com/cvdfoundation/kinetics-dataset",
                "<class>/*.mp4, or {train,val}/*.mp4 beside annotations/*.csv",
                ("annotations", "*.csv"),
                official_lists.read_kinetics_lists,
                _parse_kinetics,
            )
            for size in (400, 600)
        ),
    )
}


def list_dataset(name: str, videos: Path, lists: Path | None = None, label_map: Path | None = None) -> Listing:
    """The clips below `videos`, or in the table `videos`, in the order of their ids."""
    dataset = DATASETS.get(name)
    if lists and (not dataset or videos.is_file()):
        raise InputError(f"--lists is for folders of {', '.join(DATASETS)}. A CSV gives subsets in a column.")
    if videos.is_file():
        listing = _list_table(videos)
    elif not videos.is_dir() or not (ids := find_videos(videos)):
        problem = f"There are no videos in {videos}." if videos.is_dir() else f"There is no folder {videos}."
        if dataset:
            remedy = f"Get {name} from {dataset.source} and unpack it as {videos}/{dataset.layout}"
        else:
            problem += f" {name!r} is none of {', '.join(DATASETS)}, so it stands for your own clips."
            remedy = f"Put them at {videos}/<class>/<clip>.mp4"
        raise InputError(f"{problem} {remedy}, or give --videos the folder or CSV file that has them.")
    elif dataset:
        listing = _list_public(dataset, videos, ids, lists)
    else:
        listing = _list_own(videos, ids)
    labels = [clip.label for clip in listing.clips]
    if label_map:
        names = dict(enumerate(read_text(label_map).splitlines()))
        labels = [names.get(int(label), label) if label.isdecimal() else label for label in labels]
    labels = unify_spellings(labels, official_classes(name))
    clips = (
        replace(clip, label=label, group=clip.group or group_of(name, clip.id))
        for clip, label in zip(listing.clips, labels, strict=True)
    )
    return replace(listing, clips=sorted(clips, key=lambda clip: clip.id))


def group_of(name: str, clip: str) -> str:
    """The source video of a public dataset's clip, where its file name gives it."""
    return DATASETS[name].parse_name(PurePosixPath(clip).stem).group if name in DATASETS else ""


def _list_table(file: Path) -> Listing:
    if file.suffix.lower() in (*TABLE_SUFFIXES, ".txt") and (listing := list_csv(file)):
        return listing
    raise InputError(f"{file} is not a table of clips. Give a folder, or a CSV whose header has path and label.")


def _list_own(root: Path, ids: list[str]) -> Listing:
    """The one table of clips that lies in the folder; failing that, class folders."""
    files = sorted(file for file in root.glob("[!.]*") if file.suffix.lower() in TABLE_SUFFIXES)
    tables = {file.name: listing for file in files if (listing := list_csv(file))}
    if len(tables) > 1:
        raise InputError(
            f"{root} has several tables of clips: {some_of(tables)}. Join them, and give that file as --videos."
        )
    for name, listing in tables.items():
        listed = {Source.of(root.absolute(), clip.id).path for clip in listing.clips}
        unlisted = [clip for clip in ids if root.absolute() / clip not in listed]
        return replace(listing, notes=[f"Classes come from {root / name}.", *note_left_out(unlisted, "not in it")])
    return list_class_folders(root, ids)


def _list_public(dataset: Dataset, root: Path, ids: list[str], lists_at: Path | None) -> Listing:
    lists = _read_lists(dataset, root, lists_at)
    official = {class_key(name): name for name in official_classes(dataset.name)}
    clips, unknown, matched, unlisted = [], [], set(), 0
    for clip in ids:
        path = PurePosixPath(clip)
        name = dataset.parse_name(path.stem)
        entry = lists.get(name.key)
        folders = [*reversed(path.parts[:-1]), root.name]
        candidates = [name.label, *folders[:-1], entry.label if entry else "", root.name]
        label = next((official[key] for key in map(class_key, candidates) if key in official), None)
        if label is None:
            unknown.append(clip)
            continue
        if entry:
            matched.add(name.key)
        unlisted += not entry
        # UCF-101 and HMDB-51 come without subset folders: any that a copy has are not the official cut.
        by_folder = [SUBSETS[part] for part in folders if part in SUBSETS and dataset.name.startswith("kinetics")]
        clips.append(Clip(clip, label, name.group, (entry and entry.subset) or "".join(by_folder[:1])))
    if not clips:
        raise InputError(
            f"No video in {root} has a class of {dataset.name} ({some_of(ids, 3)}). Lay them out as "
            f"{dataset.layout}, give --lists, or use another --dataset name for clips of your own."
        )
    if lists:
        note = (
            f"Official lists: {len(lists) - len(matched)} rows have no file, {unlisted + len(unknown)} files have no"
            " row."
        )
    else:
        note = "No official lists were found (--lists gives them)."
    return Listing(root, clips, [note, *note_left_out(unknown, f"of no {dataset.name} class")])


def _read_lists(dataset: Dataset, root: Path, given: Path | None) -> Lists:
    if given and not given.exists():
        raise InputError(f"There is no file or folder {given}. --lists takes the lists of {dataset.source}.")
    # Without --lists: in the videos' folder, else beside it. Both Kinetics sets name their lists alike,
    # so those beside it count only for a subset folder such as `k400/train`.
    beside = not dataset.name.startswith("kinetics") or root.name in SUBSETS
    for folder in [given] if given else [root, root.absolute().parent][: 1 + beside]:
        places = [folder] if folder.is_file() else _matching(folder, dataset.list_names)
        inner = [path for place in places if place.is_dir() for path in _matching(place, dataset.list_names)]
        if lists := dataset.read_lists(places + inner):
            return lists
    if given:
        raise InputError(f"{given} holds no official lists of {dataset.name}. Get them from {dataset.source}.")
    return {}


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted(path for path in folder.glob("*") if any(fnmatch(path.name.lower(), name) for name in patterns))

"""Which of the files that lie among the videos are their lists."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gil.cache_format.errors import InputError
from gil.cache_format.names import some_of
from gil.extract.datasets.clip_lists import LIST_SUFFIXES, TABLE_SUFFIXES, ClipList, GuessesError, read_clip_list
from gil.extract.datasets.folder_contents import FolderContents
from gil.extract.datasets.list_paths import is_list_folder, named_subset
from gil.extract.datasets.listing import SUBSETS, subset_word

_LIST_NAME = re.compile(r"label|annot|ground.?truth", re.IGNORECASE)
# Lines of a path and a number need not be labels.
_OTHER_NAME = re.compile(r"pred|guess|result|output|score|submi|pseudo|duration|length|count|fps|size", re.IGNORECASE)
_LATER_SPLIT = re.compile(r"(split|list|fold)[_-]?0?[2-9](?!\d)", re.IGNORECASE)
_MOST_READ = 100  # texts, in search of lists


def is_metadata(file: Path | PurePosixPath) -> bool:
    """As in Hugging Face's videofolder."""
    return file.name.lower() in ("metadata.csv", "metadata.jsonl")


@dataclass(frozen=True)
class Choice:
    lists: list[ClipList]  # to join
    guesses: list[str]  # the files that hold a model's output
    lost: list[str]  # lists without a header, of whose videos none exists


def choose_lists(contents: FolderContents, has_class_folders: bool) -> Choice:
    root, paths = contents.root, _list_candidates(contents)
    guesses: set[str] = set()

    def read(chosen: Iterable[PurePosixPath], needs_header: bool = False) -> list[ClipList]:
        lists = []
        for path in chosen:
            try:
                lists.append(read_clip_list(root / path, needs_header))
            except GuessesError:
                guesses.add(str(path))
        return [each for each in lists if each]

    tables = read(filter(_is_top_table, paths), needs_header=True)
    if all(is_metadata(each.file) for each in tables):
        tables += read((path for path in paths if is_metadata(path) and not _is_top_table(path)), needs_header=True)
    if tables and has_class_folders and not any(row.label for each in tables for row in each.rows):
        raise InputError(
            f"{tables[0].file} has no labels, and lies among what may be class folders. Give that file as --videos "
            "if the clips have no classes; if not, move it out of the folder."
        )
    if tables:
        return Choice(_check(root, tables), sorted(guesses), [])

    near = [path for path in paths if _is_near_top(path) and not _OTHER_NAME.search(path.stem)]
    by_subset = [path for path in near if named_subset(root / path) and not _LATER_SPLIT.search(path.stem)]
    by_name = [path for path in near if _LIST_NAME.search(path.stem) and not named_subset(root / path)]
    lists = read(by_subset[:_MOST_READ])
    if not _usable(lists):
        lists += read(by_name[:_MOST_READ])
    # Any other text is taken for a list only where nothing else gives classes.
    if not _usable(lists) and not has_class_folders:
        for path in [path for path in near[:_MOST_READ] if path not in by_subset + by_name]:
            with suppress(InputError):
                lists += [each for each in read([path]) if all(row.label for row in each.rows)]
    lost = [each.file.relative_to(root).as_posix() for each in lists if not each.is_found]
    return Choice(_check(root, _usable(lists)), sorted(guesses), lost)


def find_possible_lists(contents: FolderContents) -> list[str]:
    """The files that may have been meant to give classes, whether or not they can be read."""
    names = contents.tables + [name for name in contents.texts if _is_named_as_list(PurePosixPath(name).name)]
    return list(map(str, _drop_sidecars(contents, names)))


def _list_candidates(contents: FolderContents) -> list[PurePosixPath]:
    names = [name for name in contents.tables + contents.texts if name.lower().endswith(LIST_SUFFIXES)]
    return _drop_sidecars(contents, names)


def _drop_sidecars(contents: FolderContents, names: list[str]) -> list[PurePosixPath]:
    """Those that belong to one video, as `a.txt` and `a.info.json` do to `a.mp4`."""
    stems = {clip.rpartition(".")[0] or clip for clip in contents.clips}.union(contents.clips) if names else set()
    paths = []
    for name in names:
        stem = name.rpartition(".")[0]
        is_sidecar = stem in stems or stem.rpartition(".")[0] in stems
        if not is_sidecar or ("/" not in name and name.lower().endswith(TABLE_SUFFIXES)):
            paths.append(PurePosixPath(name))
    return paths


def _is_named_as_list(name: str) -> bool:
    return bool(_LIST_NAME.search(name) or subset_word(name))


def _is_top_table(path: PurePosixPath) -> bool:
    return len(path.parts) == 1 and path.suffix.lower() in TABLE_SUFFIXES


def _is_near_top(path: PurePosixPath) -> bool:
    folders = path.parts[:-1]
    return len(folders) <= 2 and all(is_list_folder(name) or name.lower() in SUBSETS for name in folders)


def _usable(lists: list[ClipList]) -> list[ClipList]:
    """mmaction2 lists each clip as a video and as a folder of frames, of which either may be absent."""
    found = [each for each in lists if each.is_found]
    files = {each.file for each in found}
    twins = {file.with_name(file.name.replace("videos", "rawframes")) for file in files if "videos" in file.name}
    kept = [each for each in found if each.file not in twins]
    return kept if any(row.label for each in kept for row in each.rows) else []


def _check(root: Path, lists: list[ClipList]) -> list[ClipList]:
    for each in lists:
        if each.doubt:
            raise InputError(
                f"{each.file} has a column {each.doubt!r}, so its classes may be a model's guesses. If they are true, "
                "give that file as --videos; if not, move it out of the folder."
            )
    if lists and not any(each.is_found for each in lists):
        lists[0].require_found()
    subsets = [named_subset(each.file) for each in lists if not is_metadata(each.file)]
    if len(lists) > 1 and ("" in subsets or len(set(subsets)) < len(subsets)):
        names = some_of(str(each.file.relative_to(root)) for each in lists)
        raise InputError(
            f"{root} has several tables of clips: {names}. Keep one for each of train, val and test, or give one "
            "as --videos."
        )
    return lists

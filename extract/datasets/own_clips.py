"""The user's own layouts: class folders, and the lists that may lie among the videos."""

import os
import unicodedata
from dataclasses import replace
from pathlib import Path, PurePosixPath

from gil.cache_format.clip_ids import split_clip_id
from gil.cache_format.errors import InputError
from gil.cache_format.names import class_key, some_of
from gil.extract.datasets.clip_lists import LIST_SUFFIXES, ClipList, read_clip_list
from gil.extract.datasets.folder_contents import FolderContents
from gil.extract.datasets.label_maps import name_classes
from gil.extract.datasets.list_choice import Choice, choose_lists, find_possible_lists, is_metadata
from gil.extract.datasets.list_paths import folder_above, is_list_folder, named_subset
from gil.extract.datasets.listing import (
    SUBSETS,
    Clip,
    Listing,
    check_clip_count,
    count_left_out,
    folder_subset,
    is_container,
    subset_word,
)

_LIST_REMEDY = "give --videos a CSV file with the columns path and label"
_UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")


def list_file(file: Path, label_map: Path | None) -> Listing:
    """The clips of a list that is given by name."""
    found = read_clip_list(file, needs_labels=False) if file.suffix.lower() in LIST_SUFFIXES else None
    if found:
        found.require_found()
    # Bare paths into several folders are rather a test list, whose classes other lists give.
    if not found or not found.rows or (_is_bare(found) and len({_class_folder(row.path) for row in found.rows}) > 1):
        raise InputError(
            f"{file} is not a table of clips. Give a folder, a CSV whose header has path and perhaps label, or "
            "lines of a path and a label."
        )
    # The ids of a list in `annotations/` are those that its dataset's folder gives.
    is_apart = is_list_folder(file.absolute().parent.name) and os.path.relpath(found.base, file.parent).startswith("..")
    root = folder_above(file.parent) if is_apart else file.parent
    return _join(root, [found], label_map)


def list_folder(contents: FolderContents, label_map: Path | None) -> Listing:
    """By the lists that lie in the folder; failing those, by class folders."""
    root, bare = contents.root, [clip for clip in contents.clips if _is_set_aside(clip)]
    by_folder = _label_by_folder(sorted(set(contents.clips).difference(bare)))
    choice = choose_lists(contents, has_class_folders=_are_classes(by_folder))
    if choice.lists:
        listing = _join(root, choice.lists, label_map)
        used = {_place(root, split_clip_id(clip.id)[0]) for clip in listing.clips}
        unused = [clip for clip in contents.clips if _place(root, clip) not in used]
        names = some_of((_relative(each.file, root) for each in choice.lists), 3)
        listing.leave_out(unused, f"video(s) with no class in {names}")
    else:
        _check_class_folders(contents, by_folder, choice)
        listing, used = Listing(root, by_folder), set()
        name_classes(listing, label_map)
        loose = [clip for clip in contents.clips if "/" not in clip]
        if by_folder:
            listing.leave_out(loose, "video(s) in no class folder")
        else:
            bare, listing.silent = bare + loose, set(loose)
        listing.clips += [Clip(clip, "") for clip in bare]
    used |= {*choice.guesses, *choice.lost, *(_relative(file, root) for file in listing.files)}
    listing.left_out += count_left_out(choice.guesses, "table(s) of a model's guesses")
    listing.left_out += count_left_out(choice.lost, "list(s) of videos that are not there")
    listing.left_out += contents.count_others(used)
    return listing


def _is_bare(found: ClipList) -> bool:
    """Whether it has paths, and nothing else."""
    return not found.has_header and not any(row.label for row in found.rows)


def _is_set_aside(clip: str) -> bool:
    """Whether it lies in a folder `unlabelled`, where that of its class would be."""
    folder = next((name for name in clip.split("/")[:-1] if not is_container(name)), "")
    return folder.lower() in _UNLABELLED_FOLDERS


def _label_by_folder(ids: list[str]) -> list[Clip]:
    """`<class>/**/<clip>`, or `train/<class>/**/<clip>` beside `test/<class>/**/<clip>`; perhaps within `videos/`."""
    paths = {clip: clip.split("/") for clip in ids if "/" in clip}
    while len(tops := {parts[0] for parts in paths.values()}) == 1:
        (top,) = tops
        if not is_container(top) or folder_subset(top) or any(len(parts) == 2 for parts in paths.values()):
            break
        paths = {clip: parts[1:] for clip, parts in paths.items()}
    if all(len(parts) > 2 and folder_subset(parts[0]) for parts in paths.values()):
        return [Clip(clip, parts[1], subset=folder_subset(parts[0])) for clip, parts in paths.items()]
    return [Clip(clip, parts[0]) for clip, parts in paths.items()]


def _are_classes(clips: list[Clip]) -> bool:
    return not all(map(is_container, {clip.label for clip in clips}))


def _check_class_folders(contents: FolderContents, clips: list[Clip], choice: Choice) -> None:
    root, labels = contents.root, sorted({clip.label for clip in clips})
    as_classes = [clip for clip in clips if clip.label.lower() in ("train", "test") and not clip.subset]
    mixed = {clip.label for clip in as_classes if "/" in clip.id.partition(f"{clip.label}/")[2]}
    if mixed:
        raise InputError(
            f"{root} has both class folders and {some_of(sorted(mixed))}/<class> folders. Keep to one layout, or "
            f"{_LIST_REMEDY}."
        )
    splits = [label for label in labels if label.lower() in ("train", "val", "validation", "test")]
    if _are_classes(clips) and len(splits) < 2:
        return
    if clips:
        unread = contents.tables + [name for name in contents.texts if subset_word(PurePosixPath(name).name)]
    else:
        unread = find_possible_lists(contents)
    causes = {
        "A folder such as {} holds clips of any class.": (splits or labels)[:1],
        "No list of paths and labels was found in {}.": sorted(set(unread) - {*choice.guesses, *choice.lost}),
        "No video exists at the paths in {}.": choice.lost,
        "A model's guesses, as in {}, are not labels.": choice.guesses,
    }
    # With nothing to say otherwise, a lone folder `videos` is a class as any other.
    if unread or choice.lost or len(labels) > 1 or any(map(folder_subset, labels)):
        problems = " ".join(cause.format(some_of(names, 3)) for cause, names in causes.items() if names)
        if_none = "put them in a folder `unlabelled`" if clips else "move those files out of the folder"
        if clips and unread:
            if_none += ", and move those files out"
        raise InputError(
            f"The videos in {root} have no classes. {problems} Put them in one folder per class, or {_LIST_REMEDY}. "
            f"If they are meant to have none, {if_none}."
        )


def _join(root: Path, lists: list[ClipList], label_map: Path | None) -> Listing:
    """A clip with several labels is listed once for each."""
    # By place, which one clip has only one of, however it is spelled: its first row, and the list of that.
    firsts: dict[str, tuple[Clip, ClipList]] = {}
    clips: dict[tuple[str, str], Clip] = {}  # by place and class
    names, unlabelled, held_back = [], dict[str, Clip](), {}
    for each in lists:
        may_be_blank = each.has_header or (len(lists) == 1 and _is_bare(each))
        for row, clip in zip(each.rows, _make_clips(root, each, is_alone=len(lists) == 1), strict=True):
            place = _place(root, clip.id)
            if not clip.label:
                if may_be_blank:
                    unlabelled.setdefault(place, clip)
                else:
                    held_back[place] = clip
                continue
            known, its_list = firsts.setdefault(place, (clip, each))
            key = place, class_key(clip.label)
            is_relabelled = key not in clips and its_list is not each
            if is_relabelled or known.subset != clip.subset or (row.group and known.group != clip.group):
                raise InputError(
                    f"{each.file}, line {row.line}: {clip.id} is listed before with other values. Keep one of the rows."
                )
            if key not in clips:
                clips[key] = replace(known, label=clip.label)
                names.append(row.name)
    check_clip_count(len(firsts.keys() | unlabelled.keys()), root)

    files = [each.file for each in lists]
    note = f"{'Classes' if clips else 'Clips'} come from {some_of(map(str, files))}."
    listing = Listing(root, list(clips.values()), [note], files=files, is_from_lists=True)
    listing.left_out = [line for each in lists for line in each.left_out]
    hints = [("the column of names", names)]
    if not any(each.has_header for each in lists):
        hints.append(("the folders", [_class_folder(clip.id) for clip in listing.clips]))
    folders = {root, root / "annotations", root / "labels", *(file.parent for file in files)}
    folders |= {folder_above(folder) for folder in folders if folder.absolute().name.lower() in SUBSETS}
    name_classes(listing, label_map, folders, hints)
    if tested := [clip for place, clip in held_back.items() if place not in firsts and place not in unlabelled]:
        _add_held_back(listing, tested)
    listing.clips += [clip for place, clip in unlabelled.items() if place not in firsts]
    if not clips and not any(each.has_label_column for each in lists):
        listing.silent = {clip.id for clip in listing.clips}
    return listing


def _add_held_back(listing: Listing, clips: list[Clip]) -> None:
    """A test list may give only paths, as UCF-101's does. Their folders have the classes that the other lists give."""
    by_folder = {_class_folder(clip.id): clip.label for clip in listing.clips}
    are_classes = "" not in by_folder and all(by_folder[_class_folder(clip.id)] == clip.label for clip in listing.clips)
    left_out = []
    for clip in clips:
        if are_classes and (label := by_folder.get(_class_folder(clip.id))):
            listing.clips.append(replace(clip, label=label))
        else:
            left_out.append(clip.id)
    listing.left_out += count_left_out(left_out, "row(s) with no label")


def _make_clips(root: Path, of_list: ClipList, is_alone: bool) -> list[Clip]:
    file, base = of_list.file, _relative(of_list.base, root)
    prefix = "" if base == "." else base + "/"
    # A table on its own says all in its columns.
    subset = "" if is_alone and of_list.has_header and file.parent == root else SUBSETS.get(named_subset(file), "")
    by_top_folder, inside = is_metadata(file), root.resolve().as_posix() + "/"
    clips = []
    for row in of_list.rows:
        if row.path.startswith("/"):
            path = row.path if of_list.has_header else row.path.removeprefix(inside)
        elif prefix and ".." in prefix + row.path:
            path = _relative(of_list.base / row.path, root)
        else:
            path = prefix + row.path
        of_folder = folder_subset(path.partition("/")[0]) if by_top_folder else ""
        group = row.group or (path if row.stretch else "")
        clips.append(Clip(path + row.stretch, row.label, group, row.subset or subset or of_folder))
    return clips


def _place(root: Path, clip: str) -> str:
    """One key for all spellings of a path."""
    if clip.startswith("/") or ".." in clip:
        clip = _relative(root / clip, root)
    return unicodedata.normalize("NFC", clip)


def _relative(path: Path, root: Path) -> str:
    return os.path.relpath(path, root).replace(os.sep, "/")


def _class_folder(clip: str) -> str:
    folder = clip.rpartition("/")[0].rpartition("/")[2]
    return "" if is_container(folder) or folder == ".." else folder

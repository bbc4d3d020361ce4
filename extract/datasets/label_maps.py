"""Names for numbered classes, since a name is what the text tower reads."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from gil.cache_format.errors import InputError
from gil.cache_format.files import parse_json
from gil.cache_format.names import class_key, some_of
from gil.extract.csv_files import Sheet, find_sheet, read_json_sheet, read_text
from gil.extract.datasets.listing import Clip, Listing

Names = dict[int, str]

_NUMBER = re.compile(r"(\d{1,9})(?:\.0+)?", re.ASCII)
_MAP_FILE = re.compile(
    r"(.*[_-])?(label_?map.*|labels?|classes|class_?ind(ex|ices)?|(class|label)_?(names|list|ids|map|to_id).*"
    r"|categor(y|ies)|id2label|label2id)([_-].*)?\.(txt|csv|tsv|json|names)|readme\.md",
    re.IGNORECASE,
)
_NUMBER_HEADINGS = ("id", "index", "idx", "labelid", "classid", "number", "label", "class", "")
_OF_ONE_NAME = ("name", "classname", "labelname", "class", "label", "action", "category")
_NAME_HEADINGS = (*_OF_ONE_NAME, "names", "classes", "labels")
_NUMBER_FIRST = re.compile(r"(?P<number>\d{1,9})(\.0+)?[\s,;:|.]+(?P<name>\S.*)", re.ASCII)
_NUMBER_LAST = re.compile(r"(?P<name>.*?[^\s,;:|])[\s,;:|]+(?P<number>\d{1,9})(\.0+)?", re.ASCII)


def class_number(label: str) -> int | None:
    return int(match[1]) if (match := _NUMBER.fullmatch(label)) else None


def name_classes(
    listing: Listing, given: Path | None, folders: Iterable[Path] = (), hints: Sequence[tuple[str, list[str]]] = ()
) -> None:
    """In place. By the `given` label map; else by one that lies in the `folders`; else by a hint that fits.

    A hint is what it is called, and a possible name for each clip.
    """
    clips, labels = listing.clips, [clip.label for clip in listing.clips]
    numbers = {label: number for label in set(labels) if (number := class_number(label)) is not None}
    if len(numbers) < len(set(labels)) or not numbers:
        if given and not labels:
            raise InputError(f"--label-map names numbered classes, and {listing.root} has no classes. Leave it out.")
        if given:
            named = some_of(sorted(set(labels) - set(numbers)), 3)
            raise InputError(f"--label-map names numbered classes, and these have names: {named}. Leave it out.")
        return
    per_clip = [numbers[label] for label in labels]
    fitting = ((about, names) for about, hint in hints if (names := _pair_off(per_clip, hint)))
    about, hinted = next(fitting, ("", {}))

    maps = {given: _read_given(given, clips)} if given else _find_maps(folders, clips)
    faults = {file: _find_fault(names, set(per_clip), hinted) for file, names in maps.items()}
    sound = {file: maps[file] for file, fault in faults.items() if not fault}
    namings = {tuple(class_key(names[number]) for number in numbers.values()) for names in sound.values()}
    if len(namings) > 1:
        raise InputError(f"{some_of(map(str, sound))} name the classes differently. Choose one with --label-map.")
    if sound or (hinted and not given):
        source, names = next(iter(sound.items()), (about, hinted))
        listing.clips = [replace(clip, label=names[number]) for clip, number in zip(clips, per_clip, strict=True)]
        listing.notes.append(f"Class names come from {source}.")
        listing.files += sound
        return
    for file, fault in faults.items():
        raise InputError(f"{file} {fault}. Give --label-map a file with a number and its name on each line.")
    listing.notes.append("The classes are numbers, which say nothing to a text tower. --label-map FILE names them.")


def _pair_off(numbers: list[int], names: list[str]) -> Names:
    """Nothing, unless each number goes with one name of its own."""
    pairs = set(zip(numbers, names, strict=True))
    is_one_to_one = len(pairs) == len(set(numbers)) == len(set(names))
    return dict(pairs) if is_one_to_one and all(name and class_number(name) is None for _, name in pairs) else {}


def _find_fault(names: Names, used: set[int], hinted: Names) -> str:
    if missing := sorted(used - set(names)):
        return f"names the classes {min(names)} to {max(names)}, and not {some_of(map(str, missing))}"
    keys = {class_key(name) for name in names.values()}
    for number, name in sorted(hinted.items()):
        if class_key(name) in keys and class_key(name) != class_key(names[number]):
            return f"says that class {number} is {names[number]}, but its clips are of {name}"
    if len({class_key(names[number]) for number in used}) < len(used):
        return "gives several numbers one name"
    return ""


def _read_given(file: Path, clips: list[Clip]) -> Names:
    if not file.is_file():
        raise InputError(f"There is no file {file}. --label-map takes a file of class names.")
    if names := _read_map(file, clips):
        return names
    raise InputError(f"{file} is not a label map. Write a name on each line, or a number and its name.")


def _find_maps(folders: Iterable[Path], clips: list[Clip]) -> dict[Path, Names]:
    files = sorted({file for folder in folders for file in folder.glob("[!.]*") if _MAP_FILE.fullmatch(file.name)})
    return {file: names for file in files if file.is_file() and (names := _read_map(file, clips))}


def _read_map(file: Path, clips: list[Clip]) -> Names:
    """Nothing if it is no label map."""
    if file.suffix.lower() == ".md":
        return _read_dataset_card(file)
    text = read_text(file)
    if file.suffix.lower() != ".json":
        names = _read_lines(file, text)
    elif text.lstrip().startswith("[") and (sheet := read_json_sheet(text, str(file))):
        names = _read_records(sheet, clips)
    else:
        names = _read_json(parse_json(text, str(file)))
    # A list of clips may be called labels.txt too.
    paths = {PurePosixPath(clip.id).name for clip in clips}
    if any(PurePosixPath(re.split(r"[,;\t]", name)[0]).name in paths for name in names.values()):
        return {}
    # PySlowFast's map of Kinetics has quotes within its names.
    return {number: name.strip().strip('"') for number, name in names.items()}


def _read_lines(file: Path, text: str) -> Names:
    lines = [line.strip().rstrip(",;") for line in text.rstrip().split("\n")]
    filled = [line for line in lines if line and not line.startswith("# ")]
    if not filled:
        return {}
    sheet = find_sheet(text, str(file), (_NUMBER_HEADINGS, _NAME_HEADINGS))
    if sheet and len(sheet.headings) > 1:
        if names := _read_records(sheet, []):
            return names
        if any(all(class_number(cell) is None for cell in row) for row in sheet.rows):
            raise InputError(f"{file} has a row with no class number. Give each row a number and a name.")
        return {}  # a table of something else
    headings = [class_key(cell.strip('":')) for cell in re.split(r"[,;\t|]", filled[0])]
    if set(headings) <= {*_NUMBER_HEADINGS, *_NAME_HEADINGS} - {"action"}:
        del filled[0]
    for form in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [form.fullmatch(re.sub(r'"(\d+)"', r"\1", line)) for line in filled]
        pairs = [(int(match["number"]), match["name"]) for match in matches if match]
        # "level 1" and "level 2" are two names.
        if len({name for _, name in pairs}) == len(pairs) > max(1, len(filled) / 2):
            if len(pairs) < len(filled):
                stray = filled[matches.index(None)]
                raise InputError(f"{file}: {stray!r} is not a number and a name, as others are. Mend that line.")
            if len(dict(pairs)) < len(pairs):
                raise InputError(f"{file} gives one number several names. Keep one line for each.")
            return dict(pairs)
    if "" in lines:
        raise InputError(f"{file}, line {lines.index('') + 1} is empty, so later numbers are unclear. Remove it.")
    return dict(enumerate(filled))


def _read_records(sheet: Sheet, clips: list[Clip]) -> Names:
    if (template := sheet.find(["template"])) is not None:
        # In Something-Something's annotations, an id is a video's.
        by_video = dict(zip(sheet.column(sheet.find(["id"])), sheet.column(template), strict=True))
        pairs = [(class_number(clip.label), by_video.get(PurePosixPath(clip.id).stem)) for clip in clips]
        known = [(number, re.sub(r"[\[\]]", "", name)) for number, name in pairs if name and number is not None]
        return _pair_off([number for number, _ in known], [name for _, name in known])
    for heading in _NUMBER_HEADINGS:
        place = sheet.find([heading])
        numbers = [number for cell in sheet.column(place) if (number := class_number(cell)) is not None]
        if len(numbers) == len(sheet.rows):
            other = sheet.find([name for name in _NAME_HEADINGS if name != heading])
            return _pair_off(numbers, sheet.column(other))
    return {}


def _read_json(content: Any) -> Names:
    """A list of names, or a mapping either way round, perhaps within a model's config.json."""
    if isinstance(content, dict):
        content = next((content[key] for key in ("id2label", "names", "classes", "labels") if key in content), content)
    if isinstance(content, list):
        content = dict(enumerate(content))
    if not isinstance(content, dict):
        return {}
    for pairs in (list(content.items()), [(value, key) for key, value in content.items()]):
        numbered = [(class_number(str(key)), name) for key, name in pairs]
        names = {number: name for number, name in numbered if number is not None and isinstance(name, str)}
        if len(names) == len(pairs):
            return names
    return {}


def _read_dataset_card(file: Path) -> Names:
    """Hugging Face keeps the names in the YAML that heads a README.md."""
    from huggingface_hub import metadata_load

    # A README that is no such card fails in any of YAML's ways.
    with suppress(Exception):
        card: Any = metadata_load(file)
        for info in card["dataset_info"] if isinstance(card["dataset_info"], list) else [card["dataset_info"]]:
            for feature in info["features"]:
                if class_key(feature["name"]) in _NAME_HEADINGS and isinstance(feature.get("dtype"), dict):
                    return _read_json(feature["dtype"]["class_label"])
    return {}

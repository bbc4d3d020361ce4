"""How the names of classes and datasets are spelled and compared."""

import csv
import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from gil.cache_format.errors import InputError

# Only what differs between spellings of one name: "C++" and "C#" stay apart.
_SEPARATORS = re.compile(r"[\s_\-()'\u2019]+")
# These carry meaning: "level 1-2" is not "level 12", "turn -90" not "turn 90", and "grade A-" not "grade A".
_BETWEEN_DIGITS = re.compile(rf"(?<=\d){_SEPARATORS.pattern}(?=\d)")
MINUS = re.compile(r"(?<![^\s_(])(?<!\d[\s_])-(?=\d)|(?<=(?<![^\W_])[^\W_])-$")


def class_key(name: str) -> str:
    """One key for `ApplyEyeMakeup`, `apply_eye_makeup` and `Apply Eye Makeup`."""
    key = unicodedata.normalize("NFKC", name).casefold().strip()
    # An en dash and a minus sign are no separators, so a key is its own key.
    return _SEPARATORS.sub("", _BETWEEN_DIGITS.sub("\u2013", MINUS.sub("\u2212", key)))


def spoken_name(name: str) -> str:
    """`ApplyEyeMakeup` and `apply_eye_makeup` become `apply eye makeup`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_-]", " ", MINUS.sub("\u2212", name))
    return " ".join(words.lower().split()).replace("\u2212", "-")


@cache
def official_classes(dataset: str) -> tuple[str, ...]:
    """The classes of a public dataset as its authors spell them; none for any other name."""
    lists = {file.stem: file for file in (Path(__file__).parent / "classes").iterdir()}
    return tuple(lists[dataset].read_text(encoding="utf-8").splitlines()) if dataset in lists else ()


def respell(names: Iterable[str], dataset: str) -> list[str]:
    """Names from another list as a public dataset spells them; those that it lacks stay as they are."""
    official = {class_key(name): name for name in official_classes(dataset)}
    # Names under which one class appears in Kinetics-400, Kinetics-600 and the files of ER, Stories and TruZe.
    lines = Path(__file__).with_name("synonyms.csv").read_text(encoding="utf-8").splitlines()
    pairs = [tuple(map(class_key, pair)) for pair in csv.reader(lines)]
    synonyms = {other: official[key] for pair in pairs for key, other in (pair, pair[::-1]) if key in official}
    spelling = synonyms | official
    return [spelling.get(class_key(name), name.strip()) for name in names]


def dataset_name(name: str) -> str:
    """`UCF-101` is `ucf101`. Other names are the user's own, and stay as they are."""
    return class_key(name) if official_classes(class_key(name)) else name


def unify_spellings(labels: Iterable[str], preferred: Iterable[str] = ()) -> list[str]:
    """Give each class one spelling: the preferred one, or else the first in sort order."""
    labels = list(labels)
    keys = {label: class_key(label) for label in sorted(set(labels), reverse=True)}
    spelling = {key: label for label, key in keys.items()} | {class_key(name): name for name in preferred}
    return [spelling[keys[label]] for label in labels]


def check_store_name(kind: str, name: str) -> str:
    """Refuse a dataset or backbone name that would be hidden or lead out of the cache."""
    if not re.fullmatch(r"\w[\w.\- ]{0,99}", name):
        raise InputError(f"{name!r} cannot be a {kind} name. Use up to 100 letters, digits, spaces, '.', '-' and '_'.")
    return name


def backbone_folder(name: str) -> str:
    """`timm:resnet50` is kept under `timm-resnet50`, and goes by either name in a cache."""
    return re.sub(r"[:/]", "-", name)


def as_cell(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def some_of(names: Iterable[str], most: int = 5) -> str:
    """A short list for a message."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")

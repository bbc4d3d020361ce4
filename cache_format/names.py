"""How class names are compared, and which names may become folder names."""

import re
import unicodedata
from collections.abc import Iterable

from gil.cache_format.errors import InputError

# Only what differs between spellings of one name: "C++" and "C#" stay apart.
_SEPARATORS = re.compile(r"[\s_\-()'\u2019]+")


def class_key(name: str) -> str:
    """One key for `ApplyEyeMakeup`, `apply_eye_makeup` and `Apply Eye Makeup`."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())


def unify_spellings(labels: Iterable[str], preferred: Iterable[str] = ()) -> list[str]:
    """Give each class one spelling: the preferred one, or else the first in sort order."""
    labels = list(labels)
    keys = {label: class_key(label) for label in sorted(set(labels), reverse=True)}
    spelling = {key: label for label, key in keys.items()} | {class_key(name): name for name in preferred}
    return [spelling[keys[label]] for label in labels]


def check_store_name(kind: str, name: str) -> str:
    """Refuse a dataset or backbone name that would be hidden or lead out of the cache."""
    if not re.fullmatch(r"\w[\w.\- ]{0,99}", name):
        raise InputError(
            f"{name!r} cannot be a {kind} name. Use up to 100 letters, digits, spaces, '.', '-' and '_'."
        )
    return name


def some_of(names: Iterable[str], most: int = 5) -> str:
    """A short list for a message."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")

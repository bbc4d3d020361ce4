"""Class names from which a text tower learns nothing, such as `step_3`, or which are not English."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from gil.cache_format.names import some_of, spoken_name
from gil.cache_format.negation import list_negatives

_PLACEHOLDER = re.compile(
    r"(action|activity|case|cat|category|class|cls|event|folder|gesture|group|id|kind|label|lbl|phase|set|stage|state"
    r"|step|task|test|type|one|two|three|four|five|first|second|third|[a-z]{1,2})s?"
)
_STEM = 5  # letters in which a word must agree with a known one, so that its other forms count


def list_unreadable(classes: Sequence[str]) -> list[str]:
    """Of names that are to be read as they are: a sentence on each kind of fault that some have."""
    empty, foreign, negatives = [], [], list_negatives([*classes, "an action"])
    for name in (name for place, name in enumerate(classes) if place not in negatives):
        words = [word for word in re.findall(r"[^\W\d]+", spoken_name(name)) if not _PLACEHOLDER.fullmatch(word)]
        if not words:
            empty.append(name)
        elif not any(word[:_STEM] in _read_stems() or word.removesuffix("s") in _read_stems() for word in words):
            foreign.append(name)
    findings = {
        "A text tower cannot read a name that says what is not there": [classes[place] for place in negatives],
        "These names say nothing of an action": empty,
        "These names have no English word that GIL knows": foreign,
    }
    return [f"{finding}: {some_of(names)}." for finding, names in findings.items() if names]


@cache
def _read_stems() -> frozenset[str]:
    """Of the words in the shipped descriptions, which cover most ways to name an action."""
    shipped = (files("gil.extract.texts") / "descriptions").iterdir()
    text = " ".join(file.read_text(encoding="utf-8") for file in shipped).lower()
    return frozenset(word[:_STEM] for word in set(re.findall(r"[a-z]+", text)))

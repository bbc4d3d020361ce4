"""Class names that stand for everything else, such as `noFight`, `not falling`, `normal` and `other`."""

import re
from collections.abc import Sequence

from gil.cache_format.names import class_key, spoken_name

NONE_OF_THESE = "none of these"  # the label of what shows none of the classes
_CATCH_ALL = re.compile(
    r"((an?|the|all|any) )?(normal|other|background|negative|neg|neutral|misc|miscellaneous|unknown|irrelevant|adl)s?"
    r"( (action|activity|activitie|behaviou?r|class|classe|clip|event|example|footage|sample|scene|video)s?)?"
    r"|none( of (these|them|the above))?|neither|nothing( (else|happens|happening))?|(any|every|some)thing else|no"
)
_NEGATED = re.compile(r"((an?|the) )?((person|someone|people) )?((is|are) )?(no|not|non|nobody|without) [^\W\d_]")
_PREFIXES = ("no", "not", "non")
_STEM = 4  # letters that `nofight` must share with `fighting`


def list_negatives(classes: Sequence[str]) -> list[int]:
    """The places of those that a text tower would misread. None of them, if no other class would be left."""
    stems = {class_key(name)[:_STEM] for name in classes}
    found = [place for place, name in enumerate(classes) if _is_catch_all(name) or _is_negation(name, stems)]
    return found if len(found) < len(classes) else []


def find_negative_class(classes: Sequence[str]) -> int | None:
    """The one that takes the role of "none of these". Of `no helmet` and `no vest`, neither does."""
    found = list_negatives(classes)
    found = [place for place in found if _is_catch_all(classes[place])][:1] or found
    return found[0] if len(found) == 1 else None


def _is_catch_all(name: str) -> bool:
    return bool(_CATCH_ALL.fullmatch(_read_words(name)))


def _is_negation(name: str, stems: set[str]) -> bool:
    """Without a gap after the `no`, the rest must begin as a class does: `nodding` is an action."""
    key = class_key(_read_words(name))
    rests = {key.removeprefix(prefix)[:_STEM] for prefix in _PREFIXES if key.startswith(prefix)}
    is_joined = any(len(rest) >= _STEM - 1 and stem.startswith(rest) for rest in rests for stem in stems)
    return is_joined or bool(_NEGATED.match(_read_words(name)))


def _read_words(name: str) -> str:
    """Less a number in front, as in `0_normal`."""
    return re.sub(r"^\d+\.? ?(?=\D)", "", spoken_name(name))

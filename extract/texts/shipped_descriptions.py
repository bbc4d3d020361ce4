"""The model-written descriptions that ship with GIL, and which of them a class gets."""

import json
import re
from collections import Counter
from functools import cache
from importlib.resources import files

from gil.cache_format.names import class_key, official_classes

# The first file that has a name wins. The everyday sentences assume no dataset's footage, and Kinetics has the fewest.
_PRECEDENCE = ("everyday", "ucf101", "hmdb51", "kinetics")
# Public classes whose sentences take one sense of a word that has several: UCF's `Swing` is a playground's.
_AMBIGUOUS = ("dive", "diving", "dribble", "smoke", "swing", "sword", "turn", "vault")
_WORD_GAP = re.compile(r"[\s_-]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_ARTICLES = ("a", "an", "the")
_SUBJECTS = ("person", "people", "someone")

_Sentences = tuple[str, ...]


def find_descriptions(dataset: str, classes: list[str]) -> dict[str, list[str]]:
    """For those classes that have any. A public dataset has its own file, and any other is matched by name."""
    if official_classes(dataset):
        own = {class_key(name): sentences for name, sentences in load_descriptions(dataset).items()}
        return {name: own[class_key(name)] for name in classes if class_key(name) in own}
    matched = _match(classes)
    twins = list_twins(classes)
    return {name: list(sentences) for name, sentences in matched.items() if name not in twins}


def list_twins(classes: list[str]) -> list[str]:
    """Classes that match one entry, as `walk` and `walking` do. It would hide their difference, so none gets it."""
    matched = _match(classes)
    counts = Counter({class_key(name): sentences for name, sentences in matched.items()}.values())
    return [name for name, sentences in matched.items() if counts[sentences] > 1]


def load_descriptions(dataset: str) -> dict[str, list[str]]:
    """Of a public dataset."""
    return _read("kinetics" if dataset.startswith("kinetics") else dataset)  # the two Kinetics share most classes


def _match(classes: list[str]) -> dict[str, _Sentences]:
    index = _build_index()
    found = {name: index.get(class_key(name)) or index.get(_loose_key(name)) for name in classes}
    return {name: sentences for name, sentences in found.items() if sentences}


@cache
def _build_index() -> dict[str, _Sentences]:
    index: dict[str, _Sentences] = {}
    synonyms = _read("synonyms")
    for file in _PRECEDENCE:
        for name, sentences in _read(file).items():
            for key in (class_key(name), _loose_key(name), *map(class_key, synonyms.get(name, ()))):
                index.setdefault(key, tuple(sentences))
    return {key: sentences for key, sentences in index.items() if key not in _AMBIGUOUS}


def _loose_key(name: str) -> str:
    """One key for `a person opening the door` and `opening_door`. The last word stays: `walk A` is not `walk`."""
    *words, last = _WORD_GAP.split(name.strip())
    words = [word for word in words if word.casefold() not in _ARTICLES]
    if words and words[0].casefold() in _SUBJECTS:
        words = words[1:]
    return class_key(" ".join([*words, last]))


def _read(file: str) -> dict[str, list[str]]:
    return json.loads((files("gil.extract.texts") / "descriptions" / f"{file}.json").read_bytes())

"""The texts that stand for a class, and their vectors."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np

from gil.cache_format import schema
from gil.cache_format.schema import TextVectors, Vectors
from gil.extract.datasets import DATASETS

TEMPLATES = (
    "a video of {}.",
    "a video of a person {}.",
    "a photo of a person doing {}.",
    "a person is performing {}.",
)


@dataclass(frozen=True)
class ClassTexts:
    """One semantic source, before encoding."""

    sentences: list[list[str]]  # for each class
    summary: str

    @property
    def about(self) -> dict[str, Any]:
        """Stored beside the vectors. They are stale when it differs."""
        return {
            "about": self.summary,
            "texts_sha256": hashlib.sha256(json.dumps(self.sentences).encode()).hexdigest(),
        }

    def encode(self, encode_texts: Callable[[list[str]], Any]) -> TextVectors:
        """A class's vector is the mean of its sentences' unit vectors, made a unit vector again."""
        units: Vectors = np.asarray(encode_texts([text for texts in self.sentences for text in texts]))
        starts = np.cumsum([0, *map(len, self.sentences[:-1])])
        sums = np.add.reduceat(units, starts)
        return TextVectors(sums / np.linalg.norm(sums, axis=1, keepdims=True), self.about)


def spoken_name(name: str) -> str:
    """`ApplyEyeMakeup` and `apply_eye_makeup` become `apply eye makeup`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_-]", " ", name)
    return " ".join(words.lower().split())


def list_class_texts(dataset: str, classes: list[str]) -> dict[str, ClassTexts]:
    """By source. A class's descriptions are prompt templates, and the sentences that ship for it, if any."""
    shipped = load_descriptions(dataset)
    described = [
        [*(template.format(spoken_name(name)) for template in TEMPLATES), *shipped.get(name, [])]
        for name in classes
    ]
    kind = (
        "prompt templates and model-written descriptions"
        if shipped.keys() & set(classes)
        else "prompt templates"
    )
    return {
        schema.NAMES: ClassTexts([[spoken_name(name)] for name in classes], "class names"),
        schema.DESCRIPTIONS: ClassTexts(described, kind),
    }


def load_descriptions(dataset: str) -> dict[str, list[str]]:
    if dataset not in DATASETS:
        return {}
    name = "kinetics" if dataset.startswith("kinetics") else dataset  # the two Kinetics share most classes
    return json.loads((files("gil.extract") / "descriptions" / f"{name}.json").read_bytes())

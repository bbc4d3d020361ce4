"""The texts that stand for a class, and their vectors."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gil.cache_format.names import class_key, spoken_name
from gil.cache_format.schema import DESCRIPTIONS, NAMES, TextVectors, Vectors, split_sentences
from gil.extract.texts.shipped_descriptions import find_descriptions

TEMPLATES = ("{}", "a video of {}.", "a video of a person doing {}.", "a photo of a person {}.")


class TextEncoder(Protocol):
    def fits(self, text: str) -> bool:
        """Whether the text is within the encoder's token limit."""

    def encode_texts(self, texts: list[str]) -> Any:
        """[texts, width] unit vectors, as an array or a CPU tensor."""


@dataclass(frozen=True)
class ClassTexts:
    """One semantic source, before encoding."""

    texts: list[list[str]]  # for each class
    summary: str

    @property
    def about(self) -> dict[str, Any]:
        """Stored beside the backbone's vectors of these texts, which are stale when it differs."""
        digest = hashlib.sha256(json.dumps(self.texts).encode()).hexdigest()
        return {"about": self.summary, "aligned": True, "texts_sha256": digest}

    def about_through(self, other_encoder: str) -> dict[str, Any]:
        return self.about | {"about": f"{self.summary}, through {other_encoder}", "aligned": False}

    @property
    def has_several(self) -> bool:
        """Whether some class has more than one text."""
        return any(len(texts) > 1 for texts in self.texts)

    def encode(self, encoder: TextEncoder) -> Vectors:
        """A class is the mean of its texts."""
        return _unit_means(self._encode_each(encoder), self.texts)

    def encode_with_sentences(self, encoder: TextEncoder) -> TextVectors:
        """For the backbone's own tower."""
        units = self._encode_each(encoder)
        vectors, counts = _unit_means(units, self.texts), list(map(len, self.texts))
        sentences = split_sentences(units.astype(np.float16), counts, vectors) if self.has_several else None
        return TextVectors(vectors, self.about, sentences)

    def _encode_each(self, encoder: TextEncoder) -> Vectors:
        """A text too long for the encoder is the mean of its pieces."""
        pieces = [_split_to_fit(text, encoder) for texts in self.texts for text in texts]
        units = np.asarray(encoder.encode_texts([piece for of_text in pieces for piece in of_text]))
        return _unit_means(units, pieces)


def describe_classes(classes: list[str], descriptions: Mapping[str, list[str]], kind: str) -> ClassTexts:
    """Prompt templates for every class, and the descriptions of those that have any."""
    by_key = {class_key(name): texts for name, texts in descriptions.items()}
    own = [by_key.get(class_key(name), []) for name in classes]
    prompts = [[template.format(spoken_name(name)) for template in TEMPLATES] for name in classes]
    texts = [of_name + written for of_name, written in zip(prompts, own, strict=True)]
    described = f"; {kind} for {sum(map(bool, own))} of {len(classes)} classes" if any(own) else ""
    return ClassTexts(texts, f"prompt templates{described}")


def list_class_texts(dataset: str, classes: list[str]) -> dict[str, ClassTexts]:
    """The two sources that extraction makes."""
    return {
        NAMES: ClassTexts([[spoken_name(name)] for name in classes], "class names"),
        DESCRIPTIONS: describe_classes(classes, find_descriptions(dataset, classes), "model-written descriptions"),
    }


def _split_to_fit(text: str, encoder: TextEncoder) -> list[str]:
    """Halve a long text until the pieces fit: between sentences if it has several, else words, else letters."""
    if encoder.fits(text):
        return [text]
    gaps = list(re.finditer(r"[.!?]\s+|\n\s*", text.rstrip())) or list(re.finditer(r"\s+", text.rstrip()))
    cut = min((gap.end() for gap in gaps), key=lambda place: abs(place - len(text) / 2), default=len(text) // 2)
    halves = text[:cut].strip(), text[cut:].strip()
    return [piece for half in halves if half for piece in _split_to_fit(half, encoder)]


def _unit_means(units: Vectors, groups: list[list[str]]) -> Vectors:
    sums = np.add.reduceat(units, np.cumsum([0, *map(len, groups[:-1])]))
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)

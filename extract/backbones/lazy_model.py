"""A backbone as a user asks for it. Its weights are found, and its towers loaded, only when they are needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from gil.cache_format.errors import InputError, WeightsError
from gil.cache_format.names import backbone_folder
from gil.cache_format.reader import Store
from gil.cache_format.schema import FEATURES, TextVectors, Vectors
from gil.extract.backbones.backbone import Backbone, Pretrained
from gil.extract.backbones.load_failures import explaining_failure
from gil.extract.backbones.registry import STAND_IN_TEXT_TOWER, get_backbone, is_own_encoder
from gil.extract.backbones.weights import Weights
from gil.extract.memo import remembered
from gil.extract.texts.class_texts import ClassTexts, TextEncoder
from gil.extract.texts.pretraining_texts import encode_pretraining_texts, find_shipped


@dataclass
class LazyModel:
    name: str
    place: Path | None = None  # of a local copy of the weights
    views: int = 1
    patch_tokens: bool = False

    @cached_property
    def backbone(self) -> Backbone:
        backbone = get_backbone(self.name, self.place)
        return replace(backbone, preprocessing=replace(backbone.preprocessing, views=self.views))

    @cached_property
    def weights(self) -> Weights:
        return self.backbone.find_weights(self.place)

    @property
    def record(self) -> dict[str, Any]:
        return self.backbone.describe(self.weights.sha256)

    @cached_property
    def pretrained(self) -> Pretrained:
        with explaining_failure(self.backbone, self.weights):
            return replace(self.backbone, keeps_patch_tokens=self.patch_tokens).load(self.weights)

    @property
    def width(self) -> int:
        """Of its vectors. Beyond the registry, only the loaded model can tell."""
        return self.backbone.width or self.pretrained.shapes[FEATURES][0]

    @cached_property
    def text_tower(self) -> TextEncoder:
        if not self.backbone.has_text_tower:
            return LazyModel(STAND_IN_TEXT_TOWER).text_tower
        assert self.pretrained.create_text_tower, f"The record of {self.name} must say that it has no text tower."
        with explaining_failure(self.backbone, self.weights):
            return self.pretrained.create_text_tower()

    def forget_text_tower(self) -> None:
        """Frees its memory."""
        vars(self).pop("text_tower", None)

    def describe_texts(self, texts: ClassTexts) -> dict[str, Any]:
        if self.backbone.has_text_tower:
            return texts.about
        return texts.about_through(f"{STAND_IN_TEXT_TOWER}'s text tower")

    def encode_texts(self, texts: ClassTexts) -> TextVectors:
        if self.backbone.has_text_tower:
            return texts.encode_with_sentences(self.text_tower)
        return TextVectors(texts.encode(self.text_tower), self.describe_texts(texts))

    def has_encoded(self, texts: ClassTexts, stored: TextVectors) -> bool:
        """Whether `encode_texts` would give nothing new."""
        if self.backbone.has_text_tower and texts.has_several and not stored.has_all_sentences:
            return False
        return stored.about == self.describe_texts(texts)

    def find_pretraining_texts(self, may_encode: bool) -> Vectors | None:
        """Those that ship for its weights. Others take from half a minute to many, once on each machine."""
        if not self.backbone.has_text_tower:
            return None
        if (shipped := find_shipped(self.weights.sha256)) is not None or not may_encode:
            return shipped
        key = ["pretraining texts", self.record]
        return np.array(remembered(key, lambda: encode_pretraining_texts(self.text_tower).tolist()), np.float16)

    def require_weights_of(self, store: Store) -> None:
        """Texts through other weights would not lie among the store's vectors."""
        made_with = store.provenance.encoder.get("weights_sha256")
        if made_with and self.backbone.has_text_tower and made_with != self.weights.sha256:
            raise WeightsError(
                f"{store.path} was made with other weights than {self.weights.file}. Give those as --weights."
            )


def create_models(names: Sequence[str], places: Sequence[Path] = (), views: int = 1) -> list[LazyModel]:
    """One for each backbone that is named, alone or as in `a+b`. `places` are for the first ones."""
    names = list(dict.fromkeys(part.strip() for name in names for part in name.split("+")))
    if len(places) > len(names):
        raise InputError("There are more --weights than backbones. Give one for each, in the same order.")
    return [LazyModel(name, place, views) for name, place in zip_longest(names, places)]


def name_backbone(folder: str, record: dict[str, Any], asked: str | None) -> str:
    """The name by which to load the backbone of a store or a model. Code that they name runs only if the user does."""
    named = [each for each in (asked or "").split("+") if backbone_folder(each) == folder]
    name: str = record.get("backbone") or (named[0] if named else folder)
    if any(map(is_own_encoder, name.split("+"))) and name not in named:
        raise InputError(f"These vectors were made by your own encoder. Give --backbone {name} to load it.")
    return name

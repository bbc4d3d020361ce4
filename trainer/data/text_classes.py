"""Pre-training classes that are made up from texts, for those who hold few of Kinetics' videos or none."""

from dataclasses import dataclass
from itertools import compress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format import schema
from gil.cache_format.names import class_key, respell
from gil.cache_format.pretraining_texts import TEXT_CLASSES
from gil.trainer.data.dataset import Dataset, Examples, MadeUp
from gil.trainer.data.overlap import overlapping_text_classes
from gil.trainer.data.pretraining import Pretraining

TEXTS = "texts"  # as `--pretrain` spells them
_PAIRS = 4  # of made-up clips in a class
_TEXT_WEIGHT = 0.7
_USUAL_OFFSET = 0.45  # of a clip from its class's mean, for when there is no clip to borrow from
_OVERLAPS = WeakKeyDictionary[Dataset, NDArray[np.bool_]]()  # the tables ask for them hundreds of times


@dataclass(frozen=True, eq=False)
class TextClasses:
    classes: list[str]
    semantics: Tensor  # [classes, width], unit length
    dropped: list[str]  # for overlapping the target's classes

    @classmethod
    def for_target(cls, target: Dataset, source: str, taught: list[str]) -> "TextClasses | None":
        """None if the store has no such texts. The `taught` classes are left out, as they have real clips."""
        if (vectors := target.pretraining_texts) is None:
            return None
        if target not in _OVERLAPS:
            _OVERLAPS[target] = overlapping_text_classes(vectors, target)
        is_dropped = _OVERLAPS[target]
        real = set(map(class_key, (*respell(taught, "kinetics400"), *respell(taught, "kinetics600"))))
        is_kept = ~is_dropped & np.array([class_key(name) not in real for name in TEXT_CLASSES])
        # Descriptions stand in for every other source that lies among the videos.
        column = schema.BUILT_IN_SOURCES.index(source if source == schema.NAMES else schema.DESCRIPTIONS)
        semantics = normalize(vectors[is_kept, column], dim=1)
        return cls(list(compress(TEXT_CLASSES, is_kept)), semantics, list(compress(TEXT_CLASSES, is_dropped)))

    def make_examples(self, lenders: Examples | None, real: Examples | None) -> Examples:
        """The `real` pre-training classes, then these. The `lenders`' clips show where videos lie and how they vary."""
        (count, width), device = self.semantics.shape, self.semantics.device
        if lenders:
            means = lenders.class_means()
            origin, text_centre = means.mean(0), _TEXT_WEIGHT * self.semantics.mean(0)
            rows = torch.randint(len(lenders.labels), (count, _PAIRS), device=device)
            offsets = lenders.features[rows] - means[lenders.labels[rows]]  # [classes, pairs, width]
        else:
            origin = text_centre = self.semantics.new_zeros(width)
            offsets = torch.randn(count, _PAIRS, width, device=device) * _USUAL_OFFSET / width**0.5
        centres = origin + _TEXT_WEIGHT * self.semantics - text_centre
        # Each offset goes both ways, so that a class's mean is its centre, however few its clips.
        features = (centres[:, None] + torch.cat([offsets, -offsets], dim=1)).flatten(0, 1)
        labels, semantics = torch.arange(count, device=device).repeat_interleave(2 * _PAIRS), self.semantics
        if real:
            features, semantics = torch.cat([real.features, features]), torch.cat([real.semantics, semantics])
            labels = torch.cat([real.labels, len(real.semantics) + labels])
        made_up = MadeUp(count, origin, text_centre)
        return Examples(features, labels, np.arange(len(labels)), semantics, made_up=made_up)

    def describe(self) -> dict[str, Any]:
        return {"classes": len(self.classes), "names": self.classes, "dropped_classes": self.dropped}


def describe_pretraining(real: Pretraining | None, texts: TextClasses | None) -> dict[str, Any] | None:
    """For results and models. With no real set, its `dataset` is the texts."""
    if not texts:
        return real.describe() if real else None
    alone = {"dataset": TEXTS, "clips": 0, "classes": len(texts.classes), "dropped_classes": texts.dropped}
    return (real.describe() if real else alone) | {TEXTS: texts.describe()}


def explain_lack_of_text_classes(dataset: Dataset, source: str) -> str:
    """With the remedy."""
    if not dataset.is_aligned(source):
        return f"they need a source that is aligned with the videos, and {source} is not. Choose other --semantics."
    if dataset.pretraining_texts is None:
        store = dataset.store
        commands = (
            f"`gil-cache add-semantics descriptions --dataset {store.dataset} --backbone {backbone}`"
            for backbone in store.backbone.split("+")
        )
        return f"the store lacks their vectors. Add them with {' and '.join(commands)}, which decodes nothing."
    return "all of them overlap its own classes. Give --pretrain none."

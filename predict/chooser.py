"""From video vectors to class probabilities: by class names alone, by a saved model, or by both."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.fusion import fuse_texts
from gil.cache_format.names import class_key, official_classes
from gil.cache_format.schema import Vectors
from gil.extract.class_texts import ClassTexts, describe_classes, list_class_texts
from gil.extract.lazy_model import LazyModel
from gil.trainer.classifier import Classifier
from gil.trainer.model_file import Model
from gil.trainer.overlap import mean_the_same

NONE_OF_THESE = "none of these"

# For class names alone, fitted on half the classes of the public clips; docs/results.md has the method.
_TEMPERATURES = {"xclip-b32": 1.0, "clip-b32": 1.0, "siglip2-b16": 1.0}
# What a clip may show instead: scenes with no action, and a spread of other actions.
_BACKGROUND = (
    "nothing",
    "an empty room",
    "a landscape",
    "a black screen",
    "a title card",
    *official_classes("kinetics400")[::4],
)
_BACKGROUND_HANDICAP = 1.0  # in logits: the best of a hundred guesses scores well by chance


class Chooser:
    def __init__(self, backbones: Sequence[LazyModel], names: Sequence[str], model: Model | None) -> None:
        self._backbones, self._model = backbones, model
        own = model.classes if model else []
        added = {
            class_key(name): name.strip() for name in reversed(names) if class_key(name) not in map(class_key, own)
        }
        self._added = [name for name in dict.fromkeys(map(str.strip, names)) if added.get(class_key(name)) == name]
        self.classes = own + self._added
        if self._added and not self._reads_names:
            raise InputError(
                "Classes cannot be added by name here: that needs a text tower, or a gil model trained on texts. "
                "Choose another --backbone or --model, or teach the class with gil-train --continue-from."
            )
        self._texts = self._encode(self._added) if self._added else None
        calibration = model.about.get("calibration", {}).get("open" if self._added else "closed", {}) if model else {}
        self.calibration_error: float | None = calibration.get("error")
        self._temperature = calibration.get("temperature", 1.0) if model else _TEMPERATURES.get(backbones[0].name, 1.0)

    def probabilities(self, vectors: Vectors, or_none: bool = False) -> Vectors:
        """[clips, classes], with a last column for `NONE_OF_THESE` if asked."""
        features = normalize(torch.as_tensor(np.asarray(vectors), dtype=torch.float32), dim=1)
        if not or_none:
            return (self._classifier.scores(features) / self._temperature).softmax(1).numpy()
        if not self._reads_names:  # then only doubt can speak for it: it wins where no class has half
            probabilities = self.probabilities(vectors)
            both = np.column_stack([probabilities, 1 - probabilities.max(axis=1)])
            return both / both.sum(axis=1, keepdims=True)
        scores, count = self._with_background.scores(features), len(self.classes)
        other = scores[:, count:].amax(1, keepdim=True) - _BACKGROUND_HANDICAP
        return (torch.cat([scores[:, :count], other], dim=1) / self._temperature).softmax(1).numpy()

    @cached_property
    def _reads_names(self) -> bool:
        aligned = any(each.backbone.has_text_tower for each in self._backbones)
        if not self._model:
            return aligned
        source, name = self._model.about["semantic_source"], self._model.about["recipe"]["semantics"]
        return self._model.can_learn and (source["aligned"] if aligned else name in schema.BUILT_IN_SOURCES)

    @cached_property
    def _classifier(self) -> Classifier:
        if self._texts is None:
            assert self._model
            return self._model.classifier
        return self._extend(self._texts)

    @cached_property
    def _with_background(self) -> Classifier:
        added, others = [] if self._texts is None else [self._texts], self._encode(list(_BACKGROUND))
        model = self._model
        ours = torch.cat([*([model.memory.semantics[model.places]] if model and model.memory else []), *added])
        return self._extend(torch.cat([*added, others[~mean_the_same(others, ours)]]))

    def _extend(self, texts: Tensor) -> Classifier:
        if not self._model:
            return Classifier(texts)
        classifier = self._model.classifier
        return replace(
            classifier, anchors=torch.cat([classifier.anchors, self._model.restore_cycle().directions(texts)])
        )

    def _encode(self, names: list[str]) -> Tensor:
        bare = self._model and self._model.about["recipe"]["semantics"] == schema.NAMES
        texts = list_class_texts("", names)[schema.NAMES] if bare else describe_classes(names, {}, "")
        return normalize(torch.from_numpy(encode_for_all(self._backbones, texts)), dim=1)


def encode_for_all(backbones: Sequence[LazyModel], texts: ClassTexts) -> Vectors:
    """[classes, width] for one backbone, or for several as a fused store has them."""
    widths = [each.backbone.width or each.pretrained.shapes[schema.FEATURES][0] for each in backbones]
    return fuse_texts([each.encode_texts(texts) for each in backbones], widths).vectors

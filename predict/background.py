"""What a clip may show instead of the classes, and how well a class's text must fit to count."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format.fusion import fuse_texts, fuse_vectors
from gil.cache_format.names import official_classes
from gil.cache_format.schema import BUILT_IN_SOURCES, NAMES, Vectors
from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.memo import remembered
from gil.extract.texts.class_texts import ClassTexts, describe_classes, list_class_texts
from gil.trainer.data.overlap import mean_the_same
from gil.trainer.supervised.bars import find_bar

_OF_BLANKS = 0.4  # as an allowance
_BLANKS = ["a black screen", "a title card"]
_FEW_ACTIONS = list(official_classes("kinetics400")[::4])


def encode_for_all(backbones: Sequence[LazyModel], texts: ClassTexts) -> Vectors:
    """[classes, width] for one backbone, or for several as a fused store has them."""
    return fuse_texts([each.encode_texts(texts) for each in backbones], [each.width for each in backbones]).vectors


def encode_once(backbones: Sequence[LazyModel], texts: ClassTexts) -> Tensor:
    """Unit vectors. They are remembered, because a hundred names take SigLIP ten seconds."""
    key = ["background", texts.about, *(each.record for each in backbones)]
    return normalize(torch.tensor(remembered(key, lambda: encode_for_all(backbones, texts).tolist())), dim=1)


@dataclass(frozen=True)
class Background:
    texts: Tensor  # [actions and blanks, width]
    is_blank: Tensor  # for each

    @classmethod
    def load(cls, backbones: Sequence[LazyModel], source: str, classes: Tensor) -> "Background":
        """Less what means the same as one of the `classes`, which are text vectors of that source."""
        actions = _load_actions(backbones, source)
        texts = torch.cat([actions, encode_once(backbones, _describe(_BLANKS, source))])
        is_kept = ~mean_the_same(texts, classes) if len(classes) else torch.ones(len(texts), dtype=torch.bool)
        return cls(texts[is_kept], (torch.arange(len(texts)) >= len(actions))[is_kept])

    def find_bar(self, scores: Tensor, allowance: float) -> Tensor:
        """[clips, 1] from [clips, texts]: the score that a class must pass."""
        actions = scores[:, ~self.is_blank]
        if actions.shape[1] < 2:
            return torch.full((len(scores), 1), -torch.inf)
        blanks = scores[:, self.is_blank] - _OF_BLANKS * actions.std(1, keepdim=True)
        return torch.cat([find_bar(actions, allowance), blanks], dim=1).amax(1, keepdim=True)


def _load_actions(backbones: Sequence[LazyModel], source: str) -> Tensor:
    """All of Kinetics' classes where their vectors ship with GIL, and else a hundred of them."""
    shipped = [found for each in backbones if (found := each.find_pretraining_texts(may_encode=False)) is not None]
    if len(shipped) < len(backbones):
        return encode_once(backbones, _describe(_FEW_ACTIONS, source))
    parts = [each[:, BUILT_IN_SOURCES.index(source)].astype("float32") for each in shipped]
    return normalize(torch.from_numpy(fuse_vectors(parts)), dim=1)


def _describe(names: list[str], source: str) -> ClassTexts:
    return list_class_texts("", names)[NAMES] if source == NAMES else describe_classes(names, {}, "")

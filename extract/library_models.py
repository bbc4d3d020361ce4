"""Image models that timm and open_clip build."""

import logging
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from gil.cache_format.errors import InputError
from gil.extract.backbones import Backbone
from gil.extract.checkpoints import read_tensors
from gil.extract.module_model import FrameByFrame, ModuleModel
from gil.extract.weights import Weights

_TEXT_BATCH = 64


def load_library_model(backbone: Backbone, weights: Weights) -> ModuleModel:
    def lack_text_tower() -> NoReturn:
        raise InputError(f"{backbone.name} has no text tower. Give --sentence-encoder.")

    if backbone.family == "open_clip":
        import open_clip

        logging.getLogger("open_clip").setLevel(logging.ERROR)
        model = open_clip.create_model(f"local-dir:{weights.folder}", require_pretrained=True).eval()
        place = f"local-dir:{weights.folder}" if weights.is_local else f"hf-hub:{backbone.repository}"
        return ModuleModel(
            backbone, FrameByFrame(model.visual), lambda: _OpenClipTexts(model, open_clip.get_tokenizer(place))
        )
    import timm

    if backbone.family == "florence":
        return ModuleModel(backbone, FrameByFrame(_load_florence(weights)), lack_text_tower)
    model = timm.create_model(f"local-dir:{weights.folder}", pretrained=True, num_classes=0)
    return ModuleModel(backbone, FrameByFrame(model), lack_text_tower)


def _load_florence(weights: Weights) -> nn.Module:
    """timm would load any file without complaint, since Florence-2 lacks the norm of timm's head."""
    import timm
    from timm.models.davit import checkpoint_filter_fn

    model = timm.create_model("davit_base_fl.msft_florence2", num_classes=0)
    missing, _ = model.load_state_dict(checkpoint_filter_fn(read_tensors(weights.file), model), strict=False)
    if lacking := [name for name in missing if not name.startswith("head.")]:
        raise ValueError(f"they lack {lacking[0]}")
    return model


class _OpenClipTexts:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model, self._tokenizer = model, tokenizer

    def fits(self, text: str) -> bool:
        # Its tokenizers differ in all but this: they cut silently, so a word past the limit changes nothing.
        whole, longer = self._tokenizer([text, f"{text} more"])
        return not torch.equal(whole, longer)

    @torch.inference_mode()
    def encode_texts(self, texts: list[str]) -> Tensor:
        batches = self._tokenizer(texts).split(_TEXT_BATCH)
        return torch.cat([self._model.encode_text(batch, normalize=True) for batch in batches])

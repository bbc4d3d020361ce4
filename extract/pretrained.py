"""Backbones as their own libraries load them: the weights, the text tower, and the fp32 reference."""

import json
import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format.errors import WeightsError
from gil.extract.backbones import Backbone
from gil.extract.decode import Pixels
from gil.extract.weights import Weights

_TEXT_BATCH = 64
_MOST_TOKENS = 77  # with the start and end tokens


@dataclass(frozen=True)
class Architecture:
    layers: int
    heads: int
    temporal_layers: int = 0  # X-CLIP's transformer over the frame vectors; with none, frames are averaged
    temporal_heads: int = 0


class Pretrained(ABC):
    """`tensors` holds the video side's weights under transformers' X-CLIP names, which `Tower` reads."""

    architecture: Architecture
    tensors: dict[str, Tensor]

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone

    @torch.inference_mode()
    def encode_reference(self, pixels: Pixels) -> Tensor:
        """[frames, size, size, 3] -> [width], in fp32 by the library's own forward pass."""
        preprocessing = self.backbone.preprocessing
        frames = (torch.tensor(pixels) / 255 - torch.tensor(preprocessing.mean)) / torch.tensor(preprocessing.std)
        return self._encode_frames(frames.permute(0, 3, 1, 2))

    @torch.inference_mode()
    def encode_texts(self, texts: list[str]) -> Tensor:
        """[texts, width] unit vectors, in fp32."""
        # Sorted by length, so that little padding is encoded.
        order = torch.tensor([len(text) for text in texts]).argsort(stable=True)
        batches = [self._encode_texts([texts[index] for index in batch]) for batch in order.split(_TEXT_BATCH)]
        return normalize(torch.cat(batches)[order.argsort()], dim=-1)

    @abstractmethod
    def fits(self, text: str) -> bool:
        """Whether the text tower takes the text whole."""

    @abstractmethod
    def _encode_frames(self, frames: Tensor) -> Tensor: ...

    @abstractmethod
    def _encode_texts(self, texts: list[str]) -> Tensor: ...

    def _check(self, weights: Weights, **found_and_wanted: tuple[object, object]) -> None:
        for name, (found, wanted) in found_and_wanted.items():
            if found != wanted:
                raise WeightsError(
                    f"{weights.folder} is not {self.backbone.name}: {name} is {found}, and should be {wanted}. "
                    f"Choose the --backbone that matches, or the files of {self.backbone.repository}."
                )


class _XClip(Pretrained):
    def __init__(self, backbone: Backbone, weights: Weights) -> None:
        import transformers

        super().__init__(backbone)
        silence_transformers()
        loaded: Any = transformers.XCLIPModel.from_pretrained(
            weights.folder, dtype=torch.float32, output_loading_info=True
        )
        self._model, report = loaded
        self._tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(weights.folder)
        vision, preprocessing = self._model.config.vision_config, backbone.preprocessing
        processor = json.loads((weights.folder / "preprocessor_config.json").read_bytes())
        self._check(
            weights,
            missing_tensors=(len(report["missing_keys"]), 0),
            patch=(vision.patch_size, backbone.patch),
            width=(self._model.config.projection_dim, backbone.width),
            frames=(vision.num_frames, preprocessing.frames),
            size=(vision.image_size, preprocessing.size),
            activation=(vision.hidden_act, "quick_gelu"),
            mean=(tuple(processor["image_mean"]), preprocessing.mean),
            std=(tuple(processor["image_std"]), preprocessing.std),
        )
        self.architecture = Architecture(
            vision.num_hidden_layers,
            vision.num_attention_heads,
            vision.mit_num_hidden_layers,
            vision.mit_num_attention_heads,
        )
        self.tensors = {name.removeprefix("vision_model."): value for name, value in self._model.state_dict().items()}

    def fits(self, text: str) -> bool:
        return len(self._tokenizer(text, verbose=False)["input_ids"]) <= _MOST_TOKENS

    def _encode_frames(self, frames: Tensor) -> Tensor:
        return self._model.get_video_features(pixel_values=frames[None]).pooler_output[0]

    def _encode_texts(self, texts: list[str]) -> Tensor:
        tokens = self._tokenizer(texts, padding=True, return_tensors="pt")
        return self._model.get_text_features(tokens["input_ids"]).pooler_output


class _OpenClip(Pretrained):
    # open_clip's name -> transformers' name
    _RENAMES = (
        ("transformer.resblocks", "encoder.layers"),
        ("conv1", "embeddings.patch_embedding"),
        ("class_embedding", "embeddings.class_embedding"),
        ("positional_embedding", "embeddings.position_embedding.weight"),
        ("ln_pre", "pre_layernorm"),
        ("ln_post", "post_layernorm"),
        ("ln_", "layer_norm"),
        ("attn.", "self_attn."),
        ("c_fc", "fc1"),
        ("c_proj", "fc2"),
    )

    def __init__(self, backbone: Backbone, weights: Weights) -> None:
        import open_clip

        super().__init__(backbone)
        logging.getLogger("open_clip").setLevel(logging.ERROR)
        config = json.loads((weights.folder / "open_clip_config.json").read_bytes())["model_cfg"]
        self._check(
            weights,
            patch=(config["vision_cfg"]["patch_size"], backbone.patch),
            width=(config["embed_dim"], backbone.width),
            size=(config["vision_cfg"]["image_size"], backbone.preprocessing.size),
            quick_gelu=(config.get("quick_gelu"), True),
        )
        self._model = open_clip.create_model(f"local-dir:{weights.folder}", require_pretrained=True).eval()
        self._tokenizer = open_clip.SimpleTokenizer()
        blocks = self._model.visual.transformer.resblocks
        self.architecture = Architecture(len(blocks), blocks[0].attn.num_heads)
        self.tensors = {"visual_projection.weight": self._model.visual.proj.detach().T}
        for name, value in self._model.visual.state_dict().items():
            for theirs, ours in self._RENAMES:
                name = name.replace(theirs, ours)
            if "in_proj_" in name:
                self.tensors |= {
                    name.replace("in_proj_", f"{part}_proj."): third
                    for part, third in zip("qkv", value.chunk(3), strict=True)
                }
            else:
                self.tensors[name] = value

    def fits(self, text: str) -> bool:
        return len(self._tokenizer.encode(text)) + 2 <= _MOST_TOKENS

    def _encode_frames(self, frames: Tensor) -> Tensor:
        return normalize(self._model.encode_image(frames), dim=-1).mean(0)

    def _encode_texts(self, texts: list[str]) -> Tensor:
        model, tokens = self._model, self._tokenizer(texts)
        ends = tokens.argmax(-1)  # the end token has the highest id
        # `encode_text` runs all 77 positions. Attention is causal, so those after the end change nothing.
        length = int(ends.max()) + 1
        states = model.token_embedding(tokens[:, :length]) + model.positional_embedding[:length]
        states = model.transformer(states, attn_mask=model.attn_mask[:length, :length])
        return model.ln_final(states[torch.arange(len(texts)), ends]) @ model.text_projection


def silence_transformers() -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def load_pretrained(backbone: Backbone, weights: Weights) -> Pretrained:
    try:
        return {"xclip": _XClip, "clip": _OpenClip}[backbone.family](backbone, weights)
    except (WeightsError, ImportError):
        raise
    except Exception as error:  # each library has errors of its own for a cut or foreign file
        cause = str(error).strip().partition("\n")[0]
        raise WeightsError(
            f"The files in {weights.folder} do not load as {backbone.name} ({cause}). "
            f"Download them again from {backbone.repository}."
        ) from error

"""The video side of CLIP and X-CLIP, arranged for speed. It computes what their libraries compute.

Only the class token of the last layer is computed; pixel scaling and QuickGELU's constant are folded into
weights; and the matrix products are `Layer`s, which a precision supplies.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, normalize, scaled_dot_product_attention

from gil.extract.pretrained import Pretrained

_QUICK_GELU = 1.702  # quick_gelu(x) = silu(1.702 x) / 1.702

Layer = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class LayerSpec:
    """`silu(norm(x) @ weight.T + bias)`, where the norm and the activation are optional. All fp32."""

    name: str
    weight: Tensor  # [outputs, inputs]
    bias: Tensor
    norm: tuple[Tensor, Tensor] | None = None
    silu: bool = False
    bulk: bool = False  # runs on every patch token: these layers are nearly all of the work


@dataclass(frozen=True)
class Engine:
    """How a precision computes."""

    device: torch.device
    dtype: torch.dtype  # of the activations between layers
    create_layer: Callable[[LayerSpec], Layer]


class Tower:
    def __init__(self, pretrained: Pretrained, engine: Engine) -> None:
        tensors, architecture = pretrained.tensors, pretrained.architecture
        preprocessing = pretrained.backbone.preprocessing
        parts = _Parts(tensors, engine)
        self._engine = engine
        self._patch = pretrained.backbone.patch

        # Patches are flattened as (row, column, colour). Whole numbers around zero are exact in every
        # precision, so the layer takes `pixel - 128` and does the standardising.
        mean, std = torch.tensor(preprocessing.mean), torch.tensor(preprocessing.std)
        kernel = tensors["embeddings.patch_embedding.weight"].permute(0, 2, 3, 1)
        bias = (kernel * ((128 / 255 - mean) / std)).sum((1, 2, 3))
        self._embed = engine.create_layer(LayerSpec("patches", (kernel / (255 * std)).flatten(1), bias))
        self._class_token = parts.tensor("embeddings.class_embedding")
        self._positions = parts.tensor("embeddings.position_embedding.weight")
        self._first_norm = parts.tensor("pre_layernorm.weight"), parts.tensor("pre_layernorm.bias")
        self._blocks = [
            _Block(
                parts,
                f"encoder.layers.{index}",
                architecture.heads,
                bulk=True,
                last=index == architecture.layers - 1,
            )
            for index in range(architecture.layers)
        ]
        self._project = parts.layer("visual_projection", norm="post_layernorm")
        self._temporal_blocks = [
            _Block(parts, f"mit.encoder.layers.{index}", architecture.temporal_heads)
            for index in range(architecture.temporal_layers)
        ]
        if self._temporal_blocks:
            self._frame_positions = parts.tensor("mit.position_embedding")

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 [clips, frames, size, size, 3] -> fp32 [clips, width] and [clips, frames, width]."""
        clips, frames, size = pixels.shape[:3]
        grid = size // self._patch
        patches = pixels.to(self._engine.device).view(clips * frames, grid, self._patch, grid, self._patch * 3)
        patches = patches.transpose(2, 3).reshape(clips * frames, grid * grid, -1).to(self._engine.dtype).sub_(128)
        tokens = torch.cat([self._class_token.expand(clips * frames, 1, -1), self._embed(patches)], dim=1)
        tokens = layer_norm(tokens.add_(self._positions), tokens.shape[-1:], *self._first_norm)
        for block in self._blocks:
            tokens = block(tokens, frames)  # [clips * frames, tokens, hidden]
        per_frame = self._project(tokens).view(clips, frames, -1)
        if not self._temporal_blocks:
            return normalize(per_frame.float(), dim=-1).mean(1), per_frame.float()
        mixed = per_frame + self._frame_positions
        for block in self._temporal_blocks:
            mixed = block(mixed, frames)
        return (mixed.float() + per_frame).mean(1), per_frame.float()


class _Parts:
    """Takes the pretrained tensors into an engine."""

    def __init__(self, tensors: dict[str, Tensor], engine: Engine) -> None:
        self.tensors = tensors
        self._engine = engine

    def tensor(self, name: str) -> Tensor:
        return self.tensors[name].to(self._engine.device, self._engine.dtype)

    def layer(
        self, *names: str, norm: str = "", silu: bool = False, after_silu: bool = False, bulk: bool = False
    ) -> Layer:
        """One layer whose outputs are those of the named linear layers, side by side."""
        weight = torch.cat([self.tensors[f"{name}.weight"] for name in names])
        bias = torch.cat([self.tensors.get(f"{name}.bias", torch.zeros(len(weight))) for name in names])
        if silu:
            weight, bias = weight.mul_(_QUICK_GELU), bias.mul_(_QUICK_GELU)
        if after_silu:
            weight = weight.div_(_QUICK_GELU)
        affine = (self.tensors[f"{norm}.weight"], self.tensors[f"{norm}.bias"]) if norm else None
        return self._engine.create_layer(LayerSpec(names[0], weight, bias, affine, silu, bulk))


class _Attention:
    def __init__(
        self, parts: _Parts, name: str, norm: str, heads: int, bulk_in: bool = False, bulk_out: bool = False
    ) -> None:
        self._heads = heads
        self._qkv = parts.layer(*(f"{name}.{part}_proj" for part in "qkv"), norm=norm, bulk=bulk_in)
        self._out = parts.layer(f"{name}.out_proj", bulk=bulk_out)

    def __call__(self, tokens: Tensor, queries: int) -> Tensor:
        """[batch, tokens, hidden] -> the first `queries` of them."""
        query, key, value = self._qkv(tokens).unflatten(-1, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query[:, :, :queries], key, value)
        return self._out(attended.transpose(1, 2).flatten(2))


class _Block:
    def __init__(self, parts: _Parts, name: str, heads: int, bulk: bool = False, last: bool = False) -> None:
        self._last = last
        all_tokens = bulk and not last
        self._attention = _Attention(parts, f"{name}.self_attn", f"{name}.layer_norm1", heads, bulk, all_tokens)
        self._widen = parts.layer(f"{name}.mlp.fc1", norm=f"{name}.layer_norm2", silu=True, bulk=all_tokens)
        self._narrow = parts.layer(f"{name}.mlp.fc2", after_silu=True, bulk=all_tokens)
        self._messages = None
        if f"{name}.message_fc.weight" in parts.tensors:
            across_frames = _Attention(parts, f"{name}.message_attn", f"{name}.message_ln", heads)
            self._messages = parts.layer(f"{name}.message_fc"), across_frames

    def __call__(self, tokens: Tensor, frames: int) -> Tensor:
        kept = 1 if self._last else tokens.shape[1]
        attended = tokens
        if self._messages:
            # X-CLIP: the frames of a clip exchange messages, and each attends to its own as one more token.
            compose, across_frames = self._messages
            messages = compose(tokens[:, 0].contiguous()).unflatten(0, (-1, frames))
            messages = messages + across_frames(messages, frames)
            attended = torch.cat([tokens, messages.flatten(0, 1)[:, None]], dim=1)
        tokens = self._attention(attended, kept).add_(tokens[:, :kept])
        return self._narrow(self._widen(tokens)).add_(tokens)

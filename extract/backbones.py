"""The registry of backbones. A record holds all that decides a clip's vector, apart from the weights."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from gil.cache_format.errors import InputError


@dataclass(frozen=True)
class Preprocessing:
    """Sample `frames`, resize the short side to `size` with antialiasing, crop the centre, standardise."""

    interpolation: Literal["bilinear", "bicubic"]
    crop_rounding: Literal["floor", "nearest"]  # of an odd margin; transformers and torchvision differ
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    frames: int = 8
    size: int = 224


@dataclass(frozen=True)
class Backbone:
    name: str
    family: Literal["xclip", "clip"]
    repository: str
    revision: str
    patch: int
    width: int  # of its vectors
    preprocessing: Preprocessing

    def describe(self, weights_sha256: str) -> dict[str, Any]:
        """What must be equal for two vectors to share a store, as JSON values."""
        preprocessing = {
            key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self.preprocessing).items()
        }
        return {
            "backbone": self.name,
            "weights_sha256": weights_sha256,
            "sampling": "floor((i + 0.5) * N / frames)",
            **preprocessing,
        }


_XCLIP = Preprocessing("bilinear", "floor", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_CLIP = Preprocessing("bicubic", "nearest", (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))

BACKBONES = {
    backbone.name: backbone
    for backbone in (
        Backbone(
            "xclip-b32",
            "xclip",
            "microsoft/xclip-base-patch32",
            "a2e27a78a2b5d802e894b8a1ef14f3a8ce490963",
            32,
            512,
            _XCLIP,
        ),
        Backbone("xclip-b16", "xclip", "microsoft/xclip-base-patch16", "main", 16, 512, _XCLIP),
        Backbone("xclip-l14", "xclip", "microsoft/xclip-large-patch14", "main", 14, 768, _XCLIP),
        Backbone(
            "clip-b32",
            "clip",
            "timm/vit_base_patch32_clip_224.openai",
            "a6f597a30f7b82c51704746581f9a4e41421e878",
            32,
            512,
            _CLIP,
        ),
        Backbone(
            "clip-b16",
            "clip",
            "timm/vit_base_patch16_clip_224.openai",
            "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
            16,
            512,
            _CLIP,
        ),
    )
}
DEFAULT_BACKBONE = "xclip-b32"


def get_backbone(name: str) -> Backbone:
    if name.lower() not in BACKBONES:
        raise InputError(f"There is no backbone {name!r}. Choose from: {', '.join(BACKBONES)}.")
    return BACKBONES[name.lower()]

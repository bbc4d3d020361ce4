"""From a name to a backbone's record: the registry, any timm or open_clip model, or the user's own."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from gil.cache_format.errors import InputError, WeightsError
from gil.extract.backbones import BACKBONES, IMAGENET, NAME_FORMS, OPENAI, Backbone, Preprocessing
from gil.extract.memo import remembered
from gil.extract.weights import find_weights


def get_backbone(name: str, place: Path | None = None) -> Backbone:
    """Beyond the registry this reads the weights' configuration, from `place` or the hub."""
    library, _, model = name.partition(":")
    if name.lower() in BACKBONES:
        return BACKBONES[name.lower()]
    if not library or not model:
        raise InputError(f"There is no backbone {name!r}. Choose from: {', '.join([*BACKBONES, *NAME_FORMS])}.")
    if not is_own_encoder(name):
        return _describe_library_model(name, place)
    if place:
        raise InputError(f"{name} loads its own weights. Leave out --weights.")
    from gil.extract.own_encoder import describe_own_encoder

    return describe_own_encoder(name)


def is_own_encoder(name: str) -> bool:
    return ":" in name and name.partition(":")[0] not in ("timm", "open_clip")


def _describe_library_model(name: str, folder: Path | None) -> Backbone:
    library, _, model = name.partition(":")
    # Remembered, because the libraries take seconds to import.
    repository = model if folder else remembered(["repository", name], lambda: _find_repository(library, model))
    backbone = Backbone(
        name,
        "timm" if library == "timm" else "open_clip",
        repository,
        Preprocessing("bicubic", "nearest", *IMAGENET),
        has_text_tower=library != "timm",
    )
    weights = find_weights(backbone, folder)
    try:
        read = _read_timm_config if library == "timm" else _read_open_clip_config
        return replace(backbone, preprocessing=read(json.loads(weights.config.read_bytes())))
    except (ValueError, KeyError, TypeError) as error:
        raise WeightsError(f"{weights.config} is not a {library} configuration ({error!r}). Check --weights.") from None


def _find_repository(library: str, model: str) -> str:
    if library == "open_clip":
        import open_clip

        architecture, _, tag = model.partition("/")
        repository = open_clip.get_pretrained_cfg(architecture, tag).get("hf_hub", "").rstrip("/")
    else:
        import timm

        repository = ""
        if "/" not in model and timm.is_model(model):
            repository = f"timm/{model}" if "." in model else timm.get_pretrained_cfg_value(model, "hf_hub_id")
            repository = repository or ""
    if not repository and "/" not in model:
        raise InputError(f"{library} has no weights called {model!r}. Give {NAME_FORMS[f'{library}:NAME']}.")
    return repository or model


def _read_timm_config(config: Any) -> Preprocessing:
    settings = config["pretrained_cfg"]
    return Preprocessing(
        settings["interpolation"],
        "nearest",
        tuple(settings["mean"]),
        tuple(settings["std"]),
        size=settings["input_size"][-1],
        crop_share=settings["crop_pct"],
        squash=settings.get("crop_mode") == "squash",
    )


def _read_open_clip_config(config: Any) -> Preprocessing:
    settings, size = config.get("preprocess_cfg", {}), config["model_cfg"]["vision_cfg"]["image_size"]
    if (mode := settings.get("resize_mode", "shortest")) not in ("shortest", "squash"):
        raise ValueError(f"GIL cannot resize by {mode}")
    return Preprocessing(
        settings.get("interpolation", "bicubic"),
        "nearest",
        tuple(settings.get("mean", OPENAI[0])),
        tuple(settings.get("std", OPENAI[1])),
        size=size if isinstance(size, int) else size[0],
        squash=mode == "squash",
    )

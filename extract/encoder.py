"""The fastest faithful way to run a backbone on this machine."""

import platform
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from gil.cache_format.errors import GilError, first_line
from gil.cache_format.schema import FEATURES, FRAME_FEATURES, Vectors
from gil.extract.blocks import Engine
from gil.extract.float_layers import CPU, cpu_has, create_float_engine
from gil.extract.frames import Pixels
from gil.extract.lanes import Lanes
from gil.extract.lazy_model import LazyModel
from gil.extract.memo import remembered
from gil.extract.pretrained import VideoTower

Encoded = dict[str, Vectors]  # a clip's row of each of a store's arrays

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# The bounds are 0.998 on average and 0.995 at worst. One clip has to answer for both.
_FIRST_CLIP_COSINE = 0.997
_LIBRARIES = ("gil-zsl", "torch", "numba", "timm", "open-clip-torch", "av", "pillow", "numpy", "zarr")


class _Unfit(Exception):
    """Why a precision cannot be used."""


class Encoder:
    """Encodes on `lanes`, in the first precision that reproduces fp32 on `first_clip`."""

    def __init__(
        self,
        model: LazyModel,
        lanes: Lanes,
        first_clip: Pixels,
        precision: str = "auto",
        note: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._model, self._lanes = model, lanes
        self._most_views = lanes.batch_size(first_clip.size // 3 // model.views)  # in one forward pass
        for candidate in self._candidates(precision):
            self.precision = candidate
            self.run = self._describe()
            try:
                self._start(first_clip)
                return
            except _Unfit as reason:
                note(f"Not using {self.precision} for {model.name}: {reason}.")

    def submit(self, clips: Sequence[Pixels]) -> Future[list[Encoded]]:
        return self._lanes.submit(lambda device: self._encode(self._towers[device], device, clips))

    def _describe(self) -> dict[str, Any]:
        """What may differ between the runs that fill one store."""
        if self._lanes.on_gpu:
            device = ", ".join(map(torch.cuda.get_device_name, self._lanes.devices))
        else:
            device = f"cpu ({platform.machine()} {torch.backends.cpu.get_cpu_capability()})"
        return {
            "weights": self._model.weights.origin,
            "precision": self.precision,
            "device": device,
            "versions": {library: version(library) for library in _LIBRARIES},
        }

    def _candidates(self, asked: str) -> list[str]:
        """Fastest first. fp32 ends the list, and is never refused."""
        floats = ["fp16"] if self._lanes.on_gpu else ["bf16"] * cpu_has("bf16")
        if asked == "auto":
            has_int8 = not self._lanes.on_gpu and cpu_has("vnni") and self._model.backbone.patch
            return [*["int8"] * bool(has_int8), *floats, "fp32"]
        return ["fp32"] if asked == "fp32" else list(dict.fromkeys([asked, *floats, "fp32"]))

    def _create_engine(self, device: torch.device) -> Engine:
        if self.precision != "int8":
            return create_float_engine(device, DTYPES[self.precision])
        if self._lanes.on_gpu or not cpu_has("vnni"):
            raise _Unfit("it runs only on a CPU with AVX-512 VNNI")
        from gil.extract.int8_layers import create_int8_engine, load_calibration

        if not (calibration := load_calibration(self._model.backbone.name, self._model.weights.sha256)):
            raise _Unfit("no calibration ships for these weights")
        return create_int8_engine(calibration)

    def _start(self, first_clip: Pixels) -> None:
        pretrained = self._model.pretrained
        self._towers = {device: pretrained.create_tower(self._create_engine(device)) for device in self._lanes.devices}
        for device in self._lanes.devices if self._lanes.on_gpu else ():
            torch.cuda.synchronize(device)  # the lanes have streams of their own

        def check() -> float:
            fast = self.submit([first_clip])
            reference = pretrained.create_tower(create_float_engine())
            exact = self._lanes.submit(lambda _: self._encode(reference, CPU, [first_clip]))
            try:
                vectors = [torch.tensor(each.result()[0][FEATURES]) for each in (fast, exact)]
            except RuntimeError as error:  # such as an operator that lacks this precision
                raise _Unfit(first_line(error)) from error
            if not (cosine := float(torch.cosine_similarity(vectors[0], vectors[1], dim=0))) >= _FIRST_CLIP_COSINE:
                raise _Unfit(f"a first clip had cosine {cosine:.4f} to fp32")
            return cosine

        if self.precision != "fp32":
            # Only a pass is remembered, so that one odd clip does not slow all later runs.
            machine = [platform.node(), cpu_has("vnni"), cpu_has("bf16")]
            remembered(["faithful", machine, self._model.weights.sha256, self.run], check)

    def _encode(self, tower: VideoTower, device: torch.device, clips: Sequence[Pixels]) -> list[Encoded]:
        count, views = len(clips), self._model.views
        shape = (count * views, len(clips[0]) // views, *clips[0].shape[1:])
        pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
        np.stack([clip[view::views] for clip in clips for view in range(views)], out=pixels.numpy())
        parts, done = [], 0
        while done < len(pixels):
            batch = pixels[done : done + self._most_views]
            try:
                parts.append({name: rows.cpu() for name, rows in tower(batch.to(device, non_blocking=True)).items()})
                done += len(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise GilError(
                        f"{device} has too little free memory for one clip. Free some, or give another --device."
                    ) from None
                self._most_views = len(batch) // 2
        arrays = {}
        for name in parts[0]:
            rows = torch.cat([part[name] for part in parts]).unflatten(0, (count, views))
            arrays[name] = (rows.transpose(1, 2).flatten(1, 2) if name == FRAME_FEATURES else rows.mean(1)).numpy()
        return [{name: rows[index] for name, rows in arrays.items()} for index in range(count)]

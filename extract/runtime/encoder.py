"""The fastest faithful way to run a backbone on a set of lanes."""

import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gil.cache_format.callbacks import Note, ignore
from gil.cache_format.errors import GilError, first_line
from gil.cache_format.schema import FEATURES, FRAME_FEATURES, Vectors
from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.memo import remembered
from gil.extract.runtime.lanes import DeviceFault, Lanes
from gil.extract.towers.blocks import Engine
from gil.extract.towers.float_layers import CPU, cpu_has, create_float_engine
from gil.extract.towers.tower import VideoTower
from gil.extract.video.frames import Pixels

Encoded = dict[str, Vectors]  # a clip's row of each of a store's arrays

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# The bounds are 0.998 on average and 0.995 at worst. One clip has to answer for both.
_FIRST_CLIP_COSINE = 0.997
_LIBRARIES = ("gil-zsl", "torch", "numba", "timm", "open-clip-torch", "av", "pillow", "numpy", "zarr")


class Unfit(Exception):
    """Why a precision cannot be used."""


class _NoStatistics(Unfit):
    """True of most weights on every machine, so it is news only to a user who asked for int8."""


class Encoder:
    """Encodes on `lanes`, in the first precision that reproduces fp32 on `first_clip`.

    Making one may raise a `DeviceFault`. Its work may raise that too, or `Unfit`.
    """

    def __init__(
        self, model: LazyModel, lanes: Lanes, first_clip: Pixels, precision: str = "auto", note: Note = ignore
    ) -> None:
        self._model, self._lanes, self._first_clip, self._note = model, lanes, first_clip, note
        self._most_views = lanes.batch_size(first_clip.size // 3 // model.views)  # in one forward pass
        self._asked, self._candidates = precision, self._list_candidates(precision)
        self.precision = self._candidates[0]
        while True:
            self.run = self._describe()
            try:
                self._start()
                return
            except Unfit as reason:
                self.precision = self.step_down(reason)
            except DeviceFault:
                self.unload()
                raise

    def submit(self, clips: Sequence[Pixels]) -> Future[list[Encoded]]:
        def encode(device: torch.device) -> list[Encoded]:
            return self._attempt(lambda: self._encode(self._towers[device], device, clips), device, "one clip")

        return self._lanes.submit(encode)

    def step_down(self, reason: Unfit) -> str:
        """Say why this precision will not do, and name the next."""
        if self._asked != "auto" or not isinstance(reason, _NoStatistics):
            self._note(f"Not using {self.precision} for {self._model.name}: {reason}.")
        return self._candidates[self._candidates.index(self.precision) + 1]

    def unload(self) -> None:
        self._towers.clear()

    def _describe(self) -> dict[str, Any]:
        """What may differ between the runs that fill one store."""
        versions = {}
        for library in _LIBRARIES:
            with suppress(PackageNotFoundError):
                versions[library] = version(library)
        return {
            "weights": self._model.weights.origin,
            "precision": self.precision,
            "device": self._lanes.description,
            "versions": versions,
        }

    def _list_candidates(self, asked: str) -> list[str]:
        """Fastest first. fp32 ends the list, and is never unfit."""
        if asked == "fp32":
            return ["fp32"]
        candidates = [] if asked == "auto" else [asked]
        if self._lanes.on_gpu:
            candidates.append("fp16")
        else:
            if asked == "auto" and cpu_has("vnni") and self._model.backbone.patch:
                candidates.append("int8")
            if cpu_has("bf16"):
                candidates.append("bf16")
        return list(dict.fromkeys([*candidates, "fp32"]))

    def _create_engine(self, device: torch.device) -> Engine:
        if self.precision != "int8":
            return create_float_engine(device, DTYPES[self.precision])
        if self._lanes.on_gpu or not cpu_has("vnni"):
            raise Unfit("it runs only on a CPU with AVX-512 VNNI")
        from gil.extract.towers.int8_layers import create_int8_engine, load_statistics

        backbone = self._model.backbone
        if not (statistics := load_statistics(backbone.name, self._model.weights.sha256, backbone.never_int8)):
            raise _NoStatistics("no statistics ship for these weights")
        return create_int8_engine(statistics)

    def _start(self) -> None:
        pretrained = self._model.pretrained

        def load(device: torch.device) -> VideoTower:
            tower = pretrained.create_tower(self._create_engine(device))
            if self._lanes.on_gpu:
                torch.cuda.synchronize(device)  # the lanes have streams of their own
            return tower

        self._towers: dict[torch.device, VideoTower] = {}
        for device in self._lanes.devices:
            self._towers[device] = self._attempt(partial(load, device), device, f"the weights of {self._model.name}")
        if self.precision != "fp32":
            # Only a pass is remembered, so that one odd clip does not slow all later runs.
            machine = [platform.node(), cpu_has("vnni"), cpu_has("bf16")]
            remembered(["faithful", machine, self._model.weights.sha256, self.run], self._check)

    def _check(self) -> float:
        fast = self.submit([self._first_clip])
        reference = self._model.pretrained.create_tower(create_float_engine())
        exact = self._lanes.submit(lambda _: self._encode(reference, CPU, [self._first_clip]))
        vectors = [torch.tensor(each.result()[0][FEATURES]) for each in (fast, exact)]
        cosine = float(torch.cosine_similarity(vectors[0], vectors[1], dim=0))
        if not cosine >= _FIRST_CLIP_COSINE:  # NaN fails too
            raise Unfit(f"a first clip had cosine {cosine:.4f} to fp32")
        return cosine

    def _attempt[T](self, action: Callable[[], T], device: torch.device, work: str) -> T:
        """Puts a failure down to the device or to the precision. One in fp32 on the CPU can be neither's."""
        fault: Exception
        try:
            return action()
        except (GilError, Unfit):
            raise
        except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
            fault = DeviceFault.of(device, error, work)
        except Exception as error:  # such as an operator that lacks this precision, or a compiler that does not load
            if self.precision != "fp32":
                fault = Unfit(f"it fails here ({first_line(error)})")
            elif self._lanes.on_gpu:
                fault = DeviceFault.of(device, error, work)
            else:
                raise
        raise fault  # only here, or the first error's traceback would keep its tensors in the device's memory

    def _encode(self, tower: VideoTower, device: torch.device, clips: Sequence[Pixels]) -> list[Encoded]:
        count, views = len(clips), self._model.views
        shape = (count * views, len(clips[0]) // views, *clips[0].shape[1:])
        pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
        np.stack([clip[view::views] for clip in clips for view in range(views)], out=pixels.numpy())
        parts = list(self._forward(tower, device, pixels))
        arrays = {}
        for name in parts[0]:
            rows = torch.cat([part[name] for part in parts]).unflatten(0, (count, views))
            # The views' frames go back into their order in time. All else is averaged over the views.
            arrays[name] = rows.transpose(1, 2).flatten(1, 2) if name == FRAME_FEATURES else rows.mean(1)
        return [{name: rows[index].numpy() for name, rows in arrays.items()} for index in range(count)]

    def _forward(self, tower: VideoTower, device: torch.device, pixels: Tensor) -> Iterator[dict[str, Tensor]]:
        """In as few passes as the device's memory allows."""
        done, is_last_try = 0, False
        while done < len(pixels):
            batch = pixels[done : done + self._most_views]
            try:
                with self._lanes.alone() if is_last_try else nullcontext():
                    part = {name: rows.cpu() for name, rows in tower(batch.to(device, non_blocking=True)).items()}
            except torch.OutOfMemoryError:
                if is_last_try:
                    raise
                self._most_views = min(self._most_views, max(len(batch) // 2, 1))  # the other lane may have lowered it
                is_last_try = len(batch) == 1
            else:
                yield part
                done, is_last_try = done + len(batch), False

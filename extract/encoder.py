"""The fastest faithful way to run a backbone on this machine."""

import platform
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from gil.cache_format.schema import Vectors
from gil.extract.decode import Pixels
from gil.extract.float_layers import cpu_has, create_float_engine
from gil.extract.int8_layers import create_int8_engine, load_calibration
from gil.extract.memo import remembered
from gil.extract.pretrained import Pretrained
from gil.extract.tower import Tower
from gil.extract.weights import Weights

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# The bounds are 0.998 on average and 0.995 at worst. One clip has to answer for both.
_FIRST_CLIP_COSINE = 0.997
_MOST_LANES = 8  # beyond this, lanes would queue for Python's lock
_LIBRARIES = ("gil-zsl", "torch", "transformers", "open-clip-torch", "av", "pillow", "numpy", "zarr")


class _Unfit(Exception):
    """Why a precision cannot be used."""


class Encoder:
    """Encodes batches on `lanes` threads, in the first precision that reproduces fp32 on `first_clip`."""

    def __init__(
        self,
        pretrained: Pretrained,
        weights: Weights,
        first_clip: Pixels,
        precision: str = "auto",
        device: str = "auto",
        note: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device)
        self._weights = weights
        self._threads = torch.get_num_threads()
        # A CPU runs one clip's frames per core. No core waits for one that a decoder has taken, and
        # rounding cannot depend on the other clips of a batch, which int8 and bf16 would amplify.
        self.batch_size = 1 if self._device.type == "cpu" else 32
        self.lanes = min(self._threads, _MOST_LANES) if self._device.type == "cpu" else 1
        # glibc keeps freed memory up to the largest block that it has seen freed (32 MB at most).
        # Without this one, every layer's activations are returned to the system and faulted in again.
        torch.empty(31 << 20, dtype=torch.uint8)
        self._pool = ThreadPoolExecutor(
            self.lanes, initializer=torch.set_num_threads, initargs=(self._threads // self.lanes,)
        )
        try:
            for candidate in self._candidates(precision):
                self.precision = candidate
                try:
                    self._start(pretrained, first_clip)
                    return
                except _Unfit as reason:
                    note(f"Not using {self.precision}: {reason}.")
        except BaseException:
            self.close()
            raise

    def submit(self, clips: list[Pixels]) -> Future[tuple[Vectors, Vectors]]:
        """The video vectors [clips, width] and frame vectors [clips, frames, width]."""
        return self._pool.submit(self._encode, clips)

    def describe(self) -> dict[str, Any]:
        """What may differ between the runs that fill one store."""
        on_gpu = self._device.type == "cuda"
        processor = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
        return {
            "weights": self._weights.origin,
            "precision": self.precision,
            "device": torch.cuda.get_device_name(self._device) if on_gpu else f"{self._device.type} ({processor})",
            "versions": {library: version(library) for library in _LIBRARIES},
        }

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._threads)

    def _candidates(self, asked: str) -> list[str]:
        """Fastest first. fp32 ends the list, and is never refused."""
        if self._device.type == "cpu":
            fast = [name for name, feature in (("int8", "vnni"), ("bf16", "bf16")) if cpu_has(feature)]
        else:
            fast = ["fp16"]
        if asked == "fp32":
            return ["fp32"]
        first = [] if asked == "auto" else [asked]
        return [*first, *(name for name in fast if name != asked and (not first or name != "int8")), "fp32"]

    def _start(self, pretrained: Pretrained, first_clip: Pixels) -> None:
        if self.precision != "int8":
            engine = create_float_engine(self._device, _DTYPES[self.precision])
        elif self._device.type != "cpu" or not cpu_has("vnni"):
            raise _Unfit("it runs only on a CPU with AVX-512 VNNI")
        elif calibration := load_calibration(pretrained.backbone.name, self._weights.sha256):
            engine = create_int8_engine(calibration)
        else:
            raise _Unfit("no calibration ships for these weights")
        self._tower = Tower(pretrained, engine)

        def check() -> float:
            fast = torch.tensor(self.submit([first_clip]).result()[0][0])
            cosine = float(torch.cosine_similarity(fast, pretrained.encode_reference(first_clip), dim=0))
            if not cosine >= _FIRST_CLIP_COSINE:
                raise _Unfit(f"a first clip had cosine {cosine:.4f} to fp32")
            return cosine

        if self.precision != "fp32":
            # Only a pass is remembered, so that one odd clip does not slow all later runs.
            machine = [platform.node(), cpu_has("vnni"), cpu_has("bf16")]
            remembered(["faithful", machine, self._weights.sha256, self.describe()], check)

    def _encode(self, clips: list[Pixels]) -> tuple[Vectors, Vectors]:
        videos, frames = self._tower(torch.from_numpy(np.stack(clips)))
        return videos.cpu().numpy(), frames.cpu().numpy()

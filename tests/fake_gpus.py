"""GPUs that compute on the CPU, and fail when told to. They stand in for the parts of torch that GIL calls."""

import threading
from collections import Counter

import torch


def out_of_memory():
    return torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")


class FakeGpus:
    """`fail(index, stage, tensor)` may raise. A stage is `start`, `kernel`, `weights` or `clips`."""

    def __init__(self, monkeypatch, count, fail=lambda index, stage, tensor: None):
        self.fail, self.clips, self._lock = fail, Counter(), threading.Lock()
        to, empty = torch.Tensor.to, torch.empty

        def move(tensor, *arguments, **options):
            if not (arguments and isinstance(device := arguments[0], torch.device) and device.type == "cuda"):
                return to(tensor, *arguments, **options)
            stage = "clips" if tensor.dtype == torch.uint8 else "weights" if arguments[1:] else "kernel"
            self.fail(device.index, stage, tensor)
            if stage == "clips":
                with self._lock:
                    self.clips[device.index] += len(tensor)
            return to(tensor, "cpu", *arguments[1:])

        monkeypatch.setattr(torch.Tensor, "to", move)
        monkeypatch.setattr(torch, "empty", lambda *sizes, pin_memory=False, **options: empty(*sizes, **options))
        for name, stand_in in {
            "is_available": lambda: True,
            "device_count": lambda: count,
            "get_device_name": lambda device: f"Fake {device.index}",
            "Stream": lambda device: self.fail(device.index, "start", None),
            "set_stream": lambda stream: None,
            "synchronize": lambda device: None,
            "empty_cache": lambda: None,
        }.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)

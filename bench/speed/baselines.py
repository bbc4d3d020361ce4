"""X-CLIP from stock parts: `python -m gil.bench.speed.baselines recipe|expert MODEL_FOLDER CLIPS.json OUT.npy DEVICE`.

`recipe` follows the transformers documentation: PyAV, the model's processor, fp32, clip by clip. `expert` puts
the same behind a DataLoader, in batches and in the fastest precision that torch has here. Both use nothing of
GIL, and take the frames that GIL takes, so that the vectors can be compared.
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from transformers import AutoProcessor, XCLIPModel


class ProcessedClips(Dataset[torch.Tensor]):
    def __init__(self, folder: str, clip_list: str) -> None:
        self._processor = AutoProcessor.from_pretrained(folder).image_processor
        self._clips = json.loads(Path(clip_list).read_bytes())

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, number: int) -> torch.Tensor:
        path, indices = self._clips[number]
        with av.open(path) as container:
            kept = {}
            for index, frame in enumerate(container.decode(video=0)):
                if index in indices:
                    kept[index] = frame.to_ndarray(format="rgb24")
                if index == indices[-1]:
                    break
        return self._processor([kept[index] for index in indices], return_tensors="pt").pixel_values[0]


def main(kind: str, folder: str, clip_list: str, out: str, device: str) -> None:
    clips, dtype = ProcessedClips(folder, clip_list), torch.float32
    loader = DataLoader(clips)
    # Under Python's default on Linux, forkserver, each worker would import torch and transformers again.
    in_workers = partial(DataLoader, clips, multiprocessing_context="fork" if sys.platform == "linux" else None)
    if kind == "expert" and device != "cpu":
        loader, dtype = in_workers(32, num_workers=torch.get_num_threads(), pin_memory=True), torch.float16
    elif kind == "expert":
        loader = in_workers(8, num_workers=max(torch.get_num_threads() // 2, 2))
        dtype = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
    batches = iter(loader)  # its workers start now, while the model loads
    model: Any = XCLIPModel.from_pretrained(folder, dtype=dtype)
    model.to(device)
    with torch.inference_mode():
        placed = (pixels.to(device, non_blocking=True).to(dtype) for pixels in batches)
        vectors = [model.get_video_features(pixels).pooler_output for pixels in placed]
    np.save(out, torch.cat(vectors).float().cpu().numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])

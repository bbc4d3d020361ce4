"""The baseline: X-CLIP as the transformers documentation uses it. PyAV, the model's processor, fp32, clip by clip.

Run as `python recipe.py MODEL_FOLDER CLIP_LIST.json OUT.npy DEVICE`. It uses nothing of GIL, and takes the
frames that GIL takes, so that the two sets of vectors can be compared.
"""

import json
import sys
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from transformers import AutoProcessor, XCLIPModel


def read_frames(path: str, indices: list[int]) -> list[Any]:
    with av.open(path, metadata_errors="ignore") as container:
        kept = {}
        for index, frame in enumerate(container.decode(video=0)):
            if index in indices:
                kept[index] = frame.to_ndarray(format="rgb24")
            if index == indices[-1]:
                break
    return [kept[index] for index in indices]


def main(folder: str, clip_list: str, out: str, device: str) -> None:
    device = ("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device
    processor = AutoProcessor.from_pretrained(folder)
    model: Any = XCLIPModel.from_pretrained(folder, dtype=torch.float32)
    model.to(device)
    vectors = []
    with torch.inference_mode():
        for path, indices in json.loads(Path(clip_list).read_bytes()):
            pixels = processor.image_processor(read_frames(path, indices), return_tensors="pt").pixel_values
            vectors.append(model.get_video_features(pixels.to(device)).pooler_output[0].cpu().numpy())
    np.save(out, np.stack(vectors))


if __name__ == "__main__":
    main(*sys.argv[1:])

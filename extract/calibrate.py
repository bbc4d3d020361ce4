"""Measure the int8 statistics that ship: `python -m gil.extract.calibrate BACKBONE OUT.npz VIDEO...`"""

from pathlib import Path

import typer

from gil.extract.backbones import get_backbone
from gil.extract.decode import read_frames
from gil.extract.int8_layers import measure_calibration, save_calibration
from gil.extract.pretrained import load_pretrained
from gil.extract.weights import find_weights


def calibrate(backbone: str, out: Path, videos: list[Path]) -> None:
    record = get_backbone(backbone)
    weights = find_weights(record)
    clips = (read_frames(video, record.preprocessing) for video in videos)
    save_calibration(out, measure_calibration(load_pretrained(record, weights), clips), weights.sha256)


if __name__ == "__main__":
    typer.run(calibrate)

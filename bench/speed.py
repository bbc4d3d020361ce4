"""Whole extraction jobs side by side: each in a new process, from its start to its vectors on the disk."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import psutil

from gil.cache_format import schema
from gil.cache_format.errors import GilError, InputError
from gil.cache_format.names import dataset_name
from gil.cache_format.reader import Store
from gil.extract.backbones import Backbone, get_backbone
from gil.extract.datasets import list_dataset
from gil.extract.decode import ClipError, count_frames, sample_indices
from gil.extract.listing import Clip
from gil.extract.weights import find_weights


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int  # resident, summed over the job's processes


@dataclass(frozen=True)
class SpeedReport:
    clips: int
    precision: str
    device: str
    recipe: Timing
    gil: Timing
    mean_cosine: float  # of GIL's vectors to the recipe's
    worst_cosine: float

    @property
    def ratio(self) -> float:
        return self.recipe.seconds / self.gil.seconds


def measure_speed(
    dataset: str,
    videos: Path | None,
    backbone_name: str,
    count: int,
    precision: str = "auto",
    device: str = "auto",
    weights_folder: Path | None = None,
    note: Callable[[str], None] = lambda _: None,
) -> SpeedReport:
    backbone, dataset = get_backbone(backbone_name), dataset_name(dataset)
    if backbone.family != "xclip":
        raise InputError(f"The transformers recipe is X-CLIP's, so {backbone.name} has no baseline. Use xclip-b32.")
    listing = list_dataset(dataset, videos or Path("data", dataset))
    weights = find_weights(backbone, weights_folder)  # a download is no part of either job
    chosen = _choose(listing.root, listing.clips, count, backbone)

    with tempfile.TemporaryDirectory(prefix="gil-bench-") as name:
        scratch = Path(name)
        # The recipe is spared counting frames, which GIL does for itself.
        (scratch / "clips.json").write_text(json.dumps([(path, indices) for path, (_, indices) in chosen.items()]))
        with (scratch / "clips.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("path", "label"), *((path, label) for path, (label, _) in chosen.items())])

        note(f"Timing gil-extract on {len(chosen)} clips.")
        options = {"dataset": dataset, "backbone": backbone.name, "videos": scratch / "clips.csv", "cache": scratch}
        options |= {"precision": precision, "device": device, "weights": weights.folder}
        gil = _time("-m", "gil.cli.extract", *(f"--{key}={value}" for key, value in options.items()))
        note("Timing the transformers recipe on the same clips.")
        recipe = _time("-m", "gil.bench.recipe", weights.folder, scratch / "clips.json", scratch / "recipe.npy", device)

        store = Store(schema.store_path(scratch, backbone.name, dataset))
        ours, theirs = store.read_vectors(np.arange(len(chosen))), np.load(scratch / "recipe.npy")
    cosines = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    run = store.provenance.runs[0]
    return SpeedReport(
        len(chosen), run["precision"], run["device"], recipe, gil, float(cosines.mean()), float(cosines.min())
    )


def _choose(root: Path, clips: list[Clip], count: int, backbone: Backbone) -> dict[str, tuple[str, list[int]]]:
    """Readable clips at random, in the order of their paths: path -> label and frame indices.

    Reading them here also puts them in the system's file cache for both jobs alike.
    """
    chosen = {}
    for index in np.random.RandomState(0).permutation(len(clips)):
        path = (root / clips[index].id).absolute()
        with suppress(ClipError, av.FFmpegError, OSError):
            indices = sample_indices(count_frames(path, backbone.preprocessing), backbone.preprocessing.frames)
            chosen[path.as_posix()] = clips[index].label, indices
        if len(chosen) == count:
            break
    if not chosen:
        raise InputError(f"No clip in {root} can be read. `gil-extract` says why.")
    return dict(sorted(chosen.items()))


def _time(*arguments: object) -> Timing:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started, peak = time.perf_counter(), 0
        job = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        try:
            while job.poll() is None:
                with suppress(psutil.Error):
                    process = psutil.Process(job.pid)
                    peak = max(
                        peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
                    )
                with suppress(subprocess.TimeoutExpired):
                    job.wait(0.2)
        finally:
            job.kill()
        seconds = time.perf_counter() - started
        if job.returncode:
            log.seek(0)
            last_line = log.read().strip().rpartition("\n")[2]
            raise GilError(f"{arguments[1]} failed: {last_line}")
    return Timing(seconds, peak)

"""`gil-train` at full size, beside the same `gil-paper` run as research code runs it."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gil.bench.speed.generated import write_generated_store
from gil.bench.speed.timing import Timing, time_python
from gil.cache_format import schema
from gil.cache_format.callbacks import Note, ignore
from gil.extract.backbones.registry import DEFAULT_BACKBONE
from gil.trainer.jobs.job import Assignment, run_trials
from gil.trainer.jobs.planning import create_jobs
from gil.trainer.learning.method import Trainer
from gil.trainer.learning.networks import unoptimised
from gil.trainer.methods.gil import GIL_PAPER
from gil.trainer.options import TrainSettings

_SPLITS, _SETTINGS = 10, ("--setting=zsl", "--setting=gzsl")
# dataset -> clips and classes
_SIZES = {"target": (13_320, 101), "kinetics400": (240_000, 400)}


@dataclass(frozen=True)
class TrainerReport:
    clips: dict[str, int]
    steps: dict[str, int]  # of gil-paper, in the baseline and out of it
    baseline_split_seconds: float
    baseline_seconds: float  # extrapolated: its splits share nothing, so each takes as long
    methods: dict[str, Timing]
    ratios: dict[str, float]


def measure_trainer_speed(scale: float, device: str, changes: dict[str, str], note: Note = ignore) -> TrainerReport:
    paper, methods = GIL_PAPER.changed(changes, "--set"), {}
    with tempfile.TemporaryDirectory(prefix="gil-bench-") as name:
        cache, clips = Path(name), dict[str, int]()
        for dataset, (count, classes) in _SIZES.items():
            clips[dataset] = max(round(count * scale), 5 * classes)
            rows = np.arange(clips[dataset])
            table = schema.create_table(
                clip=[f"{dataset}/{row}" for row in rows],
                label=[f"{dataset} {row * classes // len(rows):03}" for row in rows],
                checksum=[f"{dataset}{row}" for row in rows],
                status=[schema.DONE] * len(rows),
            )
            write_generated_store(schema.store_path(cache, DEFAULT_BACKBONE, dataset), table, {schema.FEATURES: (512,)})
        for method in ("gil", "gil-paper"):
            note(f"Timing gil-train --method {method}.")
            options = [f"--cache={cache}", f"--method={method}", f"--device={device}", f"--out={cache / method}"]
            options += [f"--set={key}={value}" for key, value in changes.items()]
            methods[method] = time_python("-m", "gil.cli.train", f"--seeds={_SPLITS}", *_SETTINGS, *options)

        note("Timing one split of the baseline.")
        (job,) = create_jobs(TrainSettings(cache, methods=("gil-paper",), seeds=1, device=device))
        started = time.perf_counter()
        with unoptimised():
            list(run_trials(Trainer(paper, job.target, {}), [Assignment(paper, each, 0) for each in job.protocols]))
        seconds = time.perf_counter() - started
    steps = {name: getattr(paper.recipe, name) for name in paper.parameters if name.endswith("_steps")}
    ratios = {method: _SPLITS * seconds / timing.seconds for method, timing in methods.items()}
    return TrainerReport(clips, steps, seconds, _SPLITS * seconds, methods, ratios)

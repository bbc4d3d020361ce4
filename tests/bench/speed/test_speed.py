"""The speed benchmarks, at sizes that say nothing of speed."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
from fake_gpus import FakeGpus, out_of_memory
from support import SMALL, refusal, run

from gil.bench.speed import extraction, training
from gil.extract.backbones.lazy_model import LazyModel


def test_the_speed_benchmark_compares_like_with_like(videos, weights):
    arguments = "--dataset", "own", "--videos", videos, "--weights", weights, "--clips", 3, "--upscale", 72
    report = json.loads(run("bench", "speed", *arguments, "--json"))
    assert report["clips"] == 3
    assert report["worst_cosine"] > 0.999
    for rival in ("recipe", "expert"):
        assert np.isclose(report["ratios"][rival], report[rival]["seconds"] / report["gil"]["seconds"])


def test_the_scale_benchmark():
    small, large = json.loads(run("bench", "scale", "--rows", 3000, "--json"))
    assert (small["rows"], large["rows"]) == (300, 3000)
    assert large["files"] - small["files"] == 4  # two more chunks of each vector array


def test_the_trainer_benchmark(monkeypatch):
    monkeypatch.setattr(training, "_SPLITS", 2)
    monkeypatch.setattr(training, "_SIZES", {"target": (0, 10), "kinetics400": (0, 20)})
    report = json.loads(run("bench", "speed", "--trainer", "--size", 0, *SMALL, "--set", "calibrated=false", "--json"))
    assert report["steps"]["generator_steps"] == 2
    for method, timing in report["methods"].items():
        assert np.isclose(report["ratios"][method], 2 * report["baseline_split_seconds"] / timing["seconds"])


def test_a_backbone_without_a_rival_is_refused():
    assert "has no rival" in refusal("bench", "speed", "--backbone", "clip-b32")
    assert "has no rival" in refusal("bench", "speed", "--backbone", "xclip-b32", "--video-features", ".")


@pytest.mark.parametrize(("full", "device"), [([], "cuda"), ([0], "cuda:1"), ([0, 1], "cpu")])
def test_the_jobs_get_a_device_that_works(full, device, weights, monkeypatch):
    def fail(index, stage, _):
        if index in full and stage == "weights":
            raise out_of_memory()

    FakeGpus(monkeypatch, 2, fail)
    assert extraction._choose_device(LazyModel("xclip-b32", weights), "auto", note := Mock()) == device
    assert note.call_count == len(full)

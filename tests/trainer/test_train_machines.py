"""Training on other people's machines: GPUs that fail, other builds of torch, shared cores and little memory."""

import os
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from support import SMALL, make_store, make_vectors, refusal, run, train

from gil import api
from gil.trainer import devices, sharing_cores
from gil.trainer import run as run_module
from gil.trainer.data import dataset as data
from gil.trainer.jobs import planning
from gil.trainer.learning.learner import seeded
from gil.trainer.learning.networks import Adam, descend, unoptimised
from gil.trainer.methods.cycle.head import Candidates, ResidualHead

BOTH = "--method", "gil", "--method", "gil-paper", *SMALL, "--seeds", 1


@pytest.fixture
def gpus(monkeypatch):
    """Two that torch reports and cannot start. Returns the attempts to start them."""
    attempts = []

    def start(*_):
        attempts.append("start")
        raise RuntimeError("The NVIDIA driver on your system is too old")

    make_store(**make_vectors())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    for module, name in ((torch.cuda, "_lazy_init"), (torch.accelerator, "current_stream")):
        monkeypatch.setattr(module, name, start)
    return attempts


def test_a_run_on_the_cpu_starts_no_gpu(gpus):
    run("train", *BOTH, "--device", "cpu")
    assert gpus == []


def test_a_run_on_a_gpu_seeds_that_one_alone(monkeypatch):
    forked, seeds = [], []
    monkeypatch.setattr(torch.random, "fork_rng", lambda devices: forked.extend(devices) or nullcontext())
    monkeypatch.setattr(torch.cuda, "device", lambda device: seeds.append(device) or nullcontext())
    monkeypatch.setattr(torch.cuda, "manual_seed", seeds.append)
    with seeded(7, gpu := torch.device("cuda:1")):
        assert (forked, seeds) == ([gpu], [gpu, 7])


def test_an_unusable_gpu_leads_to_the_cpu(gpus):
    assert "continues on the CPU" in run("train", *BOTH, "--out", "auto")
    run("train", *BOTH, "--device", "cpu", "--out", "cpu")
    assert Path("auto/results.json").read_text() == Path("cpu/results.json").read_text()
    assert "continues on the CPU" in run("bench", "tables", "--method", "gil", "--only", 7, "--seeds", 1)
    assert "--device cpu" in refusal("train", "--device", "cuda:1")


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("Tried to allocate 2 GiB"), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")],
)
def test_a_gpu_that_fills_up_leaves_the_rest_to_the_cpu(gpus, error, monkeypatch):
    """The GPU is played by the CPU, and fails in the second split."""
    asked, trials, load, run_trials = [], [], planning.load_dataset, run_module.run_trials

    def try_trials(trainer, assignments):
        if (asked[-1], assignments[0].index) == ("cuda", 1):
            raise error
        trials.append((asked[-1], assignments[0].index))
        return run_trials(trainer, assignments)

    monkeypatch.setattr(devices, "_try_device", lambda _: None)
    monkeypatch.setattr(planning, "load_dataset", lambda *place: asked.append(place[3]) or load(*place[:3], "cpu"))
    monkeypatch.setattr(run_module, "run_trials", try_trials)
    assert str(error) in run("train", "--setting", "zsl", "--seeds", 2)
    assert trials == [("cuda", 0)] * 3 + [("cpu", 1)] * 3
    assert len(list(Path("runs").iterdir())) == 1
    error = RuntimeError("a fault of ours")
    with pytest.raises(RuntimeError, match="of ours"):
        api.train(seeds=3)


@pytest.mark.parametrize("hidden", ["private functions", "capabilities", "oneDNN"])
def test_other_builds_of_torch(hidden, monkeypatch):
    make_store(**make_vectors())
    if hidden == "private functions":
        for name in [name for name in vars(torch.cpu) if name.startswith("_is_")]:
            monkeypatch.delattr(torch.cpu, name)
    elif hidden == "capabilities":
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"architecture": "arm64"})
    else:
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
        for name in ("mkldnn", "onednn"):
            monkeypatch.setattr(torch.ops, name, None, raising=False)
    results, _ = train(*BOTH, "--setting", "zsl")
    assert all(entry["metrics"]["accuracy"]["mean"] > 25 for entry in results["results"])


@pytest.mark.parametrize("how", [nullcontext, unoptimised])
def test_adam_takes_torchs_steps(how):
    torch.manual_seed(0)
    inputs, ours = torch.randn(9, 5), torch.randn(3, 5).requires_grad_()
    theirs = ours.detach().clone().requires_grad_()
    with how():
        optimiser, reference = Adam([ours], 0.1, beta1=0.5), torch.optim.Adam([theirs], 0.1, (0.5, 0.999))
    for _ in range(5):
        descend(optimiser, (inputs @ ours.T).sin().sum(), "a test")
        reference.zero_grad()
        (inputs @ theirs.T).sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def python(code, environment=os.environ):
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True).stdout


@pytest.mark.skipif(sys.platform != "linux" or torch.get_num_threads() < 2, reason="needs GNU's OpenMP, and two cores")
def test_threads_stop_spinning_on_contended_cores_even_if_torch_was_imported_first():
    """A thread that spins through these pauses would also spin while another program holds its partner's core."""
    code = """
import time, torch
from gil.trainer import devices, sharing_cores
sharing_cores._is_contended = lambda _: True
def work(_):
    ones, before = torch.ones(2**17), time.process_time()
    for _ in range(100):
        ones.add_(1)
        time.sleep(0.005)
    return time.process_time() - before
print(devices.run_on_device("cpu", work, print), work("cpu"))
"""
    unset = {name: value for name, value in os.environ.items() if name not in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")}
    training, afterwards = map(float, python(code, unset).split())
    assert training < afterwards / 2


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [({1: 5.0, 2: 5.0}, {1: 5.01, 3: 9.0}, False), ({1: 5.0, 2: 5.0}, {1: 5.0, 2: 5.05}, True), ({}, {}, True)],
    ids=["quiet", "a thread waits for a core", "the kernel does not say"],
)
def test_cores_are_contended_when_our_threads_queue_for_them(before, after, expected, monkeypatch):
    monkeypatch.setattr(sharing_cores, "_read_queueing_seconds", iter([before, after]).__next__)
    assert sharing_cores._is_contended(threading.Event()) == expected


def test_the_head_learns_alike_for_many_classes(monkeypatch):
    torch.manual_seed(0)
    anchors, labels = torch.nn.functional.normalize(torch.randn(30, 16)), torch.randint(30, (3, 64))
    batches = [(anchors[each] / 10 + torch.randn(64, 16) / 20, each, torch.full((64,), 1 / 64)) for each in labels]
    candidates, weights = Candidates(torch.arange(30), anchors), []
    for most in (30, 29):
        monkeypatch.setattr(ResidualHead, "_MOST_CLASSES_AS_BASIS", most)
        head = ResidualHead(torch.full((16,), 0.01))
        with unoptimised():
            for _ in range(2):
                head.tune(batches, candidates)
        weights.append(head.create_classifier(candidates, None).layers[0][0])
    assert (weights[0] - torch.eye(16)).abs().max() > 0.01
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of memory")
def test_memory_does_not_grow_as_the_square_of_the_classes():
    make_store(**make_vectors(3000, 5, width=16) | {"label": np.repeat([f"{n:04}" for n in range(3000)], 5)})
    code = """
import psutil
from gil.trainer.run import TrainSettings, train
before = psutil.Process().memory_info().rss
train(TrainSettings(seeds=1, changes={"head_steps": 1, "test_steps": 1}))
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 - before)
"""
    assert int(python(code)) < 1e9


def test_too_many_classes_are_refused_before_a_vector_is_read(monkeypatch):
    store = make_store(**make_vectors(data.MOST_CLASSES + 1, 1, width=2))
    monkeypatch.setattr(type(store), "read_vectors", None)
    assert "20,001 classes, and the limit is 20,000" in refusal("train")

"""Training on a real GPU, on the sample cache's real vectors. Its random numbers are not the CPU's."""

from pathlib import Path

import pytest
import torch
from support import refusal, run, train, write_split
from training import OWN_METHOD, QUICK, TRAINED

from gil.cache_format.reader import Store
from gil.cache_format.schema import SAMPLE_CACHE, store_path
from gil.trainer.methods.registry import METHODS
from gil.trainer.protocols.registry import PROTOCOLS

pytestmark = pytest.mark.gpu
SAMPLE = "--sample", "--dataset", "hmdb51", "--seeds", 1


def list_settings(name):
    able = [each.name for each in PROTOCOLS.values() if name not in METHODS or each.needs in METHODS[name].skills]
    shots = ("--shots", 2) if "few-shot" in able else ()
    tasks = ("--tasks", 2) if "continual-fixed" in able else ()
    classes = Store(store_path(SAMPLE_CACHE, "xclip-b32", "hmdb51")).classes
    split = write_split(classes[::2], classes[1::2])  # else base-to-novel would download its lists
    return *(part for setting in able for part in ("--setting", setting)), *shots, *tasks, *split


def list_accuracies(results):
    return {
        (entry["method"], entry["setting"], name): metric["mean"]
        for entry in results["results"]
        for name, metric in entry["metrics"].items()
        if name in ("accuracy", "H")
    }


def test_gil_and_the_baselines_score_as_on_the_cpu():
    found, exact = (train(*SAMPLE, *list_settings("gil"), "--device", each, out=each)[0] for each in ("cuda", "cpu"))
    assert list_accuracies(found) == pytest.approx(list_accuracies(exact), abs=2)


@pytest.mark.parametrize("name", TRAINED)
def test_every_method_runs_in_every_setting_and_repeats_itself(name):
    quick = [
        part for change in QUICK[1::2] if change.split("=")[0] in METHODS[name].parameters for part in ("--set", change)
    ]
    options = *SAMPLE, "--method", name, *list_settings(name), *quick, "--device", "cuda"
    first, again = (train(*options, out=out) for out in ("first", "again"))
    assert first == again
    assert list_accuracies(first[0])[name, "zsl", "accuracy"] > 20  # twice chance
    (model,) = Path("first/models").glob("*/*/*/*.safetensors")
    assert model.read_bytes() == Path("again", *model.parts[1:]).read_bytes()


def test_the_documented_own_method_scores_as_on_the_cpu():
    Path("on_gpu.py").write_text(OWN_METHOD)
    options = *SAMPLE, "--method", "on_gpu:create", "--pretrain", "kinetics400", *list_settings("on_gpu:create")
    found, exact = (train(*options, "--device", each, out=each)[0] for each in ("cuda", "cpu"))
    assert list_accuracies(found) == pytest.approx(list_accuracies(exact), abs=2)


def test_the_tables_and_figures_are_made():
    only = [part for name in ("table1", "table7", "table13", "figure4", "figure5") for part in ("--only", name)]
    quick = "--set", "hidden=64", "--set", "generator_steps=2"
    said = run("bench", "tables", *SAMPLE, *only, *quick, "--device", "cuda")
    assert "Made: table1, table7, table13, figure4, figure5." in said


def test_a_gpu_that_fills_up_gives_way_to_the_cpu_unless_it_was_named(limit_memory):
    options = *SAMPLE, "--method", "gil-paper", "--setting", "zsl", "--set", "generator_steps=1"
    limit_memory(100 * 2**20)
    assert "--device cpu" in refusal("train", *options, "--device", "cuda")
    assert "Training continues on the CPU" in run("train", *options, "--out", "out")
    assert torch.cuda.memory_stats()["num_ooms"] > 0 and Path("out/results.json").exists()

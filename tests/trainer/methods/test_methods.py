"""What holds for every method."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import make_pretraining_texts, make_store, make_vectors, means, refusal, train, write_split
from training import QUICK, TRAINED, create_trainer, load

from gil.trainer.data.dataset import Dataset
from gil.trainer.learning.method import Skill
from gil.trainer.learning.network_learner import Reservoir
from gil.trainer.methods.registry import METHODS
from gil.trainer.model_file import load_model

IN_STEPS = [name for name in TRAINED if Skill.CONTINUE in METHODS[name].skills]
CONTINUAL = "continual-fixed", "continual-dynamic"
BOTH_CONTINUAL = [part for setting in CONTINUAL for part in ("--setting", setting)]


def choose(methods):
    return [part for name in methods for part in ("--method", name)]


@pytest.mark.parametrize("pretraining", ["none", "texts"])
def test_every_method_learns_and_none_sees_an_unseen_label(pretraining):
    vectors = make_vectors(classes=12, width=16) | {"pretraining_texts": make_pretraining_texts(16)}
    vectors["pretraining_texts"][40:] = vectors["texts"][0]  # which overlap, and so keep it quick
    vectors["sentences"] = list(vectors["texts"][:, None] + np.random.default_rng(1).normal(size=(12, 3, 16)) / 9)
    split = write_split([f"class{index:02}" for index in range(9)], ["class09", "class10", "class11"])
    shuffled = np.concatenate([vectors["label"][:135], np.random.default_rng(0).permutation(vectors["label"][135:])])
    runs, high_rate = [], ("--set", "rate=0.001", "--set", "pretrained_rate_share=1")  # for so few steps
    for labels in (shuffled, vectors["label"]):
        dataset = Dataset(make_store(**vectors | {"label": labels}), torch.device("cpu"))
        results, rows = train(*choose(TRAINED), *QUICK, *split, "--pretrain", pretraining, *high_rate)
        runs.append([row["predicted"] for row in rows])
    assert runs[0] == runs[1]
    given = {results["data"][0]["methods"][name]["terms"]["pre-training"] for name in TRAINED}
    assert len(given) == 1 and pretraining in given.pop()
    for name in TRAINED:
        scores = load_model(Path("out/models/xclip-b32/toy", name)).classifier.scores(dataset.features)
        assert (scores.argmax(1).numpy() == dataset.labels).mean() > 3 / 12, name


@given(st.integers(0, 30), st.lists(st.integers(1, 20), min_size=1, max_size=5))
def test_a_reservoir_never_outgrows_its_size(size, tasks):
    reservoir, offered = Reservoir(size), torch.arange(sum(tasks))
    for task in offered.split(tasks):
        reservoir.offer(task)
    (kept,) = reservoir.with_kept(offered[:0])
    assert len(set(kept.tolist())) == min(size, len(offered)) == reservoir.bytes // 8


def test_a_reservoir_is_fair_to_early_tasks():
    torch.manual_seed(0)
    reservoir = Reservoir(1000)
    for task in range(4):
        reservoir.offer(torch.full((2000,), task))
    assert (torch.bincount(reservoir.with_kept(torch.zeros(0).long())[0]) - 250).abs().max() < 50


@pytest.mark.parametrize("name", IN_STEPS)
def test_a_learner_lets_go_of_earlier_tasks(name):
    trainer = create_trainer(name, load(make_store(**make_vectors(classes=12))), reservoir=10)
    everything, learner, tasks = trainer.everything, trainer.start(0), []
    for classes in np.arange(9).reshape(3, 3):
        task = everything.of_classes(classes)
        tasks.append(weakref.ref(task.features))
        learner.learn(task)
        learner.generalised_for_test(everything.semantics[9:])
    del task
    gc.collect()
    assert [task() for task in tasks[:-1]] == [None, None]
    if name == "main":
        assert learner.memory_bytes == 10 * (24 * 4 + 8)


def test_every_stepwise_method_runs_in_both_continual_settings():
    make_store(**make_vectors())
    results, _ = train(*choose(IN_STEPS), *QUICK, *BOTH_CONTINUAL, "--tasks", 2, "--seeds", 1)
    memory = {name: means(results, name, "continual-dynamic")["memory_bytes"] for name in IN_STEPS}
    assert [name for name in IN_STEPS if not memory[name]] == ["sequential"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "wgan", "--setting", "continual-fixed"], "wgan cannot run in continual-fixed"),
        (["--method", "main", "--setting", "transductive"], "main cannot run in transductive"),
        (["--setting", "continual-dynamic", "--tasks", 5], "too few classes for 5 tasks"),
        (["--tasks", 3], "--tasks is for"),
        (["--method", "main", "--set", "depth=4"], "less than or equal to 3"),
        (["--method", "main", "--set", "replay=real"], "no parameter 'replay'"),
        (["--method", "xclip-classifier"], "--patch-tokens"),
        (["--splits", "proposed"], "came with no splits"),
        (["--backbone", "xclip-b32+clip-b32"], "no store clip-b32"),
    ],
)
def test_what_cannot_run_is_refused_first(arguments, message):
    make_store(**make_vectors())
    assert message in refusal("train", *arguments)
    assert not Path("runs").exists()

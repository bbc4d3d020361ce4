"""Correcting a model with --continue-from."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import FIXTURES, make_store, make_vectors, refusal, run, snapshot

from gil import api
from gil.trainer.data.dataset import Examples
from gil.trainer.learning.memory import Memory
from gil.trainer.model_file import find_model, load_model

KINDS = pytest.mark.parametrize("setting", ["supervised", "gzsl"])


def store_rows(vectors, rows):
    shutil.rmtree("cache", ignore_errors=True)
    present = np.isin(sorted(set(vectors["label"])), vectors["label"][rows])
    make_store(features=vectors["features"][rows], label=vectors["label"][rows], texts=vectors["texts"][present])


def answer(folder, features):
    model = load_model(find_model(Path(folder)))
    scores = model.classifier.scores(torch.nn.functional.normalize(torch.tensor(features).float()))
    return np.array(model.classes)[scores.argmax(1)]


def test_ten_rounds_end_where_training_at_once_does():
    vectors = make_vectors(classes=4, clips=100, width=5)
    *rounds, test = np.array_split(np.random.default_rng(0).permutation(400), np.arange(1, 11) * 20)
    store_rows(vectors, rounds[0])
    model = api.train(settings=["supervised"]).models[0]
    for rows in rounds[1:]:
        store_rows(vectors, rows)
        taught = api.teach(model)
        model = taught.models[0]
    assert taught.results["results"][0]["clips"] == 200
    store_rows(vectors, np.concatenate(rounds))
    at_once = api.train(settings=["supervised"]).models[0]
    assert (answer(model, vectors["features"][test]) == answer(at_once, vectors["features"][test])).mean() > 0.98


def test_a_clip_that_is_taught_again_takes_its_new_label():
    vectors = make_vectors(classes=3)
    store_rows(vectors | {"label": np.where(np.arange(45) < 10, "class01", vectors["label"])}, np.arange(45))
    run("train", "--out", "first")
    assert set(answer("first", vectors["features"][:10])) != {"class00"}
    store_rows(vectors, np.arange(10))
    assert "on 45 clips" in run("train", "--continue-from", "first", "--out", "second")
    assert (answer("second", vectors["features"]) == vectors["label"]).all()


@KINDS
def test_new_clips_of_a_known_class_are_learned(setting):
    vectors = make_vectors(classes=6, clips=60)
    vectors["texts"] = np.random.default_rng(1).normal(size=(6, 24)) + 3
    vectors["features"][30:60] = make_vectors(classes=1, clips=30, seed=2)["features"]  # as from another camera
    store_rows(vectors, np.flatnonzero(np.arange(360) % 60 < 10))
    run("train", "--setting", setting, "--seeds", 1, "--out", "first")
    store_rows(vectors, np.arange(30, 50))
    assert "% right on" in run("train", "--continue-from", "first", "--out", "second")
    before, after = ((answer(each, vectors["features"][50:60]) == "class00").mean() for each in ("first", "second"))
    assert before < 0.6 < after


@KINDS
def test_classes_are_dropped_and_renamed(setting):
    vectors = make_vectors(classes=4)
    make_store(**vectors)
    run("train", "--setting", setting, "--seeds", 1, "--out", "first")
    before, edits = snapshot("first"), ("--drop", "Class01", "--rename", "class00=zebra crossing")
    run("train", "--continue-from", "first", *edits, "--dataset", "toy", "--out", "with clips")
    shutil.rmtree("cache")
    run("train", "--continue-from", "first", *edits, "--out", "without")
    for folder in ("with clips", "without"):
        assert load_model(find_model(Path(folder))).classes == ["zebra crossing", "class02", "class03"]
        assert (answer(folder, vectors["features"][:15]) == "zebra crossing").mean() > 0.9
    run("train", "--continue-from", "first", "--drop", "class02", "--out", "without", "--overwrite")
    assert snapshot("first") == before


def test_renaming_to_another_class_joins_them():
    vectors = make_vectors(classes=3)
    make_store(**vectors)
    model = api.teach(api.train().models[0], rename={"class00": "CLASS02"}).models[0]
    assert answer(model, vectors["features"]).tolist() == [*["class02"] * 15, *["class01"] * 15, *["class02"] * 15]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        (["--drop", "nonsense"], "no class 'nonsense'"),
        (["--rename", "class00"], "OLD=NEW"),
        (["--rename", "class00=a", "--rename", "class00=b"], "two names"),
        (["--rename", "class00=a", "--drop", "class00"], "two things"),
        (["--drop", "class00"], "fewer than two"),
    ],
)
def test_edits_that_make_no_sense_are_refused(edits, message):
    make_store(**make_vectors(classes=2))
    run("train", "--out", "first")
    assert message in refusal("train", "--continue-from", "first", *edits)
    assert "--continue-from" in refusal("train", *edits)


def test_vectors_of_another_width_are_refused():
    make_store(**make_vectors(classes=2))
    run("train", "--out", "first")
    make_store(**make_vectors(classes=2, width=8))
    assert "width 8" in refusal("train", "--continue-from", "first")
    assert "width 8" in refusal("predict", "--dataset", "toy", "--model", "first")


def test_a_merged_memory_is_that_of_all_the_clips():
    features, labels = torch.randn(30, 4, generator=torch.manual_seed(0)), torch.arange(30) % 3
    everything = Examples(features, labels, np.arange(30), torch.eye(3))
    late = np.array([row for row in range(12, 30) if row % 3])
    early = Memory.of(everything.take(np.setdiff1d(np.arange(30), late), np.arange(3)))
    merged = early.merged(torch.tensor([2, 1]), Memory.of(everything.take(late, np.array([2, 1]))))
    torch.testing.assert_close(vars(merged), vars(Memory.of(everything)))


def test_a_model_of_format_2_opens():
    """It learned the first three classes of `make_vectors()`."""
    vectors, model = make_vectors(), load_model(FIXTURES / "format-2/model")
    scores = model.classifier.scores(vectors["features"][:45])
    np.testing.assert_allclose(scores, np.load(FIXTURES / "format-2/scores.npy"), atol=1e-3)
    store_rows(vectors, np.arange(45, 120))
    run("train", "--continue-from", FIXTURES / "format-2/model", "--out", "out")
    assert (answer("out", vectors["features"]) == vectors["label"]).mean() > 0.95

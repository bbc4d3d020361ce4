"""The supervised model and "none of these" on real vectors."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import FIXTURES, make_store, means, run, train

from gil import api
from gil.bench import own_classes
from gil.cache_format.reader import Store
from gil.cache_format.schema import SAMPLE_CACHE
from gil.trainer.data.dataset import Dataset
from gil.trainer.supervised.labelled import LabelledClips


def store_fights(**columns):
    with np.load(FIXTURES / "fights/xclip-b32.npz") as arrays:
        make_store(
            features=arrays["features"],
            frames=arrays["frame_features"],
            texts=arrays["text_descriptions"],
            label=arrays["labels"],
            pretraining_texts=Store(SAMPLE_CACHE / "xclip-b32/hmdb51.zarr").read_array("pretraining_texts"),
            **columns,
        )


def test_inferred_groups_give_the_score_of_the_true_recordings():
    scores = []
    for columns in ({}, {"group": (FIXTURES / "fights/recordings.txt").read_text().split()}):
        store_fights(**columns)
        scores.append(means(train()[0], "gil", "supervised")["accuracy"])
    assert scores[0] == pytest.approx(scores[1], abs=3) and scores[1] > 76


def test_a_few_clips_are_worth_more_to_gil_than_to_its_rivals():
    store_fights(group=(FIXTURES / "fights/recordings.txt").read_text().split())
    accuracies = json.loads(run("bench", "own-classes", "--seeds", 5, "--json"))["accuracies"]
    best = np.max([accuracies[name] for name in ("linear-probe", "tip-adapter", "nearest-mean")], axis=0)
    assert (accuracies["gil"] - best)[:3].mean() > 3
    assert accuracies["gil"][-1] > accuracies["texts, reading no negation"][-1]


@pytest.mark.parametrize(("dataset", "refused"), [("ucf101", 90), ("hmdb51", 65)])
def test_other_classes_are_refused(dataset, refused):
    clips = LabelledClips(Dataset(Store(SAMPLE_CACHE / f"xclip-b32/{dataset}.zarr"), torch.device("cpu")))
    draws = [own_classes.measure_refusals(clips, *own_classes.hold_out(clips, seed), seed) for seed in range(3)]
    assert (np.mean([each for draw in draws for each in draw], axis=0) > [91, refused]).all()


@pytest.mark.real
@pytest.mark.parametrize("negative", ["noFight", "normal"])
def test_names_alone_find_the_fights(negative):
    run("cache", "import", FIXTURES / "fights/xclip-b32.npz", "--dataset", "fights", "--backbone", "xclip-b32")
    clips = api.label(classes=["fight", negative])
    assert (
        np.mean([(clip.ranking[0][0] == "fight") == (Path(clip.clip).parent.name == "fight") for clip in clips]) > 0.72
    )


@pytest.mark.real
def test_names_alone_keep_their_clips_and_refuse_many_others():
    names = ["Archery", "PullUps", "BabyCrawling"]
    clips = api.label(SAMPLE_CACHE, "ucf101", names)
    is_own = np.array([clip.labels[0] in names for clip in clips])
    is_refused = np.array([clip.ranking[0][0] == "none of these" for clip in clips])
    assert is_refused[is_own].mean() < 0.03 and is_refused[~is_own].mean() > 0.5

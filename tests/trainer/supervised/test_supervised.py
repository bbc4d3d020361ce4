"""The supervised setting, through the command."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import SMALL, make_store, make_vectors, means, refusal, run, train

from gil.cache_format import schema
from gil.trainer.model_file import find_model, load_model

ONLY = "--setting", "supervised"


def score(*arguments):
    return means(train(*arguments)[0], "gil", "supervised")["accuracy"]


def entry_of(results):
    return next(each for each in results["results"] if (each["method"], each["setting"]) == ("gil", "supervised"))


def ungrouped(vectors):
    return {key: value for key, value in vectors.items() if key != "group"}


def test_two_clips_of_two_classes_are_enough():
    make_store(**ungrouped(make_vectors(classes=2, clips=2)))
    said = run("train", "--out", "my run")
    assert "Use it with: gil-predict VIDEO --model 'my run'" in said and "zsl" not in said
    results, rows = train()
    assert sorted(row["clip"] for row in rows if row["method"] == "gil") == ["0.mp4", "1.mp4", "2.mp4", "3.mp4"]
    assert {row["setting"] for row in rows} == {"supervised"}
    assert entry_of(results)["metrics"]["accuracy"]["interval"][0] < 55


@pytest.mark.parametrize(
    ("dataset", "more", "settings"),
    [
        ("toy", (), ["supervised", "zsl", "gzsl"]),
        ("toy", ("--splits", "all"), ["zsl"]),
        ("toy", ("--method", "gil", "--method", "wgan", *SMALL), ["zsl", "gzsl"]),
        ("hmdb51", (), ["zsl", "gzsl"]),
    ],
)
def test_it_is_a_default_for_ones_own_dataset_alone(dataset, more, settings):
    make_store(dataset, **make_vectors())
    (data,) = train("--seeds", 2, *more)[0]["data"]
    assert data["settings"] == settings and data["splits"][0]["unseen"]
    assert json.loads(Path("out/models/xclip-b32", dataset, "gil/model.json").read_text())["gil_model_format"] == (
        2 if "supervised" in settings else 1
    )


def test_recordings_that_look_alike_are_not_split():
    """Each recording has a look of its own, and its class is arbitrary. Shuffled folds would score 100."""
    random = np.random.default_rng(0)
    features = random.normal(size=(40, 64)).repeat(4, axis=0) + 0.2 * random.normal(size=(160, 64))
    vectors = {"features": features, "texts": random.normal(size=(2, 64)), "label": np.repeat(["a", "b"], 80)}
    make_store(**vectors)
    assert score() < 70 and "160 clips in 40 groups" in run("train", "--out", "out")
    make_store(**vectors, group=[f"g{row}" for row in range(160)])
    assert score() > 95


def test_one_recording_of_each_class_is_scored_with_a_warning():
    vectors = make_vectors(classes=2)
    make_store(**vectors | {"group": vectors["label"]})
    assert "the groups were set aside" in run("train")


@pytest.mark.parametrize("recordings", [1, 5])
def test_stretches_that_overlap_or_share_a_recording_are_tested_together(recordings):
    """Each clip overlaps one other, which looks the same and has its arbitrary class."""
    random = np.random.default_rng(0)
    starts = [10 * (row // 2) + row % 2 for row in range(80)]
    clips = [f"{row // 2 % recordings}.mp4#t={start},{start + 2}" for row, start in enumerate(starts)]
    features = random.normal(size=(40, 64)).repeat(2, axis=0) + 0.01 * random.normal(size=(80, 64))
    make_store(features=features, texts=np.ones((2, 64)), label=np.repeat(["a", "b"], 40), clip=clips)
    assert score() < 75
    assert ("groups were set aside" in run("train", "--out", "out")) == (recordings == 1)


def test_a_test_subset_scores_the_very_model():
    vectors = make_vectors(classes=3, width=6)
    make_store(**vectors, subset=np.tile(["train"] * 8 + ["test"] * 6 + ["unused"], 3))
    rows = [row for row in train()[1] if row["method"] == "gil"]
    model = load_model(find_model(Path("out")))
    assert (len(model.classifier.syllabus.exemplars), len(rows)) == (24, 18)
    features = vectors["features"][[int(Path(row["clip"]).stem) for row in rows]]
    assert [model.classes[best] for best in model.classifier.scores(features).argmax(1)] == [
        row["predicted"] for row in rows
    ]


def test_names_count_for_what_they_are_worth():
    vectors = make_vectors(classes=6, clips=3, width=48)
    vectors["features"] += 2 * np.random.default_rng(1).normal(size=vectors["features"].shape)
    scores = []
    for texts in (vectors["texts"], np.roll(vectors["texts"], 1, axis=0), np.ones((6, 48))):
        make_store(**ungrouped(vectors) | {"texts": texts})
        scores.append(score(*ONLY))
    true, misleading, meaningless = scores
    assert true > meaningless + 10 and misleading > meaningless - 6


def test_the_order_of_frames_tells_two_classes_apart():
    random = np.random.default_rng(0)
    scenes, change = random.normal(size=(30, 1, 24)), np.linspace(-1, 1, 8)[:, None] * random.normal(size=24)
    frames = scenes + 0.3 * np.repeat([1, -1], 15)[:, None, None] * change
    vectors = {"features": scenes[:, 0], "texts": np.ones((2, 24)), "label": np.repeat(["sit", "stand"], 15)}
    make_store(**vectors)
    assert score() < 75
    make_store(**vectors, frames=frames.astype(np.float16))
    assert score() > 90


def test_a_rare_class_is_found_as_often_as_a_common_one():
    features = np.random.default_rng(0).normal(size=(440, 8))
    features[:400, 0] += 2.5
    make_store(features=features + 5, texts=np.ones((2, 8)), label=np.repeat(["common", "rare"], [400, 40]))
    common, rare = entry_of(train()[0])["classes"]
    assert abs(common["recall"] - rare["recall"]) < 25 and rare["precision"] < common["precision"]


def test_several_labels_are_scored_by_map():
    random = np.random.default_rng(0)
    shown, texts = random.random((90, 3)) < 0.5, random.normal(size=(3, 24))
    shown[:, 0] |= shown[:, 2]  # so that the last class is no clip's first
    labels = [schema.pack_labels(np.array(["a", "b", "c"])[each]) for each in shown]
    first, others = zip(*labels, strict=True)
    make_store(features=shown @ texts + random.normal(size=(90, 24)), texts=texts, label=first, other_labels=others)
    results, rows = train()
    assert means(results, "gil", "supervised")["mAP"] > 95 and "a; b; c" in {row["label"] for row in rows}
    assert f"{np.sum(~shown.any(1))} clips have no class, and were left out." in results["data"][0]["notes"]
    found = json.loads(run("predict", "--dataset", "toy", "--model", "out", "--json", "--no-reject"))
    chances = [{each["class"]: each["probability"] for each in clip["predictions"]} for clip in found]
    assert (np.array([[each[name] > 0.5 for name in "abc"] for each in chances]) == shown).mean() > 0.9
    assert "several labels" in refusal("train", "--setting", "zsl")
    assert "main cannot learn" in refusal("train", "--method", "main")


def test_the_wanted_thresholds_are_given():
    make_store(**make_vectors(classes=2, width=3))
    rows = entry_of(train("--recall", 99, "--false-alarms", 20)[0])["thresholds"]["rows"]
    assert [row["wanted"] for row in rows] == ["recall 99%", "false alarms 20%"]
    assert "in percent" in refusal("train", "--recall", 0.9)


def test_other_methods_run_in_it():
    make_store(**make_vectors(classes=2))
    results, _ = train("--method", "gil-paper", *SMALL)
    assert means(results, "gil-paper", "supervised")["accuracy"] > 90


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (make_vectors(classes=1), "it takes two classes"),
        (make_vectors(classes=2, clips=1), "two clips or more"),
        (make_vectors(classes=1001, clips=1, width=2), "up to 1,000 classes"),
        (make_vectors(classes=1) | {"label": [""] * 15, "texts": np.zeros((0, 24))}, "No clip of"),
    ],
)
def test_what_cannot_be_learned_is_refused(vectors, message):
    make_store(**vectors)
    assert message in refusal("train", *ONLY)


def test_the_report_shows_pictures_and_the_trainer_loads_no_decoder(options, videos):
    (videos / "jump").rename(videos / "<img src=x>")
    run("extract", *options)
    script = "import sys; from gil.cli.train import app; app(standalone_mode=False); assert 'av' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, *ONLY, "--out", "out"], check=True, capture_output=True)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert page.count("data:image/jpeg;base64,/9j/") == page.count("<figure>") == 8 and "<img src=x>" not in page


def test_a_wrong_label_is_listed():
    vectors = make_vectors(classes=2, clips=60)
    vectors["label"][7] = "class01"
    make_store(**vectors)
    assert [each["clip"] for each in entry_of(train()[0])["review"]["likely_wrong_labels"]] == ["7.mp4"]


def test_the_benchmark_compares_the_rivals():
    make_store(**make_vectors(classes=5))
    report = json.loads(run("bench", "own-classes", "--seeds", 1, "--json"))
    assert set(report["accuracies"]) == {"text-descriptions", "linear-probe", "tip-adapter", "nearest-mean", "gil"}
    assert min(report["accuracies"]["gil"]) > 80 and report["kept"] > 80

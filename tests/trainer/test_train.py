import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import NAMES, SMALL, make_store, make_vectors, means, refusal, run, snapshot, train, write_split
from training import record_fits

from gil.cache_format.errors import InputError
from gil.trainer import run as run_module
from gil.trainer.data.dataset import Dataset
from gil.trainer.methods.cycle import generator
from gil.trainer.model_file import load_model

BOTH = ["--method", "gil", "--method", "gil-paper", *SMALL]


def test_scores_follow_from_the_predictions():
    vectors = make_vectors()
    make_store(**{key: values if key == "texts" else values[7:] for key, values in vectors.items()})  # uneven classes
    results, rows = train(*write_split())
    assert list(rows[0]) == ["dataset", "backbone", "method", "setting", "split", "clip", "label", "predicted"]

    def accuracy(setting, classes):
        tested = [row for row in rows if (row["method"], row["setting"]) == ("gil", setting)]
        return 100 * np.mean(
            [np.mean([row["predicted"] == name for row in tested if row["label"] == name]) for name in classes]
        )

    u, s = accuracy("gzsl", NAMES[4:]), accuracy("gzsl", NAMES[:4])
    assert means(results, "gil", "gzsl")["H"] == pytest.approx(2 * u * s / (u + s))
    assert means(results, "gil", "zsl")["accuracy"] == pytest.approx(accuracy("zsl", NAMES[4:]))
    zero_shot = [row for row in rows if (row["method"], row["setting"]) == ("gil", "zsl")]
    assert len(zero_shot) == 60
    assert {row["predicted"] for row in zero_shot} == set(NAMES[4:])


def test_the_labels_of_tested_unseen_clips_change_no_prediction():
    vectors = make_vectors() | {"subset": (["train"] * 9 + ["test"] * 6) * 8}
    make_store("kinetics400", **make_vectors(seed=1, prefix="other"))
    for settings, tested in (
        (["--setting", "zsl", "--setting", "gzsl", "--setting", "transductive"], np.arange(60, 120)),
        (["--setting", "base-to-novel"], np.arange(60, 120)),
        (["--setting", "few-shot", "--shots", 2], np.array([row for row in range(60, 120) if row % 15 >= 9])),
    ):
        shuffled = vectors["label"].copy()
        shuffled[tested] = np.random.default_rng(0).permutation(shuffled[tested])
        runs = []
        for labels in (vectors["label"], shuffled):
            make_store(**vectors | {"label": labels})
            runs.append(train(*BOTH, *write_split(), *settings)[1])
        assert [row.pop("label") for row in runs[0]] != [row.pop("label") for row in runs[1]]
        assert runs[0] == runs[1]
    assert {row["method"] for row in runs[0]} == {
        "text-names",
        "text-descriptions",
        "linear-probe",
        "tip-adapter",
        "gil",
        "gil-paper",
    }


def test_one_unseen_clip_does_not_affect_another():
    vectors = make_vectors()
    make_store(**vectors)
    before = train(*BOTH, *write_split())[1]
    vectors["features"][90:] *= -1
    make_store(**vectors)
    after = train(*BOTH, *write_split())[1]
    assert before != after
    assert all(old == new for old, new in zip(before, after, strict=True) if old["label"] not in NAMES[6:])


def test_the_same_seed_gives_the_same_files_whatever_else_runs():
    make_store(**make_vectors())
    first, second = (train(*BOTH, "--seeds", 2, out=out) for out in ("a", "b"))
    assert first == second
    assert list(snapshot("a/models").values()) == list(snapshot("b/models").values())
    alone = train("--method", "gil-paper", *SMALL, "--seeds", 2, "--setting", "gzsl")[1]
    assert alone == [row for row in first[1] if row["setting"] == "gzsl" and row["method"] != "gil"]


def test_a_rerun_resumes_and_another_run_is_not_overwritten(monkeypatch):
    make_store(**make_vectors())
    first = run("train", "--seeds", 2)
    (folder,) = Path("runs").iterdir()
    before = snapshot(folder)
    next(folder.glob("finished/xclip-b32/toy/gil-*.npz")).unlink()
    next(folder.glob("finished/xclip-b32/toy/text-names-*.npz")).write_bytes(b"torn")
    fits = record_fits(monkeypatch, run_module)
    assert run("train", "--seeds", 2) == first
    assert sorted(method for method, _ in fits) == ["gil", "text-names"]
    assert snapshot(folder)[folder / "results.json"] == before[folder / "results.json"]
    before = snapshot(folder)
    assert "--overwrite" in refusal("train", "--seeds", 1, "--out", folder)
    assert snapshot(folder) == before
    Path("mine/models").mkdir(parents=True)
    assert "did not make it" in refusal("train", "--out", "mine", "--overwrite")


@pytest.mark.parametrize("method", ["gil", "gil-paper"])
def test_a_saved_model_scores_as_it_did_in_memory(method, monkeypatch):
    dataset = Dataset(make_store(**make_vectors()), torch.device("cpu"))
    saved, save_model = [], run_module.save_model
    monkeypatch.setattr(run_module, "save_model", lambda model, path: saved.append(model) or save_model(model, path))
    train("--method", method, *SMALL, "--seeds", 1)
    model = load_model(folder := Path("out/models/xclip-b32/toy", method))
    scores = model.classifier.scores(dataset.features)
    torch.testing.assert_close(scores, saved[0].classifier.scores(dataset.features), atol=1e-3, rtol=1e-4)
    assert (model.classes, model.about["method"]) == (NAMES, method)
    assert (scores.argmax(1).numpy() == dataset.labels).mean() > 0.8
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="checksum"):
        load_model(folder)


def test_flags_win_over_the_config_file():
    make_store(**make_vectors())
    Path("r.toml").write_bytes(b'\xef\xbb\xbfreplay = "Real"\r\nclass-share = 0.5\r\ncalibrated = false\r\n')
    results, _ = train("--config", "r.toml", "--set", "class_share=1", "--seeds", 1)
    recipe = results["data"][0]["methods"]["gil"]["recipe"]
    assert (recipe["replay"], recipe["class_share"], recipe["calibrated"]) == ("real", 1, False)


def test_pretraining_drops_the_classes_of_the_target():
    target, base = make_vectors(width=256), make_vectors(width=256, seed=1, prefix="other")
    base["texts"][1] = target["texts"][3]
    base["label"] = np.where(base["label"] == "other00", "Class 05", base["label"])
    make_store(**target)
    make_store("kinetics400", **base)
    results, rows = train("--seeds", 5, "--setting", "forgetting")
    (data,) = results["data"]
    assert data["pretraining"] == {
        "dataset": "kinetics400",
        "clips": 90,
        "classes": 6,
        "dropped_classes": ["Class 05", "other01"],
    }
    held_out = [row["clip"] for row in rows if (row["method"], row["setting"]) == ("gil", "forgetting-before")]
    assert sorted(held_out) == sorted(f"{row}.mp4" for row in range(30, 120))
    assert train("--seeds", 1, "--keep-overlap")[0]["data"][0]["pretraining"]["classes"] == 8
    assert "No pre-training set" in run("train", "--seeds", 1, "--dataset", "toy", "--pretrain", "none")


def test_unseen_classes_that_the_backbone_knows_are_named():
    labels = ["Archery", "PlayingDaf", "Skijet", "YoYo"]
    make_store("ucf101", **make_vectors(4) | {"label": np.repeat(labels, 15)})
    results, _ = train(*write_split(["archery", "Biking"], labels[1:]))
    assert results["data"][0]["splits"][0]["unseen_in_backbone_training"] == ["Skijet"]


def test_all_class_zero_shot():
    make_store(**make_vectors())
    results, _ = train("--splits", "all")
    assert means(results, "gil", "zsl") == means(results, "text-descriptions", "zsl")
    assert "nothing to learn from" in refusal("train", "--splits", "all", "--method", "gil-paper")
    make_store("kinetics400", **make_vectors(seed=1, prefix="other"))
    assert "top-5" in run("train", "--splits", "all", *BOTH)


def test_thin_data_is_never_silent():
    make_store(**make_vectors(classes=4, clips=1))
    output = run("train")
    assert all(note in output for note in ("a single clip", "gzsl was not run", "Only 6 distinct splits"))
    assert "no seen clip to hold out" in refusal("train", "--setting", "gzsl")
    make_store(**make_vectors(classes=3))
    assert "too few classes" in refusal("train", "--setting", "zsl")


@pytest.mark.parametrize("method", ["gil", "gil-paper"])
def test_a_diverging_run_gives_no_number(method, monkeypatch):
    make_store(**make_vectors())
    for kind in (generator.GaussianGenerator, generator.WganGenerator):
        monkeypatch.setattr(kind, "generate", lambda _, means, spreads: means * np.nan)
    assert "diverged" in refusal("train", "--method", method, *SMALL, "--out", "out")
    assert not Path("out/results.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: write_split(NAMES[:5]), "class04 as both seen and unseen"),
        (lambda: write_split(["nonsense"]), "no class nonsense"),
        (lambda: write_split([]), "leaves 0 seen"),
        (lambda: write_split(unseen=[]), "0 unseen"),
        (lambda: write_split([1, 2]), "has no splits"),
        (lambda: ("--splits", "nowhere.json"), "no splits file"),
        (lambda: ("--splits", "xu"), "is for ucf101 and hmdb51"),
        (lambda: ("--method", "magic"), "gil-paper"),
        (lambda: ("--method", "tip-adapter"), "only in --setting few-shot"),
        (lambda: ("--setting", "magic"), "gzsl"),
        (lambda: ("--setting", "few-shot"), "--shots"),
        (lambda: ("--setting", "forgetting"), "pre-training set"),
        (lambda: ("--pretrain", "other"), "no store"),
        (lambda: ("--semantics", "stories"), "add-semantics"),
        (lambda: ("--set", "speed=1"), "no parameter 'speed'"),
        (lambda: ("--set", "class_share=nan"), "class_share is 'nan', and should be"),
        (lambda: ("--set", "head_steps=1.5"), "should be a valid integer."),
        (lambda: ("--set", "head_steps=0"), "greater than 0"),
        (lambda: ("--set", "memory=big"), "prototype-noise"),
        (lambda: ("--config", "nowhere.toml"), "no file nowhere.toml"),
    ],
)
def test_bad_requests_stop_before_anything_is_written(arguments, message):
    make_store(**make_vectors())
    assert message in refusal("train", *arguments())
    assert not Path("runs").exists()


def test_names_stay_text():
    vectors = make_vectors(classes=4, clips=1, prefix="=[red]\x1b")
    make_store(**vectors)
    assert "=[red]\\x1b00" in run("train", "--seeds", 1)
    assert train("--seeds", 1)[1][0]["label"].startswith("'=[red]")


def test_the_trainer_loads_no_decoder_and_no_pretrained_model():
    code = "import sys, gil.trainer.run; print({'av', 'transformers', 'open_clip', 'gil.extract'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"

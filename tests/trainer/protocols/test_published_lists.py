"""The protocols that follow published lists of clips, on made-up lists in the published files' forms."""

import hashlib
import json
import statistics
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
import torch
from support import make_store, make_vectors, means, refusal, run, train
from training import load

from gil.cache_format import published
from gil.cache_format.names import official_classes
from gil.trainer.data import target
from gil.trainer.data.clip_lists import find_listed
from gil.trainer.learning.learner import Learner
from gil.trainer.methods.references.linear_probe import LinearProbe

UCF = sorted(official_classes("ucf101"))
BASE, NOVEL = UCF[0::2], UCF[1::2]
GROUPS = 26  # of one clip each. Test list n has the groups 2n - 1 and 2n; the shots come from the last ones.
TEXTS = "--method", "text-names"
OFFICIAL = "--splits", "official"


def name_clips(classes, groups):
    return [f"v_{name}_g{group:02}_c01.avi" for name in classes for group in groups]


@pytest.fixture
def publish(monkeypatch):
    def write(name, text):
        repository, commit, path, _ = published.FILES[name]
        (file := Path("published", repository.replace("/", "+"), path)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
        monkeypatch.setitem(
            published.FILES, name, [repository, commit, path, hashlib.sha256(text.encode()).hexdigest()]
        )

    monkeypatch.setenv("GIL_PUBLISHED", "published")
    return write


@pytest.fixture(autouse=True)
def _lists(publish):
    lists = {f"test{n}": name_clips(UCF, (2 * n - 1, 2 * n)) for n in published.LISTS}
    lists |= {f"shots{k}": name_clips(UCF, range(GROUPS + 1 - k, GROUPS + 1)) for k in published.SHOTS}
    lists |= {f"base-train{n}": name_clips(BASE, range(8 + n, 24 + n)) for n in published.LISTS}
    for side, classes in (("base", BASE), ("novel", NOVEL)):
        lists[f"{side}-test"] = name_clips(classes, (1, 2))
        rows = ["id,name", *(f"{index},{name}" for index, name in enumerate(classes))]
        publish(f"ucf101-{side}-classes", "\r\n".join(rows))
    for kind, clips in lists.items():
        publish(f"ucf101-{kind}", "".join(f"{clip} 0\n" for clip in clips))


def describe_ucf(classes=UCF[:8], groups=range(1, GROUPS + 1)):
    return make_vectors(len(classes), len(groups)) | {
        "label": np.repeat(classes, len(groups)),
        "clip": [f"some/{clip}".replace(".avi", ".mp4") for clip in name_clips(classes, groups)],
        "group": name_clips(classes, groups),
        "subset": ["test" if group < 3 else "train" for _ in classes for group in groups],
    }


def as_listed(clips):
    return sorted(PurePosixPath(clip).with_suffix(".avi").name for clip in clips)


def list_tested(rows, setting, split=0):
    wanted = ("text-names", setting, str(split))
    return [row for row in rows if (row["method"], row["setting"], row["split"]) == wanted]


def top1(rows):
    return 100 * statistics.fmean(row["label"] == row["predicted"] for row in rows)


def record_clips(monkeypatch, dataset, owner, verb):
    """The list to which each call adds the clips that it was taught."""
    taught, original = [], getattr(owner, verb)

    def recording(self, examples, *rest):
        taught.append(as_listed(dataset.clips[torch.cdist(examples.features, dataset.features).argmin(1).numpy()]))
        return original(self, examples, *rest)

    monkeypatch.setattr(owner, verb, recording)
    return taught


def test_each_official_list_is_a_split_with_every_class_unseen():
    make_store("ucf101", **describe_ucf())
    results, rows = train(*TEXTS, *OFFICIAL)
    tested = [list_tested(rows, "zsl", split) for split in range(3)]
    for number, of_list in enumerate(tested, 1):
        assert as_listed(row["clip"] for row in of_list) == name_clips(UCF[:8], (2 * number - 1, 2 * number))
    assert results["results"][0]["metrics"]["top1"]["splits"] == pytest.approx(list(map(top1, tested)))
    assert all(split["unseen"] == UCF[:8] for split in results["data"][0]["splits"])
    assert {tuple(entry["not_comparable"]) for entry in results["published"]} == {("the cache has 8 classes, not 101",)}
    printed = run("train", *TEXTS, *OFFICIAL, "--out", "out")
    assert "zsl cannot be compared" in printed and "(published)" not in printed
    assert "--splits all does not follow" in run("train", *TEXTS, "--splits", "all")
    assert "--splits all" in refusal("train", *OFFICIAL, "--setting", "continual-fixed")


def test_published_figures_stand_beside_scores_on_the_same_lists():
    make_store("ucf101", **describe_ucf(UCF, [1, 2, 3, 4, 5, 6, 25, 26]))
    settings = "--setting", "zsl", "--setting", "few-shot", "--shots", 2
    printed = run("train", *TEXTS, *OFFICIAL, *settings, "--out", "out")
    shown = [line.split() for line in printed.splitlines() if "(published)" in line]
    assert ["X-CLIP", "(published)", "72.0"] in shown
    assert ["ViFi-CLIP", "(published)", "80.7"] in shown
    assert "X-CLIP (published)" in Path("out/report.html").read_text()
    printed = run("train", *TEXTS, "--setting", "base-to-novel", "--seeds", 1)
    assert "(published)" not in printed and "the cache has 0 of the 816 listed shots" in printed
    assert "(published)" not in run("train", *TEXTS, *OFFICIAL, "--seeds", 2)


@pytest.mark.parametrize("subsets", [{}, {"subset": [""] * 8 * GROUPS}], ids=["marked", "unmarked"])
def test_official_few_shot_takes_the_listed_shots_and_tests_list_1(subsets, monkeypatch):
    dataset = load(make_store("ucf101", **describe_ucf() | subsets))
    taught = record_clips(monkeypatch, dataset, LinearProbe, "few_shot")
    results, rows = train(*TEXTS, *OFFICIAL, "--setting", "few-shot")
    assert results["data"][0]["shots"] == [2, 4, 8, 16]
    assert taught == [name_clips(UCF[:8], range(GROUPS + 1 - k, GROUPS + 1)) for k in (2, 4, 8, 16)]
    assert as_listed(row["clip"] for row in list_tested(rows, "few-shot-k8")) == name_clips(UCF[:8], (1, 2))


def test_seeded_training_clips_make_up_for_missing_shots(monkeypatch):
    dataset = load(make_store("ucf101", **describe_ucf(groups=[1, 2, 7, 8, 9, 26])))
    taught = record_clips(monkeypatch, dataset, LinearProbe, "few_shot")
    printed = run("train", *TEXTS, *OFFICIAL, "--setting", "few-shot", "--shots", 2, "--shots", 3)
    assert list(map(len, taught)) == [16, 24]
    assert set(name_clips(UCF[:8], [26])) < set(taught[0]) < set(name_clips(UCF[:8], [7, 8, 9, 26]))
    assert "8 of the 202 listed shots" in printed and "no list for K = 3" in printed


def test_base_to_novel_trains_on_each_list_and_tests_each_side_among_its_own(monkeypatch):
    columns = describe_ucf()
    columns["features"] += 2 * np.random.default_rng(0).normal(size=columns["features"].shape)  # so that some are wrong
    taught = record_clips(monkeypatch, load(make_store("ucf101", **columns)), Learner, "learn")
    results, rows = train(*TEXTS, "--setting", "base-to-novel")
    assert taught[::2] == [name_clips(BASE[:4], range(8 + n, 24 + n)) for n in (1, 2, 3)]
    tested = list_tested(rows, "base-to-novel")
    assert as_listed(row["clip"] for row in tested) == name_clips(UCF[:8], (1, 2))
    assert all((row["label"] in BASE) == (row["predicted"] in BASE) for row in tested)
    base, novel = (top1(row for row in tested if row["label"] in side) for side in (BASE, NOVEL))
    found = means(results, "text-names", "base-to-novel")
    assert min(base, novel) < 100
    assert [found[name] for name in ("base", "novel", "HM")] == pytest.approx([base, novel, 2 / (1 / base + 1 / novel)])


@pytest.mark.parametrize(
    ("name", "sources"),
    [("ucf101", ["all", "all, seeded shots", "ViFi-CLIP's classes"]), ("mine", ["all", "all, seeded shots", "seeded"])],
)
def test_a_store_without_official_names_gets_seeded_shots_and_is_told(name, sources, monkeypatch):
    dataset = load(make_store(name, **make_vectors(clips=24) | {"label": np.repeat(UCF[:8], 24)}))
    taught = record_clips(monkeypatch, dataset, Learner, "learn")
    settings = "--setting", "zsl", "--setting", "few-shot", "--shots", 2, "--setting", "base-to-novel"
    results, rows = train(*TEXTS, *OFFICIAL, *settings, "--seeds", 3)
    assert [entry["split_source"] for entry in results["results"][:3]] == sources
    assert all(entry["not_comparable"] for entry in results["published"])
    notes = " ".join(results["data"][0]["notes"])
    assert all(part in notes for part in ("official test lists were not used", "few-shot: ", "base-to-novel: "))
    draws = list(dict.fromkeys(tuple(clips) for clips in taught if clips))
    assert list(map(len, draws)) == [4 * 16] * 3
    for split, clips in enumerate(draws):
        assert set(clips).isdisjoint(as_listed(row["clip"] for row in list_tested(rows, "base-to-novel", split)))


def test_a_store_of_listed_test_clips_alone_holds_some_out():
    make_store("ucf101", **describe_ucf(groups=[1, 2]) | {"subset": [""] * 16})
    results, _ = train(*TEXTS, *OFFICIAL, "--setting", "few-shot", "--shots", 1, "--setting", "base-to-novel")
    assert {entry["split_source"] for entry in results["results"]} == {"all, seeded shots", "ViFi-CLIP's classes"}


def test_the_labels_of_tested_clips_change_no_prediction():
    columns, runs = describe_ucf(groups=[1, 2, 7, 8, 24, 25, 26]), []
    is_tested, shuffled = np.equal(columns["subset"], "test"), columns["label"].copy()
    for side in (BASE, NOVEL):
        rows = is_tested & np.isin(columns["label"], side)
        shuffled[rows] = np.random.default_rng(0).permutation(shuffled[rows])
    for labels in (columns["label"], shuffled):
        make_store("ucf101", **columns | {"label": labels})
        settings = "--setting", "zsl", "--setting", "few-shot", "--shots", 4, "--setting", "base-to-novel"
        runs.append(train(*OFFICIAL, *settings, "--seeds", 1)[1])
    assert [row.pop("label") for row in runs[0]] != [row.pop("label") for row in runs[1]]
    assert runs[0] == runs[1]
    assert {row["setting"] for row in runs[0] if row["method"] == "gil"} == {"zsl", "few-shot", "base-to-novel"}


@pytest.mark.parametrize(("cached", "tested"), [(range(6), range(4)), (range(3, 6), range(3, 6))])
def test_er_tests_its_own_list_if_the_cache_has_most_of_it(cached, tested, publish, monkeypatch):
    classes = sorted(set(official_classes("kinetics600")) - set(official_classes("kinetics400")))[:4]
    monkeypatch.setattr(target, "_ER_CLIPS", 8)
    publish("er-kinetics", json.dumps([{"word": name} for name in classes]))
    publish("er-seen", "[[3], [3]]")
    publish("er-unseen", "[[0, 1], [1, 2]]")
    listed = [{"videoname": f"video-{c}-{n:03}_000001_000011.mp4", "label": c} for c in range(4) for n in range(4)]
    publish("er-test-clips", "\n".join(map(json.dumps, listed)))
    clips = [f"train/video-{c}-{n:03}.mp4" for c in range(4) for n in cached]
    columns = {"label": np.repeat(classes, len(cached)), "clip": clips}
    make_store("kinetics600", **make_vectors(4, len(cached)) | columns)
    _, rows = train(*TEXTS, "--splits", "er", "--setting", "zsl")
    expected = [f"train/video-{c}-{n:03}.mp4" for c in (1, 2) for n in tested]
    assert [row["clip"] for row in list_tested(rows, "zsl", 1)] == expected


def test_hmdb_names_are_found_however_a_copy_spelled_them():
    clips = ["a/Smile__smile_0.mp4", "a/Smile_smile_0.avi", "a/TomJerry_run_1", "a/Mr._Bean_sit_2", "a/other.avi"]
    dataset = load(make_store("hmdb51", **make_vectors(1, 5), clip=clips))
    listed = find_listed(dataset, ["Smile!_smile_0.avi", "Tom&Jerry_run_1.avi", "Mr._Bean_sit_2.avi", "missing.avi"])
    assert (listed.rows.tolist(), listed.found, listed.total) == ([0, 2, 3], 3, 4)

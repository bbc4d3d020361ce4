"""Refusing a clip, names that stand for everything else, files of classes, and labelling what is cached."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import make_store, make_vectors, refusal, run

from gil import api
from gil.cache_format.negation import find_negative_class, list_negatives
from gil.extract.texts.unreadable_names import list_unreadable


def list_best(**question):
    return np.array([clip.ranking[0][0] for clip in api.label(dataset="all", model="out", **question)])


def train_on_first(classes, names=None):
    """The store `all` then has as many strangers again."""
    vectors = make_vectors(classes=2 * classes, clips=40, width=64)
    vectors["features"] -= 3
    rows = np.flatnonzero(np.arange(40 * classes) % 40 < 20)
    labels = np.repeat(names, 20) if names else vectors["label"][rows]
    make_store(features=vectors["features"][rows], label=labels, texts=np.ones((classes, 64)))
    run("train", "--setting", "supervised", "--out", "out")
    make_store("all", **vectors)
    return vectors["label"]


def test_a_model_refuses_strangers_as_readily_as_it_is_asked_to():
    labels = train_on_first(3)
    best = list_best()
    assert (best[:120] == labels[:120]).mean() > 0.9 and (best[120:] == "none of these").mean() > 0.9
    refused = [(list_best(threshold=each) == "none of these").sum() for each in (0, 0.01, 0.5, 0.9999)]
    assert refused == sorted(set(refused)) and refused[0] == 0
    assert all(len(clip.ranking) == 3 for clip in api.label(dataset="all", model="out", threshold=None))


def test_a_class_of_negatives_takes_the_role_and_keeps_its_name():
    train_on_first(2, ["fight", "noFight"])
    assert set(list_best()[40:]) == {"noFight"} and (list_best()[:40] == "fight").mean() > 0.9
    assert "fight" in list_best(threshold=None)[80:]


@pytest.mark.parametrize(
    "name",
    ["noFight", "not falling", "NonViolence", "nofight", "no_fight", "Normal", "0_normal", "others", "None of these"],
)
def test_these_names_stand_for_everything_else(name):
    assert find_negative_class(["fighting", name]) == 1


def test_these_do_not():
    assert not list_negatives(["nodding", "note taking", "nose blowing", "normal walking", "other hand", "No 3"])
    assert not list_negatives(["no helmet"])
    assert find_negative_class(["helmet", "no helmet", "no vest"]) is None
    assert find_negative_class(["helmet", "no helmet", "other"]) == 2


def test_names_that_tell_the_tower_nothing_are_named():
    fine = ["ApplyEyeMakeup", "falls", "shoplifting", "step on a rake", "waving"]
    negated, empty, foreign = list_unreadable(
        [*fine, "no vest", "step_3", "class B", "7", "caída", "Schlägerei", "打架"]
    )
    assert negated.endswith(": no vest.")
    assert empty.endswith(": step_3, class B, 7.") and foreign.endswith(": caída, Schlägerei, 打架.")


def test_a_negated_name_is_not_read(videos, weights):
    def rank(negative, notes):
        with api.Recogniser(["jump", negative], weights=[weights], note=notes.append) as recogniser:
            return dict(recogniser.rank(np.ones(512)))

    notes = []
    first, second = rank("noJump", notes), rank("other", [])
    assert set(first) == {"jump", "noJump"} and first["jump"] == second["jump"]
    assert "noJump stands for whatever" in notes[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.json", '{"step_1": ["A hand turns a screw."], "jump": []}'),
        ("c.csv", "class,description\nstep_1,A hand turns a screw.\njump,\n"),
        ("c.CSV", "\ufeffMy classes\r\n\r\nLabel;Description\r\nstep_1;A hand turns a screw.\r\n;\r\njump;\r\n"),
    ],
)
def test_a_file_gives_classes_and_descriptions(name, content):
    Path(name).write_text(content, encoding="utf-8")
    assert api.read_classes(name) == {"step_1": ["A hand turns a screw."], "jump": []}


def test_descriptions_change_the_answer(videos, weights):
    Path("described.json").write_text('{"step_1": "A hand turns a screw.", "jump": []}')
    Path("bare.txt").write_text("step_1\n\njump\n")
    asked = "predict", videos / "run/2.mp4", "--weights", weights, "--csv", "--classes"
    described, bare = (run(*asked, file).splitlines() for file in ("described.json", "bare.txt"))
    assert "say nothing of an action: step_1" in bare[0] and len(described) == 4 and described != bare[1:]
    assert "no file missing.csv" in refusal(*asked, "missing.csv")


@pytest.mark.parametrize("asked", [("--model", "out"), ("--model", "out", "--class", "climb"), ("--class", "jump")])
def test_cached_clips_are_answered_as_their_videos_are(options, videos, weights, asked):
    run("extract", *options)
    run("train", "--setting", "supervised", "--out", "out")
    asked = "predict", *asked, "--weights", weights, "--json", "--top", 9
    of_videos = json.loads(run(*asked, videos))
    shutil.rmtree(videos)
    for cached, video in zip(json.loads(run(*asked, "--cache", "cache")), of_videos, strict=True):
        found, exact = ({one["class"]: one["probability"] for one in each["predictions"]} for each in (cached, video))
        assert video["video"].endswith(cached["video"]) and found == pytest.approx(exact, abs=0.01)


def test_the_loop_of_labelling_a_few_and_reviewing_the_doubtful(options, videos):
    for file in [*videos.glob("*/*")]:
        file.rename(videos / file.name)
    assert "8 clips" in run("extract", *options)
    for number in range(4):
        (videos / f"{number}.mp4").rename(videos / ("jump", "run")[number // 2] / f"{number}.mp4")
    assert "(0 encoded" in run("extract", *options)
    run("train", "--out", "out")
    doubtful = api.label(model="out", unlabelled=True, least_certain=True)
    assert sorted(each.clip for each in doubtful) == ["4.mp4", "5.mp4", "6.mp4", "7.mp4"]
    assert [each.certainty for each in doubtful] == sorted(each.certainty for each in doubtful)
    header, first, *_ = run("predict", "--model", "out", "--unlabelled", "--least-certain", "--csv").splitlines()
    assert (header, first.split(",")[0]) == ("video,class,probability", doubtful[0].clip)
    (videos / "reviewed.csv").write_text(f"video,class\n{doubtful[0].clip},run\n")
    assert "(0 encoded" in run("extract", *options[:3], videos / "reviewed.csv", *options[4:])
    assert "on 5 clips" in run("train", "--continue-from", "out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["videos", "--class", "jump", "--threshold", 50], "from 0 to 1"),
        (["videos", "--class", "jump", "--threshold", 0.3, "--no-reject"], "Give one"),
        (["videos", "--class", "jump", "--least-certain"], "are for a --cache"),
        (["--search", "jump", "--class", "jump"], "no classes"),
    ],
)
def test_bad_requests(videos, arguments, message):
    assert message in refusal("predict", *arguments)

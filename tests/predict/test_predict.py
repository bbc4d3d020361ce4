import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from random_weights import save_random_weights
from support import FIXTURES, SMALL, cosines, make_store, make_vectors, refusal, run, snapshot, write_video

from gil.api import Recogniser, open_cache
from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.backbones.registry import BACKBONES
from gil.extract.video.decode import Request, decode_clip
from gil.extract.video.sources import Source
from gil.predict.windows import Segment, Windows, join_windows
from gil.trainer.calibration import calibrate
from gil.trainer.model_file import find_model, load_model

NAMES = "--class", "jump", "--class", "=sit <b>"


def predict(*arguments):
    return json.loads(run("predict", *arguments, "--json"))


def test_class_names_alone(videos, weights):
    found = predict(videos / "run", videos / "jump/0.mp4", *NAMES, "--weights", weights)
    assert [Path(each["video"]).name for each in found] == ["2.mp4", "3.mp4", "0.mp4"]
    probabilities = [each["probability"] for each in found[0]["predictions"]]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1)
    rows = list(
        csv.DictReader(io.StringIO(run("predict", videos / "run/2.mp4", *NAMES, "--weights", weights, "--csv")))
    )
    assert {row["class"] for row in rows} == {"jump", "'=sit <b>", "none of these"}
    assert "none of these" in run("predict", videos / "run/2.mp4", *NAMES[:2], "--weights", weights, "--no-reject")
    assert not Path("cache").exists()


def test_a_bad_video_does_not_hide_the_others(videos, weights):
    (videos / "run/2.mp4").write_text("broken")
    assert "2.mp4: unreadable" in refusal("predict", videos / "run", *NAMES, "--weights", weights)
    with Recogniser(NAMES[1::2], weights=[weights]) as recogniser:
        assert [len(each.ranking) for each in recogniser.predict(videos / "run")] == [0, 3]


@pytest.mark.parametrize("method", ["gil", "main"])
def test_a_model_answers_for_a_file_as_for_its_cached_vector(options, videos, weights, method):
    run("extract", *options, "--views", 2)
    run("train", "--setting", "gzsl", "--seeds", 1, "--method", method, "--out", "out")
    model, clips = load_model(find_model(Path("out"))), open_cache()
    expected = model.classifier.scores(torch.nn.functional.normalize(torch.tensor(clips.features)))
    temperature = model.about["calibration"]["closed"]["temperature"]
    answers = predict(videos, "--model", "out", "--weights", weights, "--no-reject")
    for found, scores in zip(answers, expected, strict=True):
        ours = {each["class"]: each["probability"] for each in found["predictions"]}
        np.testing.assert_allclose([ours[name] for name in model.classes], (scores / temperature).softmax(0), atol=1e-3)
    extended = videos / "run/2.mp4", "--model", "out", "--weights", weights, "--class", "JUMP", "--class", "climb"
    extended += ("--no-reject",)
    if method == "gil":
        assert {each["class"] for each in predict(*extended)[0]["predictions"]} == {*model.classes, "climb"}
    else:
        assert "cannot be added by name" in refusal("predict", *extended)


def test_a_model_refuses_other_vectors(options, videos, tmp_path):
    run("extract", *options)
    run("train", "--seeds", 1, "--out", "out")
    other = save_random_weights(BACKBONES["xclip-b32"], tmp_path / "other", seed=1)
    assert "weights_sha256" in refusal("predict", videos, "--model", "out", "--weights", other)
    assert "takes xclip-b32" in refusal("predict", videos, "--model", "out", "--backbone", "clip-b32")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["videos"], "Name the classes"),
        (["videos", "--class", " "], "Name the classes"),
        (["nowhere.mp4", *NAMES], "no file or folder nowhere.mp4"),
        ([*NAMES], "Give videos"),
        (["videos", "--model", "videos"], "no model in videos"),
        (["videos", *NAMES, "--vtt"], "Add --window"),
        (["videos", *NAMES, "--window", 1, "--vtt"], "for one video"),
        (["videos/run/2.mp4", *NAMES, "--window", 1, "--stride", 2], "--stride must be"),
        (["videos/run/2.mp4", *NAMES, "--window", "nan"], "--stride must be"),
        (["--search", "climbing"], "no cache folder"),
    ],
)
def test_bad_requests(videos, arguments, message):
    assert message in refusal("predict", *arguments)


@given(st.integers(1, 90), st.floats(0.1, 2), st.floats(0.4, 1), st.integers(0, 99))
def test_windows_cover_the_video_with_the_frames_of_its_stretches(count, length, share, seed):
    path = write_video(Path(f"{count}.mp4"), count, count)
    windows, preprocessings = Windows(path, length, length * share), (BACKBONES["siglip2-b16"].preprocessing,)
    decoded = list(windows.decode(preprocessings))
    start = windows.starts[number := seed % len(decoded)]
    alone = decode_clip(Request(Source(path, start, start + windows.length), preprocessings))
    np.testing.assert_array_equal(decoded[number].pixels, alone.pixels)
    segments = join_windows(
        windows, ((str(label), 1.0) for label in np.random.default_rng(seed).integers(2, size=len(decoded)))
    )
    assert [each.start for each in segments] == [0, *(each.end for each in segments[:-1])]
    assert segments[-1].end == pytest.approx(count / 30, abs=0.001) or count == 1


def test_a_moment_takes_the_label_of_the_nearest_window():
    windows = Windows(write_video(Path("long.mp4"), frames=120), length=2, stride=1)
    assert windows.starts == [0, 1, 2]
    segments = join_windows(windows, [("run", 0.5), ("run", 1.0), ("sit", 0.25)])
    assert segments == [Segment(0, 2.5, "run", 0.75), Segment(2.5, 4, "sit", 0.25)]


def test_segments_as_json_subtitles_and_a_picture(weights):
    asked = write_video(Path("long.mp4"), frames=90), *NAMES, "--weights", weights, "--window", 1
    (found,) = predict(*asked, "--timeline", "t.png")
    assert (found["segments"][0]["start"], found["segments"][-1]["end"]) == (0, 3)
    assert Image.open("t.png").width > 500
    subtitles = run("predict", *asked, "--vtt")
    assert subtitles.startswith("WEBVTT\n\n00:00:00.000 --> ")
    assert len(re.findall("-->", subtitles)) == len(found["segments"])
    assert "<b>" not in subtitles


def test_search_ranks_by_cosine(options, weights):
    run("extract", *options)
    clips, sentence = open_cache(), "a person climbing"
    expected = cosines(clips.features, LazyModel("xclip-b32", weights).text_tower.encode_texts([sentence]))
    found = predict("--search", sentence, "--weights", weights, "--top", 3)
    assert [each["clip"] for each in found] == [clips.ids[row] for row in np.argsort(-expected)[:3]]
    assert found[0]["score"] == pytest.approx(expected.max(), abs=1e-5)


def test_calibration_finds_the_temperature():
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 5)
    found = calibrate(3 * logits, torch.multinomial(logits.softmax(1), 1)[:, 0])
    assert found["temperature"] == pytest.approx(3, rel=0.1)
    assert found["error"] < 3 < 15 < found["error_before"]


def store_classes(vectors, first, last, **named):
    shutil.rmtree("cache", ignore_errors=True)
    rows = {
        key: values[first:last] if key == "texts" else values[15 * first : 15 * last] for key, values in vectors.items()
    }
    make_store(**rows, **named)


def accuracy(folder, vectors):
    model = load_model(find_model(Path(folder)))
    scores = model.classifier.scores(torch.nn.functional.normalize(torch.tensor(vectors["features"]).float()))
    known = np.isin(vectors["label"], model.classes)
    return len(model.classes), (np.array(model.classes)[scores.argmax(1)] == vectors["label"])[known].mean()


@pytest.mark.parametrize("setting", ["supervised", "gzsl"])
def test_teaching_more_classes_without_the_old_clips(setting):
    vectors = make_vectors()
    store_classes(vectors, 0, 4)
    run("train", "--setting", setting, "--seeds", 1, "--out", "first")
    before = snapshot("first")
    store_classes(vectors, 4, 5)
    assert "Added class04" in run("train", "--continue-from", "first", "--out", "second")
    store_classes(vectors, 3, 8)
    assert "Added class05, class06, class07." in run("train", "--continue-from", "second", "--out", "third")
    classes, hits = accuracy("third", vectors)
    assert (classes, hits > 0.95) == (8, True)
    assert "Choose another --out" in refusal("train", "--continue-from", "first", "--out", "first", "--overwrite")
    assert "Leave those out" in refusal("train", "--continue-from", "first", "--method", "main")
    store_classes(vectors, 4, 8, backbone="clip-b32")
    for backbone in ([], ["--backbone", "clip-b32"]):
        assert "xclip-b32" in refusal("train", "--continue-from", "first", *backbone)
    assert snapshot("first") == before
    run("train", "--seeds", 1, "--method", "gil-paper", *SMALL, "--out", "paper")
    assert "cannot take more classes" in refusal("train", "--continue-from", "paper")


def test_a_cache_and_a_model_of_format_1_open():
    """Both were written by the first release, from the first five classes of `make_vectors()`."""
    vectors, clips = make_vectors(), open_cache(FIXTURES / "format-1/cache")
    clips.store.verify()
    np.testing.assert_allclose(clips.features, vectors["features"][:75], atol=1e-6)
    model = load_model(FIXTURES / "format-1/model")
    scores = model.classifier.scores(torch.nn.functional.normalize(torch.tensor(clips.features)))
    np.testing.assert_allclose(scores, np.load(FIXTURES / "format-1/scores.npy"), atol=1e-3)
    store_classes(vectors, 5, 8)
    run("train", "--continue-from", FIXTURES / "format-1/model", "--out", "out")
    assert accuracy("out", vectors)[1] > 0.95


def test_a_cache_and_a_taught_model_of_0_2_0_open():
    """The model learned the cache, which has the last five classes of `make_vectors()`, and then the rest."""
    folder = FIXTURES / "format-1/release-0.2.0"
    clips, model = open_cache(folder / "cache"), load_model(folder / "model")
    clips.store.verify()
    np.testing.assert_allclose(clips.features, make_vectors()["features"][45:], atol=1e-6)
    assert model.classes == [f"class0{number}" for number in (3, 4, 5, 6, 7, 0, 1, 2)]
    scores = model.classifier.scores(torch.nn.functional.normalize(torch.tensor(clips.features)))
    np.testing.assert_allclose(scores, np.load(folder / "scores.npy"), atol=1e-3)

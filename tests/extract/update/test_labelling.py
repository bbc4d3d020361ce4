"""Extract once, then label a few at a time."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from colours import STORE, Encoder, decode_in_process, extract, read_numbers, write_clip
from support import refusal, run, snapshot

from gil.cache_format.reader import Store
from gil.extract.runtime.workers import DecoderPool
from gil.predict.search import search


@pytest.fixture(autouse=True)
def _three_loose_clips(_isolated, monkeypatch):
    decode_in_process(monkeypatch)
    for number in range(3):
        write_clip(f"videos/{number}.y4m", number)


def read_labels():
    """In the order of the clips' numbers."""
    store = Store(STORE)
    return store.list_labels(np.argsort(store.read_vectors(np.arange(store.count))[:, 0]))


def label(*rows, file="clips.csv", header="path,label", options=()):
    Path(file).write_text("\n".join([header, *rows]))
    return extract(*options, videos=file)


def test_labelling_by_moving_files(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "encode_texts", lambda *_: pytest.fail("There is no class to encode."))
        assert "3 clips have no class" in extract()
        before = snapshot("cache")
        extract()
        assert snapshot("cache") == before
    assert "3 clips have no class" in run("cache", "info")
    assert "have no classes" in refusal("cache", "add-semantics", "names")

    monkeypatch.setattr(DecoderPool, "decode", lambda *_: pytest.fail("All are encoded."))
    Path("videos/run").mkdir()
    Path("videos/0.y4m").rename("videos/run/0.y4m")
    output = extract("--prune")
    assert "2 clips have no class" in output
    assert "Left out" not in output
    assert read_labels() == [("run",), (), ()]
    assert Store(STORE).read_text("names").vectors.all()
    assert "Give --videos the folder above" in extract(videos="videos/run", command=refusal)


@pytest.mark.parametrize("file", ["clips.csv", "videos/clips.csv"])
def test_labelling_by_tables_of_a_few_clips(file, monkeypatch):
    extract()
    monkeypatch.setattr(DecoderPool, "decode", lambda *_: pytest.fail("All are encoded."))
    output = label("0.y4m,sit", "0.y4m,run", file=file, options=["--prune"])
    assert "1 clip has several classes" in output
    assert "away" not in output
    assert read_labels() == [("run", "sit"), (), ()]

    label("1.y4m,Run", file=file, header="clip,class")
    assert read_labels() == [("Run", "sit"), ("Run",), ()]
    extract()  # the folder takes no class away
    assert read_labels() == [("Run", "sit"), ("Run",), ()]
    label("0.y4m,Run", "1.y4m,", file=file)
    assert read_labels() == [("Run",), (), ()]
    Store(STORE).verify()


def test_groups_outlast_a_table_that_only_labels():
    label("videos/0.y4m,x", "videos/1.y4m,y", header="path,group")
    label("videos/0.y4m,run")
    assert Store(STORE).column("group").tolist() == ["x", "y"]


def test_loose_videos_beside_classes_are_not_encoded_unasked():
    write_clip("videos/run/3.y4m", 3)
    assert "a folder named `unlabelled`" in extract()
    assert read_numbers() == [3]


def test_a_lost_chunk_of_labels_is_not_taken_for_clips_with_no_class():
    rows = "videos/0.y4m,run", "videos/0.y4m,sit"
    label(*rows, "videos/1.y4m,")
    (STORE / "other_labels/c.0").unlink()
    Path("clips.csv").write_text("path,label\nvideos/1.y4m,\n")
    assert "is damaged in the rows of 1 clips" in extract(videos="clips.csv", command=refusal)
    label(*rows, "videos/1.y4m,")
    Path("videos/1.y4m").unlink()
    (STORE / "group/c.0").unlink()
    label(*rows)
    assert read_labels() == [("run", "sit"), ()]


def test_a_merge_brings_classes_and_takes_none_away():
    for shard in ("0/2", "1/2"):
        extract("--shard", shard)
    run("cache", "merge")
    assert read_labels() == [(), (), ()]
    label("videos/0.y4m,run", "videos/0.y4m,sit", options=["--cache", "other"])
    assert "keep their labels" not in run("cache", "merge", "other")
    assert read_labels() == [("run", "sit"), (), ()]
    shutil.rmtree("cache/shards")
    extract("--shard", "0/1")
    run("cache", "merge")
    assert read_labels() == [("run", "sit"), (), ()]
    assert Store(STORE).read_text("descriptions").vectors.all()


def test_search_and_xclip_s_classifier_before_there_are_classes(weights):
    options = "--dataset", "own", "--videos", "videos", "--weights", weights, "--patch-tokens", "--precision", "fp32"
    run("extract", *options)
    assert [each.label for each in search("a fall", weights=[weights])] == ["", "", ""]
    Path("videos/run").mkdir()
    Path("videos/0.y4m").rename("videos/run/0.y4m")
    assert "(0 encoded" in run("extract", *options)
    assert Store(Path("cache/xclip-b32/own.zarr")).read_array("xclip_logits").shape == (3, 1)

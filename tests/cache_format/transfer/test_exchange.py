from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_store, make_vectors, refusal, run, snapshot, with_options

from gil.cache_format.reader import Store

INTO = ("--dataset", "copy", "--backbone", "xclip-b32")
COPY = Path("cache/xclip-b32/copy.zarr")
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)


@pytest.mark.parametrize("suffix", [".npz", ".H5"])
@given(clips=st.lists(TEXT, min_size=4, max_size=4, unique=True), groups=st.lists(TEXT, min_size=4, max_size=4))
@pytest.mark.filterwarnings("error")
def test_export_then_import_changes_nothing(suffix, clips, groups):
    vectors = make_vectors(classes=2, clips=2, width=512) | {"clip": clips, "group": groups}
    store = make_store(**vectors, frames=np.full((4, 8, 512), 0.1), subset=["train", "test", "unused", ""])
    run("cache", "export", f"file{suffix}", "--dataset", "toy", "--overwrite")
    run("cache", "import", f"file{suffix}", *INTO, "--overwrite")
    assert list(snapshot(COPY).values()) and {
        path.relative_to(COPY): content for path, content in snapshot(COPY).items()
    } == {path.relative_to(store.path): content for path, content in snapshot(store.path).items()}


def test_a_bare_file_gets_ids_groups_and_text_vectors(weights):
    with h5py.File("bare.h5", "w") as file:
        file["features"] = np.ones((2, 512))
        file["labels"] = np.array([b"apply_eye_makeup", b"Archery"])
    run("cache", "import", "bare.h5", *INTO, "--weights", weights)
    assert Store(COPY).table["clip"].tolist() == ["0", "1"]
    assert Store(COPY).read_text("names").vectors.shape == (2, 512)

    np.savez(
        "ucf.npz", features=np.ones((1, 512)), labels=["apply_eye_makeup"], clips=["a/v_ApplyEyeMakeup_g03_c01.avi"]
    )
    run("cache", "import", "ucf.npz", "--dataset", "UCF-101", "--backbone", "xclip-b32", "--weights", weights)
    table = Store(COPY.with_stem("ucf101")).table
    assert (table["label"][0], table["group"][0]) == ("ApplyEyeMakeup", "ApplyEyeMakeup_g03")


def test_classes_are_joined_by_name_in_any_order_and_spelling():
    texts = np.eye(3, 512)
    arrays = {"features": np.ones((3, 512)), "text_names": texts, "text_descriptions": texts}
    np.savez("a.npz", **arrays, labels=["push_ups", "jump", "Push Ups"], classes=["wave", "PushUps", "JUMP"])
    run("cache", "import", "a.npz", *INTO)
    store = Store(COPY)
    assert store.column("label").tolist() == ["Push Ups", "jump", "Push Ups"]
    assert store.classes == ["Push Ups", "jump"]
    np.testing.assert_array_equal(store.read_text("names").vectors, texts[[1, 2]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": np.ones((2, 300))}, "width 300"),
        ({"features": np.ones(2)}, "shape (2,)"),
        ({"features": np.ones((2, 512)) * [[1], [np.nan]]}, "row 1"),
        ({"features": np.zeros((2, 512))}, "all zeros"),
        ({"labels": ["a"]}, "each of 2 clips"),
        ({"labels": [0, 1]}, "class name"),
        ({"labels": np.array(["a", "b"], dtype=object)}, "dtype=str"),
        ({"clips": ["x", "x"]}, "repeats x"),
        ({"subsets": ["train", "dev"]}, "dev"),
        ({"text_names": np.ones((2, 512))}, "`classes`"),
        ({"provenance": '{"backbone": "clip-b32"}'}, "--backbone clip-b32"),
    ],
)
def test_bad_files_are_refused(change, message):
    np.savez("bad.npz", **({"features": np.ones((2, 512)), "labels": ["a", "b"]} | change))
    output = refusal("cache", "import", "bad.npz", *INTO)
    assert "bad.npz" in output
    assert message in output
    assert not COPY.exists()


@pytest.mark.parametrize("name", ["half.npz", "half.h5"])
def test_a_half_downloaded_file_is_refused(name):
    make_store(**make_vectors(width=512))
    run("cache", "export", name)
    Path(name).write_bytes(Path(name).read_bytes()[:100_000])
    assert "complete file" in refusal("cache", "import", name, *INTO)


def test_nothing_is_overwritten_unasked():
    make_store(**make_vectors(width=512))
    run("cache", "export", "first.npz")
    assert "--overwrite" in refusal("cache", "export", "first.npz")
    run("cache", "import", "first.npz", *INTO)
    run("cache", "import", "first.npz", *INTO)
    make_store("copy", **make_vectors(width=512, seed=1))
    before = snapshot("cache")
    assert "--overwrite" in refusal("cache", "import", "first.npz", *INTO)
    assert "cannot be a dataset name" in refusal(
        "cache", "import", "first.npz", *with_options(INTO, "--dataset", "../out")
    )
    assert snapshot("cache") == before

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st
from support import make_store, make_vectors, refusal, run, snapshot

from gil.cache_format import schema, writer
from gil.cache_format.errors import CacheError
from gil.cache_format.names import class_key, respell, unify_spellings
from gil.cache_format.reader import Store


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(schema, "VECTOR_CHUNK_ROWS", 16)
    return make_store(**make_vectors(), frames=np.ones((120, 8, 24)))


def test_plain_zarr_and_xarray_open_it(store):
    assert zarr.open_group(store.path, mode="r").attrs["gil_format"] == 1
    opened = xarray.open_zarr(store.path, consolidated=False)
    assert opened["frame_features"].dims == ("clip", "frame", "feature")
    assert opened["text_names"].dims == ("class", "feature")
    assert opened["label"].sel(clip="15.mp4") == "class01"
    np.testing.assert_array_equal(opened["features"], make_vectors()["features"].astype("float32"))


@given(st.lists(st.integers(0, 119)))
def test_rows_come_back_in_the_order_asked(store, rows):
    rows = np.array(rows, dtype=int)
    np.testing.assert_array_equal(store.read_vectors(rows), make_vectors()["features"].astype("float32")[rows])


def flip_a_bit(chunk):
    content = bytearray(chunk.read_bytes())
    content[len(content) // 2] ^= 1
    chunk.write_bytes(content)


@pytest.mark.parametrize("damage", [Path.unlink, lambda chunk: chunk.write_bytes(chunk.read_bytes()[:9]), flip_a_bit])
@pytest.mark.parametrize(
    "chunk",
    ["features/c.1.0", "frame_features/c.1.0.0", "label/c.0", "status/c.0", "text_names/c.0.0", "features/zarr.json"],
)
def test_verify_finds_damage(store, damage, chunk):
    assert "ok" in run("cache", "verify")
    if chunk.endswith("json") and damage is flip_a_bit:
        (store.path / chunk).write_text("{}")  # metadata has no checksum
    else:
        damage(store.path / chunk)
    assert "damaged" in refusal("cache", "verify")


def test_a_lost_chunk_is_never_served(store):
    (store.path / "features/c.1.0").unlink()
    assert store.find_damaged(np.arange(120)).tolist() == list(range(16, 32))
    assert "16.mp4" in refusal("train")


def test_a_row_counts_only_after_its_vectors(monkeypatch):
    store = make_store(**make_vectors(), status=["pending"] * 120)
    outcome = {name: np.array(["done"], dtype=object) for name in schema.OUTCOME_COLUMNS}

    def full_disk(_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(writer, "sync", full_disk)
        writer.Writer(store.path).write_rows(np.array([3]), outcome, {"features": np.ones((1, 24))})
    with pytest.raises(CacheError):
        Store(store.path).read_vectors(np.array([3]))
    assert "unfinished: 120 of 120" in refusal("train")
    writer.Writer(store.path).write_rows(np.array([3]), outcome, {"features": np.ones((1, 24))})
    assert Store(store.path).read_vectors(np.array([3])).sum() == 24


def test_rows_that_are_saved_one_by_one_leave_their_chunk_s_others_alone():
    vectors = make_vectors()
    store = make_store(**vectors, status=["done"] * 100 + ["pending"] * 20)
    outcome = {name: np.array(["done"], dtype=object) for name in schema.OUTCOME_COLUMNS}
    features = vectors["features"].astype("float32")
    for row in (101, 100):
        writer.Writer(store.path).write_rows(np.array([row]), outcome, {"features": features[[row]]})
    np.testing.assert_array_equal(Store(store.path).read_vectors(np.arange(102)), features[:102])


@pytest.mark.parametrize("column", schema.OUTCOME_COLUMNS)
def test_a_row_that_counts_has_all_its_columns(column, monkeypatch):
    store = make_store(**make_vectors(), status=["pending"] * 120)
    outcome = {name: np.array(["done"], dtype=object) for name in schema.OUTCOME_COLUMNS}

    def crash_after_the_column(path):
        if path.parent.name == column:
            raise KeyboardInterrupt

    monkeypatch.setattr(writer, "sync", crash_after_the_column)
    with pytest.raises(KeyboardInterrupt):
        writer.Writer(store.path).write_rows(np.array([3]), outcome, {"features": np.ones((1, 24))})
    row = {name: Store(store.path).column(name)[3] for name in outcome}
    assert row["status"] == "pending" or set(row.values()) == {"done"}


def test_a_crash_while_swapping_loses_nothing(store):
    before = snapshot("cache")
    store.path.rename(f"{store.path}.previous")
    Path(store.path.parent, ".toy.zarr.abcdefgh.partial/toy.zarr").mkdir(parents=True)
    assert "ok" in run("cache", "verify")
    with writer.open_writer(store.path):
        assert snapshot("cache") == before
        assert not list(store.path.parent.glob(".*.partial"))


def test_a_reader_notices_a_rebuild(store):
    labels = store.column("label")
    make_store(**make_vectors(seed=1), frames=np.ones((120, 8, 24)))
    with pytest.raises(CacheError, match="rewritten"):
        store.read_vectors(np.flatnonzero(labels == "class01"))


def test_one_writer_at_a_time(store):
    with (
        writer.open_writer(store.path),
        pytest.raises(CacheError, match="Another process"),
        writer.open_writer(store.path),
    ):
        pass


def test_a_newer_format_is_refused(store):
    zarr.open_group(store.path, mode="r+").update_attributes({"gil_format": 2})
    assert "format 2" in refusal("cache", "info")


def test_missing_caches_are_named(store):
    assert "no cache folder at nowhere" in refusal("cache", "info", "--cache", "nowhere")
    assert "xclip-b32/toy" in refusal("cache", "info", "--dataset", "other")
    shutil.rmtree(store.path)
    assert "holds no stores" in refusal("cache", "verify")


def test_info_needs_no_torch(store):
    code = (
        "import sys; from gil.cli.cache import app; app(['info'], standalone_mode=False); print('torch' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "120 (120 done)" in output
    assert output.endswith("False\n")


def test_the_sample_cache_is_whole_and_small():
    assert run("cache", "verify", "--cache", schema.SAMPLE_CACHE).count(": ok") == 3
    assert sum(map(len, snapshot(schema.SAMPLE_CACHE).values())) < 8e6
    record = json.loads((schema.SAMPLE_CACHE / "xclip-b32/ucf101.zarr/zarr.json").read_text())
    assert record["attributes"]["runs"][0]["weights"].startswith("microsoft/xclip-base-patch32@")


def test_spellings():
    assert set(unify_spellings(["apply_eye_makeup", "Apply Eye Makeup"], ["ApplyEyeMakeup"])) == {"ApplyEyeMakeup"}
    assert len({class_key(name) for name in ("走る", "歩く", "C++", "C#", "कल", "काल")}) == 6
    assert respell(["hugging", "new"], "kinetics600") == ["hugging (not baby)", "new"]

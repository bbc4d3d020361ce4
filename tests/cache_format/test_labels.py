"""Clips with no class, or with several."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import make_store, run

from gil import api
from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.fusion import open_store
from gil.cache_format.reader import Store
from gil.cache_format.shared.place import parse_cache

LABELS = st.sets(st.sampled_from(["run", "sit, down", "Été", "_"])).map(lambda names: tuple(sorted(names)))
MIXED, BARE = [("run", "sit"), (), ("jump",)], [(), (), ()]
ROWS = np.arange(3)


def store_with(labels, backbone="xclip-b32"):
    first, others = zip(*map(schema.pack_labels, labels), strict=True)
    texts = np.eye(len(set().union(*labels)), 512)
    return make_store("toy", backbone, features=np.eye(3, 512), texts=texts, label=first, other_labels=others)


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
@settings(max_examples=3)
@given(labels=st.lists(LABELS, min_size=3, max_size=3))
@example(labels=MIXED)
@example(labels=BARE)
def test_labels_survive_export_and_import(suffix, labels):
    store_with(labels)
    run("cache", "export", f"file{suffix}", "--dataset", "toy", "--overwrite")
    run("cache", "import", f"file{suffix}", "--dataset", "copy", "--backbone", "xclip-b32", "--overwrite")
    copy = Store(Path("cache/xclip-b32/copy.zarr"))
    copy.verify()
    assert copy.list_labels(ROWS) == labels
    assert copy.classes == sorted(set().union(*labels))
    np.testing.assert_array_equal(copy.read_text("names").vectors, np.eye(len(copy.classes), 512))


@pytest.mark.parametrize(("labels", "numbers"), [(MIXED, [1, -1, 0]), (BARE, [-1, -1, -1])])
def test_every_reader_copes(labels, numbers):
    plain = store_with(labels)
    store_with(labels, "clip-b16")
    zipped = open_store(parse_cache(shutil.make_archive("shared", "zip", "cache")), "clip-b16", "toy")
    for store in (plain, zipped, open_store(Path("cache"), "xclip-b32+clip-b16", "toy")):
        store.verify()
        assert store.list_labels(ROWS[::-1]) == labels[::-1]
        assert len(store.read_text("names").vectors) == len(store.classes)
    assert api.open_cache(backbone="clip-b16").labels.tolist() == numbers
    assert xarray.open_zarr(plain.path, consolidated=False)["class"].values.tolist() == plain.classes


@pytest.mark.parametrize("other", [[("run",), (), ("jump",)], [("run", "sit"), ("run",), ("jump",)]])
def test_stores_that_are_labelled_differently_are_not_fused(other):
    store_with(MIXED)
    store_with(other, "clip-b16")
    with pytest.raises(InputError, match=r"differ in the \w*label"):
        open_store(Path("cache"), "xclip-b32+clip-b16", "toy")


def test_a_store_without_the_column_has_one_label_a_clip():
    path = store_with([("run",), ("sit",), ()]).path
    shutil.rmtree(path / "other_labels")
    Store(path).verify()
    assert Store(path).list_labels(ROWS) == [("run",), ("sit",), ()]


def test_another_spelling_may_change_the_first_label():
    table = schema.create_table(clip=["a", "b", "c"], label=["Run", "", "_"], other_labels=["jump\nrun", "", ""])
    schema.unify_labels(table, ["run"])
    assert (table["label"].tolist(), table["other_labels"].tolist()) == (["jump", "", "_"], ["run", "", ""])

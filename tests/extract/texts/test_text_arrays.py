"""The pre-training texts, and the sentences behind each class, through all that makes or moves a store."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import cosines, make_pretraining_texts, make_store, make_vectors, refusal, run, write_video

from gil.cache_format.fusion import open_store
from gil.cache_format.pretraining_texts import TEXT_CLASSES, read_pretraining_texts
from gil.cache_format.reader import Store
from gil.extract.backbones import lazy_model
from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.runtime.streaming import Extractor
from gil.extract.texts.class_texts import list_class_texts

STORE = Path("cache/xclip-b32/own.zarr")
SHIPPED = make_pretraining_texts(512).astype(np.float16)


def check(path=STORE):
    store = Store(path)
    store.verify()
    text = store.read_text("descriptions")
    assert np.array_equal(read_pretraining_texts(store), SHIPPED)
    assert cosines([rows.astype(float).mean(0) for rows in text.sentences], text.vectors).min() > 0.99999


def test_they_survive_rebuilding_merging_and_exchange_and_come_back_without_decoding(options, weights, monkeypatch):
    monkeypatch.setattr(lazy_model, "find_shipped", lambda _: SHIPPED)
    run("extract", *options)
    write_video(Path("videos/fall/8.mp4"), seed=8)
    run("extract", *options)
    monkeypatch.setattr(Extractor, "run", None)
    run("cache", "export", "own.npz")
    run("cache", "import", "own.npz", "--dataset", "own", "--backbone", "xclip-b32", "--cache", "imported")
    run("cache", "merge", "cache", "--cache", "merged")
    for cache in ("cache", "imported", "merged"):
        check(Path(cache, "xclip-b32/own.zarr"))

    for command in (("extract", *options), ("cache", "add-semantics", "descriptions", "--weights", weights)):
        for name in ("pretraining_texts", "sentences_descriptions"):
            shutil.rmtree(STORE / name)  # as in a store of 0.2.0
        run(*command)
        check()
    for name in ("pretraining_texts/c.0.0.0", "sentences_descriptions/c.0.0"):
        (STORE / name).write_bytes(b"torn")
        assert name.partition("/")[0] in refusal("cache", "verify")
        run("extract", *options)
        check()


def test_other_weights_encode_them_only_on_request(options, weights):
    run("extract", *options)
    assert read_pretraining_texts(Store(STORE)) is None
    run("cache", "add-semantics", "descriptions", "--weights", weights)
    name = LazyModel("xclip-b32", weights).text_tower.encode_texts(["yoga"])[0]
    assert cosines(read_pretraining_texts(Store(STORE))[TEXT_CLASSES.index("yoga"), 0], name) > 0.99999


def test_a_fused_store_has_them_if_every_part_does():
    vectors = make_vectors()
    extras = {"pretraining_texts": make_pretraining_texts(), "sentences": list(vectors["texts"][:, None].repeat(3, 1))}
    for backbone, more in (("a", extras), ("b", extras), ("c", {})):
        make_store(backbone=backbone, **vectors, **more)
    whole, partial = (open_store(Path("cache"), name, "toy") for name in ("a+b", "a+c"))
    assert read_pretraining_texts(whole).shape == (len(TEXT_CLASSES), 2, 48)
    text = whole.read_text("descriptions")
    assert cosines([rows[0] for rows in text.sentences], text.vectors).min() > 0.99999
    assert read_pretraining_texts(partial) is None and partial.read_text("descriptions").sentences is None


@pytest.mark.real
@pytest.mark.parametrize("backbone", ["xclip-b32", "clip-b32", "clip-b16", "siglip2-b16"])
def test_the_shipped_ones_are_what_the_tower_gives_today(backbone):
    model, rows = LazyModel(backbone), [0, 300, -1]
    shipped = model.find_pretraining_texts(may_encode=False)[rows]
    for column, texts in enumerate(list_class_texts("kinetics400", [TEXT_CLASSES[row] for row in rows]).values()):
        assert cosines(shipped[:, column], texts.encode(model.text_tower)).min() > 0.99999

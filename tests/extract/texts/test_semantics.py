import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from support import make_store, make_vectors, means, refusal, run, train, write_video

from gil.cache_format.names import official_classes, spoken_name
from gil.cache_format.reader import Store
from gil.cache_format.schema import SAMPLE_CACHE
from gil.extract.texts.class_texts import ClassTexts
from gil.extract.texts.shipped_descriptions import load_descriptions

LABELS = ["JumpRope", "paris walk", "run", "sit"]
WORDS = {"jump": [1, 0], "rope": [3, 2], "Paris": [0, 4], "walk": [2, 0], "Run": [9, 9], "run": [5, 5], "sit": [1, -1]}
MEANS = [[2, 1], [1, 2], [5, 5], [1, -1]]


@pytest.fixture
def store():
    return make_store(**make_vectors(4, width=512) | {"label": np.repeat(LABELS, 15)})


@pytest.mark.parametrize(
    ("dataset", "count"), [("ucf101", 101), ("hmdb51", 51), ("kinetics400", 400), ("kinetics600", 600)]
)
def test_every_public_class_is_described(dataset, count):
    descriptions = load_descriptions(dataset)
    assert sum(len(descriptions[name]) >= 3 for name in official_classes(dataset)) == count


def test_spoken_names():
    assert [spoken_name(name) for name in ("ApplyEyeMakeup", "ride_bike", "UsingATMCard")] == [
        "apply eye makeup",
        "ride bike",
        "using atm card",
    ]


@given(st.text("ab .\n", min_size=1, max_size=200).filter(str.strip))
def test_a_long_text_is_used_whole(text):
    class Narrow:
        def fits(self, text):
            return len(text) <= 12

        def encode_texts(self, texts):
            self.pieces = texts
            return np.ones((len(texts), 2))

    ClassTexts([[text]], "").encode(encoder := Narrow())
    assert all(map(encoder.fits, encoder.pieces))
    assert "".join("".join(encoder.pieces).split()) == "".join(text.split())


def test_each_text_of_a_class_counts_once_however_many_pieces_it_has():
    class OneWord:
        def fits(self, text):
            return " " not in text

        def encode_texts(self, texts):
            return np.eye(3)[["abc".index(text) for text in texts]]

    vectors = ClassTexts([["a b", "c"], ["b"]], "").encode(OneWord())
    np.testing.assert_allclose(vectors, [[0.5, 0.5, 0.5**0.5], [0, 1, 0]])


def as_text():
    return f"{len(WORDS)} 2\n" + "".join(f"{word} {x} {y} \n" for word, (x, y) in WORDS.items())


def as_binary():
    return f"{len(WORDS)} 2\n".encode() + b"".join(
        f"{word} ".encode() + np.float32(xy).tobytes() + b"\n" for word, xy in WORDS.items()
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.txt", as_text().encode()),
        ("v.bin", as_binary()),
        ("v.bin.gz", gzip.compress(as_binary(), mtime=0)),
        ("v.csv", b"class,0,1\njump_rope,2,1\nParis Walk,1,2\nrun,5,5\nsit,1,-1\n"),
        ("v.csv", b"Vectors\n\njump rope;2,0;1\nparis walk;1;2\nrun;5;5\nsit;1;-1\nspare;1;1\n"),
    ],
    ids=range(5),
)
def test_word_vectors(store, name, content):
    Path(name).write_bytes(content)
    assert "--semantics v" in run("cache", "add-semantics", name)
    assert Store(store.path).read_text("v").vectors.tolist() == MEANS
    assert xarray.open_zarr(store.path, consolidated=False)["text_v"].dims == ("class", "v_feature")


def test_own_descriptions_in_either_form(store, weights):
    long = "A rope swings.\n" * 30
    Path("a.json").write_text(json.dumps({"jump rope": [long + "One end.", "Two."], "Run": "Fast, then slow."}))
    Path("b.csv").write_text(f'Class;Description\nJumpRope;"{long}One end."\nrun;Fast, then slow.\njump_rope;Two.\n')
    Path("c.json").write_text(json.dumps({"jump rope": [long + "Another end.", "Two."]}))
    for name in ("a.json", "b.csv", "c.json"):
        output = run("cache", "add-semantics", name, "--weights", weights)
        assert "paris walk, which get prompt templates" in output
        assert "sit, which keep GIL's descriptions" in output
    a, b, c = (Store(store.path).read_text(name).vectors for name in "abc")
    np.testing.assert_array_equal(a, b)
    assert np.abs(a[0] - c[0]).max() > 1e-4
    np.testing.assert_allclose(a[3], c[3], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.bin", as_binary()[:-12], "not a whole word2vec file"),
        ("v.txt", b"1 2\nrun 1 1\n", "no word of JumpRope"),
        ("v.csv", b"run,1,1\n", "lack JumpRope"),
        ("v.csv", b"run,1,1\nsit,1,x\n", "line 2"),
        ("v.csv", b"run,1,1\nRun,1,2\n", "two different vectors"),
        ("v.csv", b"class,description\nrun,Fast.\n,Faster.\n", "line 3: the description has no class"),
        ("v.json", b"[1]", "not a file of descriptions"),
        ("v.json", b'{"fly": "Wings."}', "none of the classes"),
        ("v.docx", b"", "no known kind"),
    ],
)
def test_bad_sources(store, name, content, message):
    Path(name).write_bytes(content)
    assert message in refusal("cache", "add-semantics", name)
    assert Store(store.path).sources == ["descriptions", "names"]


def test_names_that_match_no_class_are_reported(store, weights):
    Path("a.json").write_text(json.dumps({"run": "Fast.", "flying": "Wings.", "paris wlak": "A stroll."}))
    output = run("cache", "add-semantics", "a.json", "--weights", weights)
    assert "match no class: 'paris wlak' (did you mean 'paris walk'?), 'flying'." in output


def add_vectors(store, vectors, *options, suffix=".npz"):
    """Whether they count as aligned."""
    np.savez("own.npz", names=store.classes, vectors=vectors)
    lines = (",".join([name, *map(str, row)]) for name, row in zip(store.classes, vectors, strict=True))
    Path("own.csv").write_text("\n".join(lines))
    run("cache", "add-semantics", "own" + suffix, *options)
    return Store(store.path).read_text("own").aligned


@pytest.mark.parametrize("suffix", [".npz", ".csv"])
def test_alignment_is_found_out(store, suffix):
    built_in, noise = store.read_text("names").vectors, np.random.default_rng(1).normal(size=(4, 512))
    assert add_vectors(store, 7 * (built_in + noise / 2), suffix=suffix)
    assert not add_vectors(store, noise, suffix=suffix)
    assert not add_vectors(store, built_in[:, :300], suffix=suffix)


def test_alignment_that_cannot_be_found_out_must_be_given(store):
    vectors = np.random.default_rng(1).normal(size=(4, 512)) + 3  # near the store's, but not class by class
    np.savez("own.npz", names=store.classes, vectors=vectors)
    assert "Give --aligned if" in refusal("cache", "add-semantics", "own.npz")
    assert add_vectors(store, vectors, "--aligned")
    assert not add_vectors(store, vectors, "--not-aligned")
    np.savez("narrow.npz", names=store.classes, vectors=vectors[:, :300])
    assert "cannot be aligned" in refusal("cache", "add-semantics", "narrow.npz", "--aligned")
    assert "holds texts" in refusal("cache", "add-semantics", "names", "--aligned")
    make_store(backbone="clip-b16", **make_vectors(4, width=512) | {"label": np.repeat(LABELS, 15)})
    assert "with --backbone" in refusal("cache", "add-semantics", "own.npz", "--aligned")


def test_exported_class_vectors_score_as_they_did():
    shutil.copytree(SAMPLE_CACHE / "xclip-b32/hmdb51.zarr", "cache/xclip-b32/hmdb51.zarr")
    shutil.rmtree("cache/xclip-b32/hmdb51.zarr/sentences_descriptions")  # which a source of bare vectors lacks
    run("cache", "export", "all.npz", "--no-frames")
    with np.load("all.npz") as arrays:
        np.savez("again.npz", names=arrays["classes"], vectors=arrays["text_descriptions"])
    scores = []
    for source in ("descriptions", "again", "all"):
        if source != "descriptions":
            run("cache", "add-semantics", f"{source}.npz")
        results, _ = train("--semantics", source, "--seeds", 1, "--setting", "zsl", out=source)
        scores.append(means(results, "gil", "zsl"))
    assert scores[0] == scores[1] == scores[2]


def test_an_import_does_not_judge_alignment_by_width(store, weights):
    built_in, noise = store.read_text("names").vectors, np.random.default_rng(1).normal(size=(4, 512))
    arrays = {
        "features": noise,
        "labels": LABELS,
        "classes": LABELS,
        "text_names": built_in,
        "text_descriptions": built_in,
    }
    options = "--dataset", "in", "--backbone", "xclip-b32", "--weights", weights
    np.savez("unclear.npz", **arrays, text_near=noise + 3)
    assert "whether text_near lies" in refusal("cache", "import", "unclear.npz", *options)
    np.savez("clear.npz", **arrays, text_same=built_in, text_other=noise)
    run("cache", "import", "clear.npz", *options)
    imported = Store(Path("cache/xclip-b32/in.zarr"))
    assert [imported.read_text(source).aligned for source in ("same", "other")] == [True, False]


def test_a_source_outlives_changes_to_the_clips(videos, weights):
    options = "--dataset", "own", "--videos", videos, "--weights", weights
    run("extract", *options)
    np.savez("table.npz", names=["wave", "sit", "run", "jump", "hop"], vectors=np.eye(5))
    run("cache", "add-semantics", "table.npz")
    shutil.rmtree(videos / "sit")
    write_video(videos / "hop/1.mp4", seed=50)
    for more, sums in (([], [0, 1, 1, 1, 1]), (["--prune"], [0, 1, 1, 1])):
        run("extract", *options, *more)
        assert Store(Path("cache/xclip-b32/own.zarr")).read_text("table").vectors.sum(1).tolist() == sums
    assert "table lacks hop" in refusal("train", "--semantics", "table")
    run("cache", "add-semantics", "table.npz")
    assert "semantic source: table" in run("train", "--semantics", "table", "--seeds", 1)


def test_patch_tokens_of_another_backbone_get_no_xclip_classifier():
    texts = {f"text_{source}": np.eye(2, 512) for source in ("names", "descriptions")}
    vectors = {"features": np.eye(2, 512), "patch_features": np.ones((2, 3, 512))}
    np.savez("patches.npz", labels=["a", "b"], classes=["a", "b"], **vectors, **texts)
    run("cache", "import", "patches.npz", "--dataset", "own", "--backbone", "clip-b32")
    assert "serve only an X-CLIP" in refusal("cache", "add-semantics", "xclip")

"""Real vectors, and the published splits and texts."""

import json
import shutil
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from support import make_store, make_vectors, means, run, serve, train
from training import create_trainer

from gil.cache_format import published, schema
from gil.cache_format.errors import InputError
from gil.cache_format.names import official_classes, respell
from gil.cache_format.reader import Store
from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.texts.class_texts import list_class_texts
from gil.trainer.data import overlap
from gil.trainer.data.dataset import Dataset
from gil.trainer.data.splits import create_seeded_splits
from gil.trainer.protocols.metrics import per_class_accuracy

real = pytest.mark.real


def scores(*arguments):
    run("train", *arguments, "--out", "out", "--overwrite")
    entries = json.loads(Path("out/results.json").read_text())["results"]
    headline = (entry["metrics"].get("H") or entry["metrics"]["accuracy"] for entry in entries)
    return {
        (entry["method"], entry["setting"]): metric["mean"] for entry, metric in zip(entries, headline, strict=True)
    }


@pytest.fixture(scope="module")
def cache(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    run(
        "cache",
        "import",
        data / "features/clip-b32_ucf101.npz",
        "--cache",
        folder,
        "--dataset",
        "ucf101",
        "--backbone",
        "clip-b32",
    )
    return folder


@pytest.fixture
def github(data, monkeypatch, tmp_path):
    """Serves the pinned files on loopback, at the paths that GitHub gives them."""
    for repository, commit, path, _ in published.FILES.values():
        if (file := data / "published" / repository.replace("/", "+") / path).exists():  # else the server says 404
            (target := Path("served", repository, commit, path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    with serve(lambda *request: SimpleHTTPRequestHandler(*request, directory=tmp_path / "served")) as url:
        monkeypatch.setenv("GIL_PUBLISHED_URL", url)
        yield tmp_path / "served"


@pytest.mark.parametrize("dataset", ["ucf101", "hmdb51"])
def test_gil_beats_class_names_on_the_sample_cache(dataset):
    found = scores("--sample", "--dataset", dataset, "--first-seed", 100, "--seeds", 3)
    assert found["gil", "zsl"] > found["text-names", "zsl"] + 2
    assert found["gil", "zsl"] > found["text-descriptions", "zsl"] + 0.5
    assert found["gil", "gzsl"] > found["text-descriptions", "gzsl"]


def test_gil_paper_beats_class_names_by_the_classes_made_from_texts():
    options = "--sample", "--dataset", "hmdb51", "--first-seed", 100, "--seeds", 1, "--method", "gil-paper"
    narrow = "--set", "hidden=1024", "--set", "generator_steps=1", "--setting", "zsl"
    found, without = scores(*options, *narrow), scores(*options, *narrow, "--pretrain", "kinetics400")
    assert found["gil-paper", "zsl"] > max(found["text-names", "zsl"] + 3, without["gil-paper", "zsl"] + 3)


@pytest.mark.parametrize("shares", [np.geomspace(1, 0.1, 10), np.arange(10) % 3 > 0], ids=["tenfold", "absent"])
def test_transduction_survives_uneven_classes(shares):
    dataset = Dataset(Store(schema.SAMPLE_CACHE / "xclip-b32/hmdb51.zarr"), torch.device("cpu"))
    everything, gains = dataset.examples("descriptions"), []
    for split in create_seeded_splits(dataset, 8, first_seed=100):
        learner = create_trainer("gil", dataset, quick=False).fit(everything.of_classes(split.seen), split.number)
        test = everything.of_classes(split.unseen)
        labels = test.labels.numpy()
        kept = np.random.default_rng(0).random(len(labels)) < shares[labels]
        features = test.features[kept]
        both = learner.zero_shot(test.semantics).scores(features), learner.transductive(test.semantics, features)
        before, after = (per_class_accuracy(labels[kept], each.argmax(1).numpy()) for each in both)
        gains.append(after - before)
    assert np.mean(gains) > 0


def test_shots_alone_are_worth_as_much_to_gil_as_to_a_linear_probe():
    alone = "--sample", "--dataset", "hmdb51", "--splits", "all", "--pretrain", "none"
    found = scores(*alone, "--setting", "transductive", "--setting", "few-shot", "--shots", 16)
    assert found["gil", "few-shot"] > found["linear-probe", "few-shot"] - 2
    assert all(found["gil", each] > found["text-descriptions", each] + 5 for each in ("few-shot", "transductive"))


@real
@pytest.mark.parametrize("backbone", ["xclip-b32", "siglip2-b16"])
def test_the_overlap_threshold_serves_each_tower(backbone):
    table = json.loads(Path(overlap.__file__).with_name("kinetics_overlap.json").read_text())["ucf101"]
    table = {name: twins for name, twins in table.items() if set(twins) & set(official_classes("kinetics400"))}
    kinetics, model = list(official_classes("kinetics400")[::3]), LazyModel(backbone)
    ours, theirs = (
        torch.from_numpy(model.encode_texts(list_class_texts("", names)["names"]).vectors)
        for names in (kinetics, list(table))
    )
    found, is_twin = overlap.mean_the_same(ours, theirs).numpy(), np.isin(kinetics, np.concatenate([*table.values()]))
    assert found[is_twin].mean() > 0.6
    assert found[~is_twin].mean() < 0.15


@real
def test_margins_on_all_101_classes(cache, github):
    settings = [part for name in ("zsl", "gzsl", "transductive", "few-shot") for part in ("--setting", name)]
    found = scores("--cache", cache, "--splits", "xu", "--seeds", 3, *settings, "--shots", 4)
    assert found["gil", "zsl"] > found["text-names", "zsl"] + 7
    assert found["gil", "gzsl"] > found["text-names", "gzsl"] + 11
    assert found["gil", "transductive"] > found["gil", "zsl"] + 3
    assert found["gil", "few-shot"] > max(found["linear-probe", "few-shot"], found["tip-adapter", "few-shot"])


@real
@pytest.mark.parametrize(
    ("name", "dataset"), [(name, dataset) for name, datasets in published.SPLIT_SETS.items() for dataset in datasets]
)
def test_published_splits(data, github, name, dataset):
    file = data / "splits" / ("truze.json" if name == "truze" else f"{name}_{dataset}.json")
    expected = [json.loads(file.read_text())[dataset]] if name == "truze" else json.loads(file.read_text())
    for ours, theirs in zip(published.read_splits(name, dataset), expected, strict=True):
        assert all(sorted(ours[side]) == sorted(respell(theirs[side], dataset)) for side in ("seen", "unseen"))


@real
@pytest.mark.parametrize("name", ["er", "stories"])
@pytest.mark.parametrize("dataset", published.TEXT_SETS["er"])
def test_published_texts(data, github, name, dataset):
    texts = published.read_texts(name, dataset)
    assert texts.keys() >= set(official_classes(dataset))
    if (name, dataset) != ("stories", "kinetics600"):  # which has no reference copy
        for label, (expected,) in json.loads((data / f"descriptions/{name}_{dataset}.json").read_text()).items():
            assert texts[label][0].split() == expected.split()


@real
def test_the_kinetics600_protocol(github):
    (first, *_), seen = published.read_splits("er", "kinetics600"), sorted(official_classes("kinetics400"))
    make_store("kinetics600", **make_vectors(160, 2) | {"label": np.repeat(sorted(first["unseen"]), 2)})
    make_store("kinetics400", **make_vectors(400, 2, seed=1) | {"label": np.repeat(seen, 2)})
    output = run("train", "--splits", "er", "--keep-overlap")
    assert all(part in output for part in ("3 splits (er)", "top-5", "800 clips of 400 classes"))


@real
def test_downloads_are_checked_and_kept(data, github):
    published.read_splits("truze", "ucf101")
    next(github.rglob("ZSL.txt")).unlink()
    assert published.read_splits("truze", "ucf101") == published.read_splits("truze", "ucf101", data / "published")
    next(github.rglob("Stories.zip")).write_text("changed")
    with pytest.raises(InputError, match="checksum differs"):
        published.read_texts("stories", "ucf101")
    next(github.rglob("Label.mat")).unlink()
    with pytest.raises(InputError, match="--published DIR"):
        published.read_word2vec("ucf101")
    with pytest.raises(InputError, match="not the published file"):
        published.read_word2vec("ucf101", Path("nowhere"))


@real
@pytest.mark.parametrize("source", ["word2vec", "er", "stories", "sentence"])
def test_every_source_does_far_better_than_chance(data, source):
    shutil.copytree(schema.SAMPLE_CACHE / "xclip-b32/ucf101.zarr", "cache/xclip-b32/ucf101.zarr")
    run("cache", "add-semantics", source, "--published", data / "published")
    found = scores("--semantics", source, "--setting", "zsl", "--first-seed", 100, "--seeds", 4)
    assert found["gil", "zsl"] > 2 * 100 / 14


@real
def test_main_forgets_less_than_fine_tuning_and_gil_leads(cache):
    methods = [part for name in ("gil", "main", "sequential") for part in ("--method", name)]
    options = "--setting", "continual-dynamic", "--seeds", 1, "--first-seed", 100, "--set", "hidden=128"
    results, _ = train("--cache", cache, *methods, *options, "--pretrain", "none")
    gil, main, sequential = (means(results, name, "continual-dynamic") for name in methods[1::2])
    assert main["forgetting"] < sequential["forgetting"] / 2
    assert gil["H"] > main["H"] + 3

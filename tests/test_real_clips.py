"""Real clips and weights."""

import shutil
import zipfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import cosines, run, save_random_weights

from gil.cache_format.reader import Store
from gil.extract.backbones import BACKBONES
from gil.extract.datasets import list_dataset
from gil.extract.decode import count_frames, read_frames, sample_indices
from gil.extract.encoder import Encoder
from gil.extract.float_layers import cpu_has
from gil.extract.pretrained import load_pretrained
from gil.extract.weights import find_weights

pytestmark = pytest.mark.real


def extract(dataset, videos, *options, backbone="xclip-b32", cache="cache"):
    run("extract", "--dataset", dataset, "--videos", videos, "--backbone", backbone, "--cache", cache, *options)
    store = Store(Path(cache, backbone, f"{dataset}.zarr"))
    return store, store.read_vectors(np.arange(len(store.table["clip"])))


@pytest.mark.parametrize(("precision", "mean", "worst"), [("fp32", 0.9999, 0.9999), ("auto", 0.998, 0.995)])
def test_the_reference_vectors(data, precision, mean, worst):
    reference = np.load(data / "clips/reference_xclip-b32.npz")
    store, features = extract("all", data / "clips", "--precision", precision, "--device", "cpu")
    ours = dict(zip(store.table["clip"], features, strict=True))
    found = cosines([ours[clip] for clip in reference["clips"]], reference["features"])
    assert found.mean() >= mean
    assert found.min() >= worst
    if precision == "auto" and cpu_has("vnni"):
        assert set(store.table["precision"]) == {"int8"}


@pytest.mark.parametrize("name", ["xclip-b32", "clip-b32"])
def test_footage_unlike_the_calibration_clips(name):
    cards = []
    for text, paper, ink in (
        ("Hello world\nslide 2", "white", "black"),
        ("How to\njuggle", "blue", "yellow"),
        ("", "black", "black"),
    ):
        ImageDraw.Draw(card := Image.new("RGB", (224, 224), paper)).text((10, 90), text, fill=ink, font_size=30)
        cards.append(np.stack([card] * 8))
    weights = find_weights(BACKBONES[name])
    pretrained = load_pretrained(BACKBONES[name], weights)
    with closing(Encoder(pretrained, weights, cards[-1], device="cpu")) as encoder:
        fast = encoder.submit(cards).result()[0]
    assert cosines(fast, [pretrained.encode_reference(card) for card in cards]).min() >= 0.995


def test_a_vector_does_not_depend_on_the_other_clips(data):
    _, together = extract("kinetics400", data / "clips/kinetics400")
    shutil.copytree(data / "clips/kinetics400/pushing_cart", "alone/pushing_cart")
    _, alone = extract("kinetics400", "alone", cache="second")
    assert cosines(together[-2:], alone).min() > 0.99999


@pytest.mark.parametrize("name", ["clip-b32", "clip-b16"])
def test_clip_matches_open_clip_with_its_own_preprocessing(data, name):
    import av
    import open_clip
    import torch

    backbone, root = BACKBONES[name], data / "clips/kinetics400"
    store, features = extract("kinetics400", root, "--max-per-class", 1, backbone=name)
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{find_weights(backbone).folder}")
    theirs = []
    with torch.inference_mode():
        for clip in store.table["clip"]:
            wanted = sample_indices(count_frames(root / clip, backbone.preprocessing), 8)
            with av.open(str(root / clip)) as container:
                frames = [
                    transform(frame.to_image()) for i, frame in enumerate(container.decode(video=0)) if i in wanted
                ]
            theirs.append(model.eval().encode_image(torch.stack(frames), normalize=True).mean(0))
        names = model.encode_text(open_clip.SimpleTokenizer()(store.classes))
    assert cosines(features, np.stack(theirs)).min() > 0.995
    assert cosines(store.read_text("names").vectors, names.numpy()).min() > 0.99999


@pytest.mark.parametrize(("name", "layers", "hidden"), [("xclip-b16", 12, 768), ("xclip-l14", 24, 1024)])
def test_the_larger_xclips_at_full_size_on_random_weights(data, tmp_path, name, layers, hidden):
    backbone = BACKBONES[name]
    sizes = {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": 4 * hidden,
        "num_attention_heads": hidden // 64,
    }
    folder = save_random_weights(backbone, tmp_path / "weights", **sizes)
    Path("one/run").mkdir(parents=True)
    clip = Path(shutil.copy(next((data / "clips/hmdb51/run").iterdir()), "one/run"))
    _, features = extract("own", "one", "--weights", folder, backbone=name)
    pretrained = load_pretrained(backbone, find_weights(backbone, folder))
    assert cosines(features[0], pretrained.encode_reference(read_frames(clip, backbone.preprocessing))) > 0.998
    shutil.rmtree(folder)


def test_the_official_lists_of_the_whole_datasets(data):
    with zipfile.ZipFile(data / "lists/ucfTrainTestlist.zip") as archive:
        lines = b"".join(archive.read(f"ucfTrainTestlist/{side}list02.txt") for side in ("train", "test")).decode()
        files = [Path("ucf101", line.split()[0]) for line in lines.splitlines()]
    with zipfile.ZipFile(data / "lists/testTrainMulti_7030_splits.zip") as archive:
        for member in (name for name in archive.namelist() if name.endswith("split2.txt")):
            folder = Path("hmdb51", Path(member).name.removesuffix("_test_split2.txt"))
            files += [folder / line.split()[0] for line in archive.read(member).decode().splitlines()]
    rows = [line.split(",") for line in (data / "lists/kinetics-400_val_first200.csv").read_text().splitlines()[1:]]
    files += [Path(f"kinetics400/{row[1]}_{row[2]:0>6}_{row[3]:0>6}.mp4") for row in rows]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    for dataset, subsets in (
        ("ucf101", {"train": 9537, "test": 3783}),
        ("hmdb51", {"train": 3570, "test": 1530, "unused": 1666}),
        ("kinetics400", {"test": len(rows)}),
    ):
        clips = list_dataset(dataset, Path(dataset), data / "lists").clips
        assert Counter(clip.subset for clip in clips) == subsets
        assert all(clip.group for clip in clips)

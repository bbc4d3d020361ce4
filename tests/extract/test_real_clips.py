"""Real clips and weights."""

import shutil
import zipfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from random_weights import encode_with_library, save_random_weights, standardise
from support import cosines, run
from torch.nn.functional import normalize

from gil.api import Recogniser
from gil.cache_format.reader import Store
from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.backbones.registry import BACKBONES
from gil.extract.datasets.public import list_dataset
from gil.extract.runtime.encoder import Encoder
from gil.extract.runtime.lanes import Lanes
from gil.extract.towers.float_layers import cpu_has
from gil.extract.video.decode import Request, count_frames, decode_clip, read_frames
from gil.extract.video.packets import read_packets
from gil.extract.video.sampling import sample_indices
from gil.extract.video.sources import Source
from gil.extract.video.video_frames import decode_everything

pytestmark = pytest.mark.real


def extract(dataset, videos, *options, backbone="xclip-b32", cache="cache"):
    run("extract", "--dataset", dataset, "--videos", videos, "--backbone", backbone, "--cache", cache, *options)
    store = Store(Path(cache, backbone, f"{dataset}.zarr"))
    return store, store.read_vectors(np.arange(len(store.table["clip"])))


@pytest.mark.parametrize(("precision", "mean", "worst"), [("fp32", 0.9999, 0.9999), ("auto", 0.998, 0.995)])
def test_the_reference_vectors(data, precision, mean, worst):
    if precision == "auto" and not (cpu_has("vnni") or cpu_has("bf16")):
        pytest.skip("auto is fp32 on this CPU, which is held to tighter bounds")
    reference = np.load(data / "clips/reference_xclip-b32.npz")
    store, features = extract("all", data / "clips", "--precision", precision, "--device", "cpu")
    ours = dict(zip(store.table["clip"], features, strict=True))
    found = cosines([ours[clip] for clip in reference["clips"]], reference["features"])
    assert found.mean() >= mean
    assert found.min() >= worst
    if precision == "auto" and cpu_has("vnni"):
        assert set(store.table["precision"]) == {"int8"}


@pytest.mark.parametrize("name", ["xclip-b32", "clip-b32", "siglip2-b16"])
def test_footage_unlike_the_clips_of_the_int8_statistics(name):
    model, cards = LazyModel(name), []
    for text, paper, ink in (
        ("Hello world\nslide 2", "white", "black"),
        ("How to\njuggle", "blue", "yellow"),
        ("THE END", "red", "white"),
        ("Subscribe!", "blue", "yellow"),
        ("", "black", "black"),
    ):
        ImageDraw.Draw(card := Image.new("RGB", (224, 224), paper)).text((10, 90), text, fill=ink, font_size=30)
        cards.append(np.stack([card] * model.backbone.preprocessing.frames))
    with closing(Lanes("cpu")) as lanes:
        fast = [each["features"] for each in Encoder(model, lanes, cards[-1]).submit(cards).result()]
    texts = ["A person juggles three balls.", "café"]
    videos, text_vectors = encode_with_library(model.backbone, model.weights.folder, cards, texts)
    assert cosines(fast, videos).min() >= 0.995
    assert cosines(model.text_tower.encode_texts(texts), text_vectors).min() > 0.99999


def test_a_vector_does_not_depend_on_the_other_clips(data):
    _, together = extract("kinetics400", data / "clips/kinetics400")
    shutil.copytree(data / "clips/kinetics400/pushing_cart", "alone/pushing_cart")
    _, alone = extract("kinetics400", "alone", cache="second")
    assert cosines(together[-2:], alone).min() > 0.99999


def sampled_images(path, frames):
    wanted = sample_indices(count_frames(path), frames)
    with av.open(str(path)) as container:
        return [frame.to_image() for index, frame in enumerate(container.decode(video=0)) if index in wanted]


def test_siglip_and_timm_match_their_own_preprocessing(data):
    import timm
    import transformers

    root, resnet = data / "clips/kinetics400", "timm:resnet18.a1_in1k"
    store, features = extract("kinetics400", root, "--max-per-class", 1, "--backbone", resnet, backbone="siglip2-b16")
    folder = BACKBONES["siglip2-b16"].find_weights().folder
    model, processor = (
        each.from_pretrained(folder) for each in (transformers.AutoModel, transformers.AutoImageProcessor)
    )
    plain = timm.create_model(f"local-dir:{LazyModel(resnet).weights.folder}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(plain))
    other = Store(Path("cache/timm-resnet18.a1_in1k/kinetics400.zarr"))
    assert not other.read_text("descriptions").aligned
    with torch.inference_mode():
        for clip, ours, of_resnet in zip(store.table["clip"], features, other.read_vectors(np.arange(4)), strict=True):
            theirs = model.get_image_features(**processor(sampled_images(root / clip, 4), return_tensors="pt"))
            assert cosines(ours, normalize(theirs.pooler_output).mean(0)) > 0.995
            theirs = plain(torch.stack([transform(image) for image in sampled_images(root / clip, 8)]))
            assert cosines(of_resnet, normalize(theirs).mean(0)) > 0.998


def test_seeking_and_decord_give_the_frames_of_decoding_everything(data):
    preprocessing, sought = BACKBONES["xclip-b32"].preprocessing, 0
    for path in sorted((data / "clips").glob("*/*/*"))[::2]:
        expected, wanted = {}, sample_indices(count_frames(path), 8)
        decode_everything(path, wanted, expected.__setitem__)
        for decoder in ("pyav", "decord"):
            (pixels,) = decode_clip(Request(Source(path), (preprocessing,), decoder)).pixels
            np.testing.assert_array_equal(pixels, [expected[number].fit(preprocessing) for number in wanted])
        sought += bool(read_packets(path).index)
    assert sought > 20


@pytest.mark.parametrize("name", ["clip-b32", "clip-b16"])
def test_clip_matches_open_clip_with_its_own_preprocessing(data, name):
    import open_clip

    backbone, root = BACKBONES[name], data / "clips/kinetics400"
    store, features = extract("kinetics400", root, "--max-per-class", 1, backbone=name)
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{backbone.find_weights().folder}")
    theirs = []
    with torch.inference_mode():
        for clip in store.table["clip"]:
            frames = [transform(image) for image in sampled_images(root / clip, 8)]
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
    theirs, _ = encode_with_library(backbone, folder, [read_frames(clip, backbone.preprocessing)])
    assert cosines(features, theirs) > 0.998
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


def test_xclip_s_classifier_on_real_weights(data):
    import transformers

    root, model = data / "clips/kinetics400", LazyModel("xclip-b32")
    store, _ = extract("kinetics400", root, "--max-per-class", 1, "--patch-tokens", "--precision", "fp32")
    clips = np.stack([read_frames(root / clip, model.backbone.preprocessing) for clip in store.table["clip"]])
    tokens = transformers.AutoTokenizer.from_pretrained(model.weights.folder)(
        store.classes, padding=True, return_tensors="pt"
    )
    with torch.inference_mode():
        theirs = transformers.XCLIPModel.from_pretrained(model.weights.folder)(
            **tokens, pixel_values=standardise(clips, model.backbone.preprocessing)
        )
    np.testing.assert_allclose(store.read_array("xclip_logits"), theirs.logits_per_video, atol=2e-3)


def test_class_names_alone_recognise_real_clips(data):
    root = data / "clips/kinetics400"
    with Recogniser([folder.name for folder in root.iterdir()]) as recogniser:
        hits = [each.ranking[0][0] == Path(each.video).parent.name for each in recogniser.predict(root)]
    assert sum(hits) >= 7

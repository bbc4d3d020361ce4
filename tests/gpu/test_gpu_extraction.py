"""Extraction and prediction on a real GPU, against the CPU's fp32."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from random_weights import make_clips, make_vita_state, save_random_weights
from safetensors.torch import save_file
from support import cosines, refusal, run

from gil.cache_format.reader import Store
from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.backbones.registry import BACKBONES
from gil.extract.runtime.fallback import Encoders

pytestmark = pytest.mark.gpu
MEGABYTE = 2**20


def create_model(name):
    place = Path("weights").absolute()
    if name == "colours:Encoder":
        return LazyModel(name)
    if name == "vita-clip-b16":
        place = place.with_suffix(".pth")
        torch.save({"model": make_vita_state()}, place)
    elif name.startswith("timm:"):
        place.mkdir()
        save_file(timm.create_model(name.removeprefix("timm:")).state_dict(), place / "model.safetensors")
    else:
        save_random_weights(BACKBONES[name], place)
    return LazyModel(name, place)


def encode(model, clips, device, precision):
    """Each array, the run's record, and the notes."""
    notes = []
    with closing(Encoders([model], device, precision, notes.append)) as encoders:
        # In several batches, so that both of the GPU's streams work at once.
        batches = [encoders.submit(0, clips[start : start + 32]) for start in range(0, len(clips), 32)]
        rows, runs = zip(*(each for batch in batches for each in batch), strict=True)
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}, runs[-1], notes


def assert_alike(found, exact, least=0.999):
    assert found.keys() == exact.keys()
    for name in exact:
        assert cosines(found[name], exact[name]).min() > least, name


@pytest.mark.parametrize("name", [*BACKBONES, "timm:test_resnet", "timm:test_vit", "colours:Encoder"])
def test_every_backbone_gives_the_cpu_s_vectors_in_every_precision(name):
    model = create_model(name)
    shape = model.backbone.preprocessing.view_shape
    clips = list(np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8))
    exact, *_ = encode(model, clips, "cpu", "fp32")
    for asked, used, least in (("auto", "fp16", 0.999), ("bf16", "bf16", 0.995), ("fp32", "fp32", 0.9999)):
        found, record, notes = encode(model, clips, "cuda", asked)
        assert (record["precision"], record["device"], notes) == (used, torch.cuda.get_device_name(), [])
        assert_alike(found, exact, least)


def test_both_streams_keep_each_clip_s_own_vector(weights):
    model, clips = LazyModel("xclip-b32", weights), make_clips(200)
    found, exact = (encode(model, clips, device, "fp32")[0]["features"] for device in ("cuda", "cpu"))
    assert torch.cdist(torch.tensor(found).double(), torch.tensor(exact).double()).argmin(1).tolist() == [*range(200)]


def test_a_batch_that_does_not_fit_is_halved(weights, limit_memory):
    model, clips = LazyModel("xclip-b32", weights), make_clips(64)
    exact, *_ = encode(model, clips, "cuda", "fp32")
    failures = torch.cuda.memory_stats()["num_ooms"]
    limit_memory(200 * MEGABYTE)
    found, record, notes = encode(model, clips, "cuda", "fp32")
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    assert (record["device"], notes) == (torch.cuda.get_device_name(), [])
    assert_alike(found, exact, 0.9999)


def test_a_full_gpu_gives_way_to_the_cpu_unless_it_was_named(options, limit_memory):
    limit_memory(0)
    assert "Give another --device" in refusal("extract", *options, "--device", "cuda")
    assert "Going on with the CPU" in run("extract", *options)
    assert len(Store(Path("cache/xclip-b32/own.zarr")).rows_with("done")) == 8


@pytest.mark.parametrize("more", [(), ("--views", 3), ("--patch-tokens",), ("--precision", "int8")])
def test_the_command_fills_a_store_as_the_cpu_does(options, more):
    run("extract", *options, *more, "--cache", "gpu")
    run("extract", *options, *more, "--cache", "cpu", "--device", "cpu", "--precision", "fp32")
    stores = [Store(Path(cache, "xclip-b32/own.zarr")) for cache in ("gpu", "cpu")]
    assert [each["device"] for each in stores[0].provenance.runs] == [torch.cuda.get_device_name()]
    assert_alike(*({name: each.read_vectors(np.arange(8), name) for name in each.vector_shapes} for each in stores))


def test_a_cluster_s_workers_use_the_gpu(options, cluster):
    run("extract", *options, "--scheduler", cluster[0])
    store = Store(Path("cache/xclip-b32/own.zarr"))
    assert len(store.rows_with("done")) == 8
    assert {each["device"] for each in store.provenance.runs} == {torch.cuda.get_device_name()}


def test_a_model_from_the_gpu_predicts_alike_on_either_device(options, videos, weights):
    run("extract", *options, "--device", "cuda")
    run("train", "--device", "cuda", "--seeds", 1, "--out", "run")
    asked = videos / "run/2.mp4", "--model", "run", "--class", "falling", "--weights", weights, "--json"
    on_gpu, on_cpu = (json.loads(run("predict", *asked, "--device", device)) for device in ("cuda", "cpu"))
    found, exact = ({each["class"]: each["probability"] for each in one[0]["predictions"]} for one in (on_gpu, on_cpu))
    assert found == pytest.approx(exact, abs=0.05)

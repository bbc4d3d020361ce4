from contextlib import closing

import numpy as np
import pytest
import torch
from support import cosines, save_random_weights

from gil.cache_format.errors import WeightsError
from gil.extract import encoder as encoder_module
from gil.extract.backbones import BACKBONES
from gil.extract.encoder import Encoder
from gil.extract.float_layers import cpu_has
from gil.extract.int8_layers import measure_calibration
from gil.extract.pretrained import load_pretrained
from gil.extract.weights import find_weights

CLIPS = np.random.default_rng(0).integers(256, size=(3, 8, 14, 14, 3), dtype=np.uint8).repeat(16, 2).repeat(16, 3)
XCLIP = BACKBONES["xclip-b32"]


def load(backbone, folder):
    found = find_weights(backbone, folder)
    return load_pretrained(backbone, found), found


@pytest.mark.parametrize("backbone", BACKBONES.values(), ids=BACKBONES)
def test_the_tower_computes_what_the_library_does(backbone, tmp_path):
    pretrained, found = load(backbone, save_random_weights(backbone, tmp_path))
    with closing(Encoder(pretrained, found, CLIPS[0], "fp32")) as encoder:
        videos, frames = encoder.submit(list(CLIPS)).result()
    assert frames.shape == (3, 8, backbone.width)
    np.testing.assert_allclose(videos, [pretrained.encode_reference(clip) for clip in CLIPS], atol=1e-4, rtol=1e-4)
    texts = ["a much longer text than the other", "short"]
    np.testing.assert_allclose(pretrained.encode_texts(texts)[1:], pretrained.encode_texts(texts[1:]), atol=1e-5)


@pytest.mark.parametrize("precision", ["bf16", "fp16", "int8"])
def test_fast_precisions_are_faithful(weights, precision, monkeypatch):
    pretrained, found = load(XCLIP, weights)
    monkeypatch.setattr(encoder_module, "load_calibration", lambda *_: measure_calibration(pretrained, CLIPS[:1]))
    with closing(Encoder(pretrained, found, CLIPS[0], precision, "cpu")) as encoder:
        assert (encoder.precision == precision) == (precision != "int8" or cpu_has("vnni"))
        assert cosines(encoder.submit([CLIPS[1]]).result()[0], pretrained.encode_reference(CLIPS[1])) > 0.999


def test_an_unfaithful_precision_steps_down(weights, monkeypatch):
    pretrained, found = load(XCLIP, weights)
    monkeypatch.setattr(pretrained, "encode_reference", lambda _: torch.ones(512))
    notes, threads = [], torch.get_num_threads()
    with closing(Encoder(pretrained, found, CLIPS[0], "bf16", "cpu", notes.append)) as encoder:
        assert encoder.precision == "fp32"
    assert "Not using bf16: a first clip had cosine" in notes[0]
    assert torch.get_num_threads() == threads


def test_other_weights_get_no_int8(weights):
    with closing(Encoder(*load(XCLIP, weights), CLIPS[0], "int8", "cpu")) as encoder:
        assert encoder.precision != "int8"


def test_weights_of_another_shape_are_refused(weights, tmp_path):
    with pytest.raises(WeightsError, match="patch is 32, and should be 16"):
        load(BACKBONES["xclip-b16"], weights)
    with pytest.raises(WeightsError, match="no file"):
        load(BACKBONES["clip-b32"], weights)
    save_random_weights(XCLIP, tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(WeightsError, match="Download them again"):
        load(XCLIP, tmp_path)

import math
import os
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_video

from gil.extract import decode, workers
from gil.extract.backbones import BACKBONES
from gil.extract.decode import decode_clip, read_frames, sample_indices

PREPROCESSING = BACKBONES["xclip-b32"].preprocessing


def ramp(count):
    """Frame i has brightness 8 i."""
    return np.broadcast_to(8 * np.arange(count)[:, None, None, None], (count, 48, 64, 3))


def frame_numbers(path):
    return np.round(read_frames(path, PREPROCESSING).mean((1, 2, 3)) / 8).tolist()


@given(st.integers(1, 10**6), st.integers(1, 32))
def test_sampling_rule(total, frames):
    assert sample_indices(total, frames) == [math.floor((i + Fraction(1, 2)) * total / frames) for i in range(frames)]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.avi", "mpeg4"), ("a.webm", "libvpx-vp9")],
)
def test_the_right_frames_in_any_wrapping(name, codec):
    assert frame_numbers(write_video(Path(name), frames=ramp(30), codec=codec)) == sample_indices(30, 8)


def test_a_short_clip_repeats_frames():
    assert frame_numbers(write_video(Path("a.mp4"), frames=ramp(3))) == [0, 0, 0, 1, 1, 2, 2, 2]


def test_a_wrong_guess_at_the_length_changes_nothing(monkeypatch):
    monkeypatch.setattr(decode, "_count_packets", lambda _: 100)
    assert frame_numbers(write_video(Path("a.mp4"), frames=ramp(30))) == sample_indices(30, 8)


def test_frames_are_shown_as_a_player_would():
    picture = np.random.default_rng(0).integers(256, size=(1, 3, 4, 1)).repeat(32, 1).repeat(32, 2).repeat(3, 3)
    plain = read_frames(write_video(Path("plain.mp4"), frames=picture, codec="libx264"), PREPROCESSING)

    def turned(_, stream):
        stream.set_display_rotation(90)

    def squeezed(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    for stored, prepare in ((np.rot90(picture, -1, (1, 2)), turned), (picture[:, :, ::2], squeezed)):
        path = write_video(Path("odd.mp4"), frames=stored, codec="libx264", prepare=prepare)
        assert np.abs(read_frames(path, PREPROCESSING).astype(int) - plain).mean() < 3


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.avi", {}), ("a.mkv", {})]
)
def test_a_cut_file_fails(name, options):
    path = write_video(Path(name), frames=120, options=options)
    assert decode_clip(path, PREPROCESSING).pixels.shape == (8, 224, 224, 3)
    os.truncate(path, path.stat().st_size * 6 // 10)
    assert decode_clip(path, PREPROCESSING).error.startswith(("truncated", "unreadable"))


def test_sound_alone_fails():
    with av.open("sound.mp4", "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "float32"), format="fltp", layout="mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())
    assert decode_clip(Path("sound.mp4"), PREPROCESSING).error == "no video stream"


def test_tags_that_are_not_utf8():
    path = write_video(Path("a.avi"), prepare=lambda container, _: container.metadata.update(title="MARK"))
    path.write_bytes(path.read_bytes().replace(b"MARK", b"M\x8c\x8cK"))
    assert not decode_clip(path, PREPROCESSING).error


def unreliable(path, preprocessing):
    if path.stem == "crash":
        os._exit(11)
    if path.stem == "hang":
        time.sleep(600)
    return decode_clip(path, preprocessing)


def test_a_crash_or_a_hang_costs_one_clip(monkeypatch):
    monkeypatch.setattr(workers, "deadline_seconds", lambda path: 0.2 if path.stem == "hang" else 60)
    pool = workers.DecoderPool(1, PREPROCESSING, unreliable)
    errors = [pool.decode(write_video(Path(f"{name}.mp4"))).error for name in ("crash", "good", "hang", "good")]
    pool.close()
    assert [error.partition(":")[0] for error in errors] == ["the decoder crashed", "", "timed out", ""]

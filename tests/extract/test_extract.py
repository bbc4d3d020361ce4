import json
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from footage import write_tracks
from hypothesis import given, settings
from hypothesis import strategies as st
from random_weights import save_random_weights
from support import contents, refusal, run, serve, snapshot, with_options, write_video

from gil.cache_format.reader import Store
from gil.extract.backbones.registry import BACKBONES
from gil.extract.pipeline import ExtractSettings, extract
from gil.extract.runtime.streaming import Machine

STORE = Path("cache/xclip-b32/own.zarr")


def test_videos_to_results(options):
    assert "8 clips of 4 classes (8 encoded" in run("extract", *options)
    assert "gil " in run("train", "--out", "out")
    assert json.loads(Path("out/results.json").read_text())["data"][0]["encoder"]["frames"] == 8


def test_a_second_run_loads_and_changes_nothing(options):
    run("extract", *options)
    before = snapshot("cache")
    code = "import sys; from gil.cli.extract import app; app(standalone_mode=False); print('torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, *map(str, options)], text=True)
    assert "0 encoded, 8 kept" in output and output.endswith("False\n")
    assert snapshot("cache") == before


def test_only_new_content_is_encoded(options, videos):
    run("extract", *options)
    (videos / "jump").rename(videos / "leap")
    os.utime(videos / "run/2.mp4", ns=(1, 1))
    write_video(videos / "sit/4.mp4", seed=40)
    (videos / "wave/6.mp4").unlink()
    assert "1 encoded, 6 kept, 1 removed" in run("extract", *options, "--prune")


@settings(max_examples=6)
@given(
    st.lists(
        st.tuples(st.sampled_from(["write", "remove", "break", "interrupt"]), st.integers(0, 9)), min_size=3, max_size=5
    )
)
def test_any_history_ends_as_a_fresh_extraction(weights, steps):
    for folder in ("videos", "cache", "fresh"):
        shutil.rmtree(folder, ignore_errors=True)

    def go(cache, **hooks):
        return extract(
            ExtractSettings(
                "own",
                videos=Path("videos"),
                cache=Path(cache),
                weights=(weights,),
                prune=True,
                machine=Machine(workers=1),
            ),
            **hooks,
        )[0]

    def interrupt(*_):
        raise KeyboardInterrupt

    for index in (0, 1, 2, 10, 11):
        write_video(Path(f"videos/class{index % 4}/{index}.mp4"), seed=index)
    for number, (action, index) in enumerate(steps):
        path = write_video(Path(f"videos/class{index % 4}/{index}.mp4"), seed=100 + number)
        if action == "remove":
            path.unlink()
        elif action == "break":
            path.write_bytes(b"broken")
        if action == "interrupt":
            with pytest.raises(KeyboardInterrupt):
                go("cache", progress=interrupt)
        else:
            go("cache")
    assert contents(go("cache").store.path) == contents(go("fresh").store.path)


def test_a_bad_clip_is_recorded_and_the_run_goes_on(options, videos):
    (videos / "jump/0.mp4").write_bytes(b"")
    assert "jump/0.mp4: unreadable" in run("extract", *options)
    assert Store(STORE).table["status"].tolist() == ["failed"] + ["done"] * 7
    assert "--strict" in refusal("extract", *options, "--strict")
    assert "jump/0.mp4" in run("cache", "info", "--failed")
    assert "1 clips are missing" in run("train", "--seeds", 1)
    write_video(videos / "jump/0.mp4")
    assert "8 clips of 4 classes (1 encoded" in run("extract", *options)


def test_a_run_in_which_every_clip_fails(options, videos):
    for path in videos.rglob("*.mp4"):
        path.write_text("not a video")
    assert "No clip could be read" in refusal("extract", *options)
    assert "every clip failed" in refusal("train")


def test_a_limit_grows_a_store_and_never_shrinks_it(options):
    assert "4 encoded" in run("extract", *options, "--max-per-class", 1)
    assert "4 encoded, 4 kept" in run("extract", *options)
    assert "8 kept" in run("extract", *options, "--max-per-class", 1)


def test_precisions_share_a_store(options):
    run("extract", *options, "--max-per-class", 1, "--precision", "fp32")
    run("extract", *options, "--precision", "bf16")
    assert sorted(Store(STORE).table["precision"]) == ["bf16"] * 4 + ["fp32"] * 4


def test_refusals_damage_nothing(options, tmp_path):
    run("extract", *options)
    before = snapshot("cache")
    other_weights = save_random_weights(BACKBONES["xclip-b32"], tmp_path / "other", seed=1)
    write_video(Path("elsewhere/kick/1.mp4"), seed=99)
    Path("empty").mkdir()
    assert "weights_sha256 is" in refusal("extract", *options[:4], "--weights", other_weights)
    assert "more --weights than backbones" in refusal("extract", *options, "--weights", other_weights)
    for change, message in (
        (("--videos", "nowhere"), "no folder nowhere"),
        (("--videos", "empty"), "no videos in empty"),
        (("--videos", "videos/run"), "Give --videos the folder above"),
        (("--backbone", "resnet"), "xclip-b16"),
        (("--device", "cuda:99"), "no device"),
        (("--dataset", "kinetics400"), "has a class of kinetics400"),
    ):
        assert message in refusal("extract", *with_options(options, *change))
    assert snapshot("cache") == before
    assert "8 removed" in run("extract", *with_options(options, "--videos", "elsewhere"), "--prune")


def test_a_missing_dataset_says_where_to_get_it():
    output = refusal("extract", "--dataset", "ucf101")
    assert "crcv.ucf.edu" in output
    assert str(Path("data/ucf101")) in output
    assert not Path("cache").exists()


def test_weights_that_cannot_be_downloaded(videos, tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

        do_HEAD = do_GET

    with serve(Refusing) as url:
        result = subprocess.run(
            [sys.executable, "-m", "gil.cli.extract", "--dataset", "own", "--videos", videos],
            env=os.environ | {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path / "hub")},
            capture_output=True,
            text=True,
        )
    assert result.returncode == 1
    assert result.stderr.startswith("Error: The weights of xclip-b32 could not be downloaded")
    assert result.stderr.count("\n") == 1
    assert not Path("cache").exists()


def test_the_user_hears_what_was_not_read(options, videos, weights):
    path = write_tracks("two.mkv", (12, 12), (0, 1)).rename(videos / "run/two.mkv")
    (videos / "run/notes.txt").write_text("Filmed on Monday")
    *_, remark, left_out, _summary = run("extract", *options).splitlines()
    assert remark == "run/two.mkv: has 2 video tracks; the first was read."
    assert left_out == "Left out 1 text file: run/notes.txt."
    for more in ([], ["--window", 0.2]):
        assert "has 2 video tracks" in run("predict", path, "--class", "a", "--weights", weights, *more)

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from colours import STORE, decode_in_process, extract, write_clip
from footage import draw, write_film
from PIL import Image
from support import make_store, snapshot, write_video

from gil.cache_format.reader import Store
from gil.extract.update.origins import name_origin, remember_origin
from gil.extract.video.sources import Source
from gil.predict import glimpses
from gil.predict.thumbnails import locate_clips, make_thumbnails


def store_of(*clips, origin=None):
    """As if they had been extracted from the current folder."""
    remember_origin(Path())
    stamps = [Source.of(Path(), clip).stamp() for clip in clips]
    return make_store(
        features=np.ones((len(clips), 2)),
        texts=np.ones((0, 2)),
        clip=clips,
        origin=[origin or name_origin(Path())] * len(clips),
        file_size=[stamp.size for stamp in stamps],
        file_mtime_ns=[stamp.mtime_ns for stamp in stamps],
    )


def open_strip(clip):
    return Image.open(io.BytesIO(make_thumbnails(store_of(clip), np.arange(1))[0]), formats=["JPEG"])


def read_numbers(clip):
    strip = np.asarray(open_strip(clip))
    assert strip.shape == (120, 360, 3)
    return ((strip[60, 7::15, 1].reshape(3, 8) > 128) @ 2 ** np.arange(8) - 1).tolist()


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "libx264"), ("a.ts", "mpeg2video")])
def test_the_start_middle_and_end(name, codec, monkeypatch):
    write_film(name, codec, ticks=range(150))
    assert read_numbers(name) == [25, 75, 125]
    assert read_numbers(f"{name}#t=4,5.2") == [105, 115, 125]
    monkeypatch.setattr(glimpses, "_MOST_DECODED", 60)
    monkeypatch.setattr(glimpses, "decode_everything", lambda *_, **__: pytest.fail("It is long."))
    np.testing.assert_allclose(read_numbers(f"{name}#t=4,5.2"), [105, 115, 125], atol=5)


def test_a_folder_of_frames():
    Path("a").mkdir()
    for number in range(6):
        Image.fromarray(draw(number)).save(f"a/{number}.png")
    assert read_numbers("a") == [1, 3, 5]


def test_the_whole_picture_stands_upright():
    write_video(Path("a.mp4"), prepare=lambda _, stream: stream.set_display_rotation(90))
    assert open_strip("a.mp4").size == (3 * 90, 120)


def test_only_the_files_that_were_encoded(monkeypatch):
    decode_in_process(monkeypatch)
    paths = [write_clip(f"videos/{number}.y4m", number).resolve() for number in range(4)]
    extract()
    assert not any(os.fsencode(Path.cwd()) in content for content in snapshot("cache").values())
    paths[1].touch()
    shutil.copyfile(paths[0], paths[2])
    paths[3].unlink()
    store, rows = Store(STORE.absolute()), np.arange(4)
    monkeypatch.chdir("videos")
    assert locate_clips(store, rows) == [*paths[:2], None, None]
    assert set(make_thumbnails(store, rows)) == {0, 1}
    monkeypatch.setenv("GIL_HOME", "someone else")
    assert make_thumbnails(store, rows) == {}


def test_what_is_no_video_gives_no_picture():
    Path("notes.txt").write_text("Private.")
    Path("list.mp4").write_text("#EXTM3U\na.mp4\n")
    os.mkfifo("pipe.mp4")
    os.truncate(write_video(Path("cut.mp4")), 900)
    store = store_of("notes.txt", "pipe.mp4", "away.mp4", "list.mp4", "cut.mp4")
    assert locate_clips(store, np.arange(3)) == [None] * 3
    assert make_thumbnails(store, np.arange(5)) == {}

    Path("place").write_text(str(Path.cwd()))
    assert locate_clips(store_of("cut.mp4", origin=str(Path("place").absolute())), np.arange(1)) == [None]

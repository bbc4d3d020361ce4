import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gil.cache_format.errors import InputError
from gil.extract import listing as listing_module
from gil.extract.class_limit import first_per_class
from gil.extract.datasets import list_dataset
from gil.extract.listing import Clip
from gil.extract.sources import Source


def touch(root, *names):
    for name in names:
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).touch()
    return Path(root)


def test_class_folders_among_strays():
    root = touch("v", "Run/a (1).MP4", "run/deep/é.avi", "run/._a.mp4", "run/notes.txt", ".trash/x.mp4", "loose.mp4")
    (root / "run/loop").symlink_to(root.absolute())
    (root / "sit").symlink_to(touch("elsewhere", "b.mkv").absolute())
    listing = list_dataset("own", root)
    assert listing.clips == [Clip("Run/a (1).MP4", "Run"), Clip("run/deep/é.avi", "Run"), Clip("sit/b.mkv", "sit")]
    assert "loose.mp4" in listing.notes[0]


def test_a_table_wins_over_folder_names():
    root = touch("v", "monday/a.mp4", "tuesday/b.mp4", "tuesday/c.mp4")
    (root / "labels.csv").write_text("path,label\nmonday/a.mp4,run\ntuesday/b.mp4,sit\n")
    listing = list_dataset("own", root)
    assert [clip.label for clip in listing.clips] == ["run", "sit"]
    assert "tuesday/c.mp4" in listing.notes[1]


def test_subset_folders():
    listing = list_dataset("own", touch("v", "train/run/a.mp4", "val/run/b.mp4"))
    assert [(clip.label, clip.subset) for clip in listing.clips] == [("run", "train"), ("run", "test")]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nin/a b.mp4,run\nc.mp4,sit down\n",
        "\ufeffPath;Label\r\nin\\a b.mp4;run\r\n;\r\n\r\n./c.mp4 ; sit down\r\n",
        'My clips, 2026\n\nClass\tFile Name\tnote\nrun\t"in/a b.mp4"\tx\nsit down\tc.mp4\n',
    ],
)
def test_tables_as_people_save_them(text):
    root = touch("v", "in/a b.mp4", "c.mp4")
    (root / "clips.csv").write_bytes(text.encode())
    for given_path in (root, root / "clips.csv"):
        assert list_dataset("own", given_path).clips == [Clip("c.mp4", "sit down"), Clip("in/a b.mp4", "run")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.mp4,run\n", "header"),
        (b"path,label\na.mp4,\n", "line 2"),
        (b"path,label\na.mp4,run\na.mp4,sit\n", "line 3"),
        (b"path,label\na.mp4,run,fast\n", "line 2"),
        (b'path,label\na.mp4,"run\nb.mp4,sit\n', "quotes"),
        (b"path,label,split\na.mp4,run,7\n", "line 2"),
        (b"path,label,start,end\na.mp4,run,3,2\n", "line 2: the end, 2, is not after"),
        (b"path,label,start\na.mp4,run,soon\n", "line 2: 'soon' is not a time"),
        (b"path;label;start\na.mp4;run;1,234\n", "not a time"),
        (b"path,label,start_frame\na.mp4,run,30\n", "frame number"),
        (b"path,label\nz.mp4,run\n", "no video that exists"),
        ("path,label\na.mp4,café\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_bad_tables(content, message):
    (file := touch("v", "a.mp4") / "clips.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list_dataset("own", file)


@pytest.mark.parametrize("times", ["61.5;75", "61,5;75,0", "1:01.5;1:15", "00:01:01,500;00:01:15,000"])
def test_start_and_end_times(times):
    (file := touch("v", "a.mp4") / "clips.csv").write_text(f"Path;Label;Start time;End (s)\na.mp4;run;{times}\n")
    assert list_dataset("own", file).clips == [Clip("a.mp4#t=61.5,75", "run", group="a.mp4")]


def test_folders_of_frames():
    frames = ["run/a/img_9.jpg", "run/a/img_10.JPG", "run/a/flow_x_1.jpg", "run/a/flow_x_2.jpg", "run/a/cover.png"]
    root = touch("v", *frames, "run/b.mp4", "run/1.jpg", "run/2.jpg", "run/thumbs/1.jpg", "run/thumbs/2.jpg")
    assert [clip.id for clip in list_dataset("own", root).clips] == ["run/a", "run/b.mp4"]
    assert [file.name for file in Source(root / "run/a").list_frames()] == ["img_9.jpg", "img_10.JPG"]


def test_too_many_clips(monkeypatch):
    monkeypatch.setattr(listing_module, "_MOST_CLIPS", 1)
    (file := touch("v", "run/a.mp4", "run/b.mp4") / "clips.txt").write_text("path,label\nrun/a.mp4,x\nrun/b.mp4,x\n")
    for given_path in (file, file.parent):
        with pytest.raises(InputError, match="the limit"):
            list_dataset("own", given_path)


def test_ucf101_with_zipped_lists_beside_it():
    root = touch("data/ucf101", "UCF-101/HandstandPushups/v_HandStandPushups_g01_c01.avi", "v_Archery_g09_c02.avi")
    with zipfile.ZipFile("data/UCF101TrainTestSplits-RecognitionTask.zip", "w") as archive:
        archive.writestr(
            "ucfTrainTestlist/trainlist01.txt", "Archery/v_Archery_g09_c02.avi 3\r\nYoYo/v_YoYo_g09_c01.avi 101\r\n"
        )
        archive.writestr("ucfTrainTestlist/testlist01.txt", "HandstandPushups/v_HandStandPushups_g01_c01.avi\r\n")
    listing = list_dataset("ucf101", root)
    assert [(clip.label, clip.group, clip.subset) for clip in listing.clips] == [
        ("HandstandPushups", "HandStandPushups_g01", "test"),
        ("Archery", "Archery_g09", "train"),
    ]
    assert "1 rows have no file, 0 files have no row" in listing.notes[0]


def test_hmdb51():
    name = "Goal_[1]_&_2_kick_ball_f_cm_np1_fr_goo_{}.avi"
    root = touch("v", *(f"kick_ball/{name.format(index)}" for index in range(3)))
    (root / "kick_ball_test_split1.txt").write_text("".join(f"{name.format(tag)} {tag} \n" for tag in range(3)))
    clips = list_dataset("hmdb51", root).clips
    assert [clip.subset for clip in clips] == ["unused", "train", "test"]
    assert {clip.group for clip in clips} == {"Goal_[1]_&_2"}


def test_kinetics_by_table_or_by_folder():
    root = touch(
        "v",
        "val/-0wR5jVB_Pk_000417_000427.mp4",
        "val/unlisted000.mp4",
        "train/pushing_cart/25bKVUUH1P8.mp4",
        "annotations/val.csv",
    )
    (root / "annotations/val.csv").write_text(
        'label,youtube_id,time_start,time_end,split\n"hurling (sport)",-0wR5jVB_Pk,417,427,val\n'
    )
    listing = list_dataset("kinetics400", root)
    assert [(clip.label, clip.group, clip.subset) for clip in listing.clips] == [
        ("pushing cart", "25bKVUUH1P8", "train"),
        ("hurling (sport)", "-0wR5jVB_Pk", "test"),
    ]
    assert "unlisted000" in listing.notes[1]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["", "g", "h"]))), st.integers(1, 6))
def test_a_higher_limit_keeps_the_same_clips(rows, most):
    clips = [Clip(str(index), label, group) for index, (label, group) in enumerate(rows)]
    chosen = first_per_class(clips, most)
    assert chosen <= first_per_class(clips, most + 1)
    for label in "abc":
        ids = {clip.id for clip in clips if clip.label == label}
        assert len(chosen & ids) == min(most, len(ids))

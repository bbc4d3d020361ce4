import os
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from folders import rows, touch, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import run, write_video

from gil.cache_format.clip_ids import hmdb51_key
from gil.cache_format.errors import InputError
from gil.cache_format.names import class_key, official_classes, spoken_name
from gil.extract.datasets import folder_contents
from gil.extract.datasets import listing as listing_module
from gil.extract.datasets.class_limit import first_per_class
from gil.extract.datasets.listing import Clip
from gil.extract.datasets.public import list_dataset
from gil.extract.video.sources import Source


def test_class_folders_among_strays():
    root = touch("v", "Run/a (1).MP4", "run/deep/é.avi", "run/._a.mp4", "run/notes.txt", ".trash/x.mp4", "loose.mp4")
    (root / "run/loop").symlink_to(root.absolute())
    (root / "sit").symlink_to(touch("elsewhere", "b.mkv").absolute())
    listing = list_dataset("own", root)
    assert listing.clips == [Clip("Run/a (1).MP4", "Run"), Clip("run/deep/é.avi", "Run"), Clip("sit/b.mkv", "sit")]
    assert listing.left_out[0] == "Left out 1 video in no class folder: loose.mp4."


def test_a_table_wins_over_folder_names():
    root = touch("v", "monday/a.mp4", "tuesday/b.mp4", "tuesday/c.mp4")
    (root / "labels.csv").write_text("path,label\nmonday/a.mp4,run\ntuesday/b.mp4,sit\n")
    listing = list_dataset("own", root)
    assert [clip.label for clip in listing.clips] == ["run", "sit"]
    assert listing.left_out == ["Left out 1 video with no class in labels.csv: tuesday/c.mp4."]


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
        (b"a.mp4,run,3,4\n", "header"),
        (b"video_id,gesture\na.mp4,run\n", "header"),
        (b"path,label\n,run\n", "line 2: the path is empty"),
        (b"path,label\na.mp4,run\nb.mp4;sit\n", "line 3: 'b.mp4;sit' is no video"),
        (b"path,label\n", "no video that exists"),
        (b"path,lable\na.mp4,run\n", "If 'lable' holds the classes"),
        (b"clip,label,class\na.mp4,,run\n", "line 2: the label is empty, and another column"),
        (b"video,class\na.mp4,run\na.mp4,sit\n", "as a ranking of gil-predict does"),
        (b"video,probability\na.mp4,0.5\n", "guesses"),
        (b"path,label,subset\na.mp4,run,train\na.mp4,sit,test\n", "line 3"),
        (b"path,label,group\na.mp4,run,x\na.mp4,sit,y\n", "line 3"),
        (b"a.mp4\nsit/b.mp4\n", "not a table of clips"),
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


@pytest.mark.parametrize(
    "pair",
    [
        ("x_{}.jpg", "y_{}.jpg"),
        ("u{}.png", "v{}.png"),
        ("A-00{}x.jpg", "A-00{}y.jpg"),
        ("flow_x_{}.jpg", "flow_y_{}.jpg"),
    ],
)
def test_flow_images_beside_frames(pair):
    root = touch("v", *(f"run/a/{name.format(index)}" for name in ("img_{}.jpg", *pair) for index in (1, 2)))
    listing = list_dataset("own", root)
    assert rows(listing) == [("run/a", "run", "")]
    assert listing.left_out == ["Left out 4 optical flow images: run/a/."]
    assert [file.name for file in Source(root / "run/a").list_frames()] == ["img_1.jpg", "img_2.jpg"]


def test_frames_that_only_sound_like_flow_or_thumbnails():
    patterns = "a/flower_{}.jpg", "b/x_{}.jpg", "thumbs_up_1/{}.jpg", "c/rgb{}.jpg", "c/depth{}.png", "flow_x/{}.jpg"
    listing = list_dataset("own", touch("v", *(f"run/{name.format(index)}" for name in patterns for index in (1, 2))))
    assert [clip.id for clip in listing.clips] == ["run/a", "run/b", "run/thumbs_up_1"]
    assert listing.left_out == [
        "Left out 4 images in folders that mix several numbered series: run/c/.",
        "Left out 2 optical flow images: run/flow_x/.",
    ]


def write_strays(folder):
    """Returns the names of the clips."""
    clips = ["a.mp4", "b.insv", "c.LRV", "d", "e.txt", "f.jpg"]
    content = write_video(folder / "a.mp4").read_bytes()
    for name in clips:
        (folder / name).write_bytes(content)
    pictures = [Image.fromarray(np.full((48, 64, 3), shade, np.uint8)) for shade in (0, 99, 200)]
    for name in ("moving.gif", "take1.png", "take2.png"):
        pictures[0].save(folder / name, save_all=True, append_images=pictures[1:], duration=100)
    pictures[0].save(folder / "cover.jpg")
    pictures[0].save(folder / "still.gif")
    np.save(folder / "a.npy", np.zeros(9))
    zipfile.ZipFile(folder / "more.zip", "w").close()
    (folder / "gone.mp4").symlink_to("nowhere.mp4")
    os.mkfifo(folder / "pipe.mp4")
    texts = {"all.m3u8": "#EXTM3U\na.mp4\n", "app.ts": "let a = 1\n", "notes.nfo": "Filmed in May.\n", ".DS_Store": ""}
    write(folder, texts | {"sizes.csv": "name,size\na.mp4,3\n"})
    return sorted([*clips, "moving.gif", "take1.png", "take2.png"])


def test_a_video_is_a_clip_whatever_its_extension_and_all_else_is_counted():
    clips = write_strays(Path("v/run"))
    listing = list_dataset("own", Path("v"))
    assert [clip.id for clip in listing.clips] == [f"run/{name}" for name in clips]
    assert listing.left_out == [
        "Left out 1 archive, not unpacked: run/more.zip.",
        "Left out 1 broken link: run/gone.mp4.",
        "Left out 1 hidden file or folder: run/.DS_Store.",
        "Left out 2 other files: run/a.npy, run/pipe.mp4.",
        "Left out 1 playlist: run/all.m3u8.",
        "Left out 2 still images: run/cover.jpg, run/still.gif.",
        "Left out 1 table not read as a list of clips: run/sizes.csv.",
        "Left out 2 text files: run/app.ts, run/notes.nfo.",
    ]


def test_prediction_takes_the_same_clips_of_a_folder(weights):
    clips = write_strays(Path("v"))
    output = run("predict", "v", "--class", "run", "--class", "sit", "--weights", weights, "--csv", "--top", 1)
    assert [line.split(",")[0] for line in output.splitlines() if line.startswith("v/")] == [
        f"v/{name}" for name in clips
    ]
    assert "v: Left out 1 playlist: all.m3u8." in output


def test_ordinary_clips_and_their_companions_are_not_probed(monkeypatch):
    monkeypatch.setattr(folder_contents, "kind_of", lambda file: pytest.fail(f"{file} was probed"))
    root = write(touch("v", "run/a.mp4", "run/b/2.jpg"), {"run/a.info.json": "{}"})
    for name in ("run/a.png", "run/a.webp", "run/b/1.jpg"):
        Image.new("RGB", (8, 8)).save(root / name)
    assert [clip.id for clip in list_dataset("own", root).clips] == ["run/a.mp4", "run/b"]


@pytest.mark.parametrize("folders", [("videos/train", "videos/val"), ("videos_train", "videos_val"), ("train", "dev")])
def test_class_folders_within_others(folders):
    root = touch("v", f"{folders[0]}/run/a.mp4", f"{folders[1]}/training dog/b.mp4")
    assert {row[1:] for row in rows(list_dataset("own", root))} == {("run", "train"), ("training dog", "test")}


def test_names_that_differ_in_meaning_are_classes_apart():
    apart = ["level 1-2", "level 12", "turn -90", "turn 90", "grade A-", "grade A"]
    listing = list_dataset("own", touch("v", *(f"{name}/a.mp4" for name in [*apart, "level_1_2", "turn-90"])))
    assert Counter(clip.label for clip in listing.clips) == Counter([*apart, "level 1-2", "turn 90"])
    assert spoken_name("turn_-90") == "turn -90"
    assert class_key("hurling-sport-") == class_key("hurling (sport)")
    assert class_key("UCF-101") == "ucf101"


@given(st.text("aB12 -_()'", max_size=8))
def test_a_key_is_its_own_key(name):
    assert class_key(class_key(name)) == class_key(name)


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


def test_ucf101_takes_no_subset_from_a_copy_s_folders():
    listing = list_dataset("ucf101", touch("v", "train/Archery/v_Archery_g01_c01.avi"))
    assert [clip.subset for clip in listing.clips] == [""]


def test_hmdb51():
    name = "Goal_[1]_&_2_kick_ball_f_cm_np1_fr_goo_{}.avi"
    root = touch("v", *(f"kick_ball/{name.format(index)}" for index in range(3)))
    (root / "kick_ball_test_split1.txt").write_text("".join(f"{name.format(tag)} {tag} \n" for tag in range(3)))
    clips = list_dataset("hmdb51", root).clips
    assert [clip.subset for clip in clips] == ["unused", "train", "test"]
    assert {clip.group for clip in clips} == {"Goal_[1]_&_2"}


def test_hmdb51_names_that_differ_only_in_marks():
    tags = {"Boom!_(Snap)": 0, "_Boom_snap": 1, "Boden-K_r": 1, "Bodenk_r": 0, "Smile!": 2, "Smile": 1}
    names = {f"{source}_clap_u_nm_np1_fr_med_0.avi": tag for source, tag in tags.items()}
    lists = write("lists", {"clap_test_split1.txt": "".join(f"{name} {tag} \n" for name, tag in names.items())})
    for copy, respell in enumerate((str, str.lower, lambda name: name.replace("!", "_").replace("(", "_"))):
        root = touch(f"v{copy}", *(f"clap/{respell(name)}" for name in names))
        expected = {f"clap/{respell(name)}": ("unused", "train", "test")[tag] for name, tag in names.items()}
        assert {clip.id: clip.subset for clip in list_dataset("hmdb51", root, lists).clips} == expected


def test_an_hmdb51_name_that_fits_rows_of_two_subsets_gets_neither():
    name = "Smile{}_clap_u_nm_np1_fr_med_0.avi"
    lists = {"clap_test_split1.txt": f"{name.format('!')} 1\n{name.format('#')} 2\n"}
    listing = list_dataset("hmdb51", write(touch("v", f"clap/{name.format('_')}"), lists))
    assert [clip.subset for clip in listing.clips] == [""]


@pytest.mark.real
@pytest.mark.parametrize(("mark", "merged"), [(None, 0), ("_", 0), ("", 1)])
def test_every_official_hmdb51_clip_has_its_own_subset(data, mark, merged):
    """Also in copies that replaced or dropped the odd characters. Dropping them leaves one name for two clips."""
    expected, stems = {}, []
    with zipfile.ZipFile(data / "lists/testTrainMulti_7030_splits.zip") as archive:
        for member in (name for name in archive.namelist() if name.endswith("_test_split1.txt")):
            for name, tag in map(str.split, archive.read(member).decode().splitlines()):
                stems.append(name.removesuffix(".avi"))
                on_disk = name if mark is None else name.translate(dict.fromkeys(map(ord, "[]&;#()!"), mark))
                label = Path(member).name.removesuffix("_test_split1.txt")
                expected[f"{label}/{on_disk}"] = label, ("unused", "train", "test")[int(tag)]
    assert len(set(map(hmdb51_key, stems))) == 6766 == len(expected) + merged
    listing = list_dataset("hmdb51", touch("v", *expected), data / "lists")
    assert {clip.id: (clip.label, clip.subset) for clip in listing.clips} == expected
    assert f"{merged} rows have no file, 0 files have no row" in listing.notes[0]


def test_hmdb51_still_packed():
    with pytest.raises(InputError, match=r"2 archives, not unpacked: clap.rar.*Serrelab/hmdb51.*unpack those too"):
        list_dataset("hmdb51", touch("v", "hmdb51_org.rar", "clap.rar"))


def test_kinetics400_as_cvdf_ships_and_arranges_it():
    sound, corrupt, tested = (f"{letter * 11}_000001_000011.mp4" for letter in "abc")
    mended = f"replacement/replacement_for_corrupted_k400/{corrupt}"
    header = "label,youtube_id,time_start,time_end,split,is_cc\n"
    root = write(
        touch("k400", f"train/{sound}", f"train/{corrupt}", f"val/{tested}", mended),
        {
            "annotations/train.csv": f"{header}zumba,{'a' * 11},1,11,train,0\nyoga,{'b' * 11},1,11,train,0\n",
            "annotations/val.csv": f'{header}"training dog",{"c" * 11},1,11,val,0\n',
        },
    )
    expected = [
        (mended, "yoga", "train"),
        (f"train/{sound}", "zumba", "train"),
        (f"val/{tested}", "training dog", "test"),
    ]
    assert rows(list_dataset("kinetics400", root)) == expected
    for (clip, label, _), split in zip(expected, ("train", "train", "val"), strict=True):
        (link := root / "videos" / split / label / Path(clip).name).parent.mkdir(parents=True)
        link.symlink_to((root / clip).resolve())
    listing = list_dataset("kinetics400", root)
    assert rows(listing) == expected
    assert [line.partition(":")[0] for line in listing.left_out] == ["Left out 4 videos of which another copy is used"]
    arranged = rows(list_dataset("kinetics400", root / "videos"))
    assert [row[1:] for row in arranged] == [row[1:] for row in expected]


@pytest.mark.parametrize(
    "form",
    [
        "{label}/\n{label}/{clip}\n",
        "./{label}/{clip}\r\n",
        "./{label}:\n{clip}\n\n",
        "{clip} {label}\n",
        '"{label}",{clip:.11},1,11\n',
        "label,youtube_id\n{label},{clip:.11}\n",
    ],
)
def test_kinetics600_with_its_text_lists(form):
    labels = "acting in play", "headbutting", "mountain climber (exercise)"
    clips = [f"{start}{'a' * 10}_000001_000011.mp4" for start in "_-bc"]
    lines = [form.format(label=label, clip=clip) for label, clip in zip(labels, clips, strict=False)]
    ids = [f"train/{clips[0]}", f"val/{clips[1]}", f"val/{labels[2]}/{clips[2]}"]
    lists = {
        "train.txt": lines[0],
        "val.txt": lines[1] + lines[2],
        "test.csv": f"youtube_id,split\n{clips[3]:.11},test\n",
    }
    write("k600/annotations", lists)
    listing = list_dataset("kinetics600", touch("k600", *ids, f"test/{clips[3]}"))
    assert set(labels) <= set(official_classes("kinetics600"))
    assert rows(listing) == list(zip(ids, labels, ("train", "test", "test"), strict=True))
    assert listing.left_out[0] == f"Left out 1 video of no kinetics600 class: test/{clips[3]}."


def test_a_public_clip_that_is_there_as_a_video_and_as_frames_counts_once():
    name = "Archery/v_Archery_g01_c01"
    root = touch("v", f"videos/{name}.avi", f"rawframes/{name}/img_1.jpg", f"rawframes/{name}/img_2.jpg")
    assert rows(list_dataset("ucf101", root)) == [(f"videos/{name}.avi", "Archery", "")]
    others = (
        "train/yoga/video_00001.mp4",
        "val/yoga/video_00001.mp4",
        "yoga/aaaaaaaaaaa_1_2.mp4",
        "yoga/aaaaaaaaaaa_3_4.mp4",
    )
    assert len(list_dataset("kinetics400", touch("k", *others)).clips) == 4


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
    assert listing.left_out == ["Left out 1 video of no kinetics400 class: val/unlisted000.mp4."]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["", "g", "h"]))), st.integers(1, 6))
def test_a_higher_limit_keeps_the_same_clips(pairs, most):
    clips = [Clip(str(index), label, group) for index, (label, group) in enumerate(pairs)]
    chosen = first_per_class(clips, most)
    assert chosen <= first_per_class(clips, most + 1)
    for label in "abc":
        ids = {clip.id for clip in clips if clip.label == label}
        assert len(chosen & ids) == min(most, len(ids))

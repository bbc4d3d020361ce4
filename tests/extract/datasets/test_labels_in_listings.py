"""Videos with no class, or with several."""

from pathlib import Path

import pytest
from folders import rows, touch, write
from hypothesis import given
from hypothesis import strategies as st

from gil.cache_format.errors import InputError
from gil.cache_format.schema import unpack_labels
from gil.extract.datasets.public import list_dataset


def labels(videos):
    return {clip.id: unpack_labels(clip.label, clip.other_labels) for clip in list_dataset("own", Path(videos)).clips}


def test_a_flat_folder():
    root = touch("v", "a.mp4", "a.info.json", "b/1.jpg", "b/2.jpg")
    assert labels(write(root, {"notes.txt": "Filmed in May.\n"})) == {"a.mp4": (), "b": ()}


@pytest.mark.parametrize(
    ("labelled", "bare", "subset"),
    [
        ("run/a.mp4", "unlabelled/monday/b.mp4", ""),
        ("videos/run/a.mp4", "videos/Unlabeled/b.mp4", ""),
        ("train/run/a.mp4", "unlabelled/b.mp4", "train"),
    ],
)
def test_a_folder_named_unlabelled(labelled, bare, subset):
    assert set(rows(list_dataset("own", touch("v", labelled, bare)))) == {(labelled, "run", subset), (bare, "", "")}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "path\na.mp4\n-b.mp4\n"),
        ("a.csv", "\ufeffMy clips\r\n\r\nFile Name;group;fps;\r\na.mp4;x;25;\r\n;;;\r\n-b.mp4;x;25;\r\n"),
        ("a.csv", "video,class,note\na.mp4,,dark\n'-b.mp4\na.mp4, \n"),
        ("a.txt", "a.mp4\n-b.mp4\n"),
        ("a.jsonl", '{"path": "a.mp4"}\n{"path": "-b.mp4"}\n'),
        ("a.jsonl", '{"path": "a.mp4", "label": null}\n{"path": "-b.mp4"}\n'),
    ],
)
def test_lists_without_labels(name, text):
    assert labels(write(touch("v", "a.mp4", "-b.mp4"), {name: text}) / name) == {"-b.mp4": (), "a.mp4": ()}


def test_stretches_without_labels():
    root = write(touch("v", "a.mp4"), {"a.csv": "path,start,end\na.mp4,0,2\na.mp4,2,4\n"})
    assert labels(root / "a.csv") == {"a.mp4#t=0,2": (), "a.mp4#t=2,4": ()}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"clips.csv": "path,gesture\na.mp4,run\n"}, "No list of paths and labels was found in clips.csv"),
        ({"clips.xlsx": "PK\3\4"}, "found in clips.xlsx"),
        ({"labels.txt": "run\nsit\n"}, "found in labels.txt"),
        ({"out.csv": "video,class,probability\na.mp4,run,0.9\n"}, "guesses, as in out.csv"),
        ({"clips.csv": "path,label\nrun/b.mp4,\n", "run/b.mp4": ""}, "may be class folders"),
    ],
)
def test_a_folder_that_was_meant_to_have_classes_is_refused(files, message):
    with pytest.raises(InputError, match=message):
        labels(write(touch("v", "a.mp4"), files))


def test_a_public_dataset_and_a_label_map_need_classes():
    root = write(touch("v", "a.mp4"), {"a.txt": "path\na.mp4\n"})
    with pytest.raises(InputError, match="gives no clip a class of ucf101"):
        list_dataset("ucf101", root / "a.txt")
    with pytest.raises(InputError, match="v has no classes"):
        list_dataset("own", root, label_map=root / "a.txt")


def test_two_lists_that_disagree_give_no_second_label():
    with pytest.raises(InputError, match="listed before"):
        labels(write(touch("v", "a.mp4"), {"val.csv": "a.mp4 0\n", "test.csv": "a.mp4 1\n"}))


@given(st.lists(st.tuples(st.sampled_from(["a.mp4", "./a.mp4", "b.mp4"]), st.sampled_from(["", "0", "1"])), min_size=1))
def test_a_clip_has_the_labels_of_all_its_rows(pairs):
    names, table = {"0": "sit", "1": "run"}, "".join(f"{path},{label}\n" for path, label in pairs)
    root = write(touch("v", "a.mp4", "b.mp4"), {"clips.csv": "path,label\n" + table, "classes.txt": "sit\nrun\n"})
    expected = {
        clip: tuple(sorted({names[label] for path, label in pairs if path.endswith(clip) and label}))
        for clip in {Path(path).name for path, _ in pairs}
    }
    assert labels(root) == labels(root / "clips.csv") == expected

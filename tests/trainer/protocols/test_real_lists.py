"""The pinned lists themselves, against the datasets' own."""

import os
import zipfile
from pathlib import Path, PurePosixPath

import pytest
from support import train

from gil.cache_format import published
from gil.cache_format.names import official_classes

pytestmark = pytest.mark.lists


@pytest.fixture
def pinned():
    """A folder as `--published` takes it. Without one, the files are downloaded."""
    return Path(folder) if (folder := os.environ.get("GIL_TEST_PUBLISHED")) else None


def read_official(data, dataset, number, subset):
    if dataset == "ucf101":
        with zipfile.ZipFile(data / "lists/ucfTrainTestlist.zip") as archive:
            (member,) = (name for name in archive.namelist() if name.endswith(f"{subset}list0{number}.txt"))
            return {PurePosixPath(word).name for word in archive.read(member).decode().split() if "/" in word}
    with zipfile.ZipFile(data / "lists/testTrainMulti_7030_splits.zip") as archive:
        texts = [archive.read(name).decode() for name in archive.namelist() if name.endswith(f"split{number}.txt")]
    words = " ".join(texts).split()
    return {
        name for name, tag in zip(words[::2], words[1::2], strict=True) if tag == {"train": "1", "test": "2"}[subset]
    }


@pytest.mark.parametrize("dataset", published.OFFICIAL_LISTS)
def test_the_test_lists_are_the_official_ones_and_the_shots_are_training_clips(data, pinned, dataset):
    def read(kind):
        return set(published.read_clip_list(dataset, kind, pinned))

    for number in published.LISTS:
        assert read(f"test{number}") == read_official(data, dataset, number, "test")
        assert read(f"base-train{number}") < read_official(data, dataset, 1, "train")
    for shots in published.SHOTS:
        assert len(read(f"shots{shots}") & read_official(data, dataset, 1, "train")) == shots * len(
            official_classes(dataset)
        )
    assert read("base-test") | read("novel-test") == read("test1")


@pytest.mark.parametrize("dataset", published.BASE_TO_NOVEL)
def test_every_class_is_base_or_novel(pinned, dataset):
    split = published.read_base_and_novel(dataset, pinned)
    assert sorted(split["seen"] + split["unseen"]) == sorted(official_classes(dataset))


def test_er_lists_its_test_clips(pinned):
    assert list(map(len, published.read_er_test_clips(pinned))) == [14_131, 14_078, 14_167]


@pytest.mark.parametrize(("dataset", "marked_test"), [("ucf101", 934), ("hmdb51", 257)])
def test_list_1_is_what_extraction_marked_in_the_sample(pinned, dataset, marked_test):
    options = "--splits", "official", "--method", "text-names", *(["--published", pinned] if pinned else [])
    _, rows = train("--sample", "--dataset", dataset, *options)
    assert sum((row["method"], row["split"]) == ("text-names", "0") for row in rows) == marked_test

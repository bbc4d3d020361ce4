"""Other authors' splits and texts. They are read from their repositories, and never copied into this one."""

import csv
import json
import os
import re
import zipfile
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from gil.cache_format.downloads import download
from gil.cache_format.errors import InputError
from gil.cache_format.files import file_checksum
from gil.cache_format.names import respell
from gil.cache_format.schema import Vectors

NamedSplit = dict[str, list[str]]  # "seen" and "unseen" class names

with Path(__file__).with_name("published_files.csv").open(encoding="utf-8", newline="") as _pins:
    FILES = {name: pin for name, *pin in islice(csv.reader(_pins), 1, None)}  # repository, commit, path and SHA-256
# The datasets that each set of splits or texts covers.
SPLIT_SETS = {"xu": ("ucf101", "hmdb51"), "truze": ("ucf101", "hmdb51"), "er": ("kinetics600",)}
_PUBLIC = ("ucf101", "hmdb51", "kinetics400", "kinetics600")
TEXT_SETS = {"er": _PUBLIC, "stories": _PUBLIC, "word2vec": ("ucf101", "hmdb51")}
# ViFi-CLIP's repository has the official test lists' clips, and its own lists of shots and of base and novel classes.
OFFICIAL_LISTS = ("ucf101", "hmdb51")
BASE_TO_NOVEL = (*OFFICIAL_LISTS, "kinetics400")
LISTS = (1, 2, 3)  # the numbers of the test lists, and of the lists of base clips
SHOTS = (2, 4, 8, 16)


def read_splits(name: str, dataset: str, local: Path | None = None) -> list[NamedSplit]:
    if name == "xu":
        classes = np.array(respell(_read_mat("xu-labels", local)["VideoLabel"][dataset.upper()]["ClassName"], dataset))
        sides = _read_mat("xu-splits", local)["Split"][dataset.upper()]
        pairs = zip(sides["Train"], sides["Test"], strict=True)
        return [{"seen": classes[seen - 1].tolist(), "unseen": classes[unseen - 1].tolist()} for seen, unseen in pairs]
    if name == "truze":
        section = _fetch("truze", local).read_text(encoding="utf-8").partition(f"##{dataset.upper()}")[2]
        seen, unseen = re.findall(r"classes\):([^.]+)\.", section)[:2]
        return [{"seen": respell(seen.split(","), dataset), "unseen": respell(unseen.split(","), dataset)}]
    classes = np.array(respell((entry["word"] for entry in _read_json("er-kinetics", local)), dataset))
    pairs = zip(_read_json("er-seen", local), _read_json("er-unseen", local), strict=True)
    return [{"seen": classes[seen].tolist(), "unseen": classes[unseen].tolist()} for seen, unseen in pairs]


def read_clip_list(dataset: str, kind: str, local: Path | None = None) -> list[str]:
    """The files in one of ViFi-CLIP's lists, such as `test2`, `shots4`, `base-train1` or `novel-test`."""
    lines = _fetch(f"{dataset}-{kind}", local).read_text(encoding="utf-8").splitlines()
    return [line.rsplit(maxsplit=1)[0] for line in lines]  # each ends in its class's number


def read_base_and_novel(dataset: str, local: Path | None = None) -> NamedSplit:
    """ViFi-CLIP's base classes as the seen ones, and its novel classes as the unseen."""
    split = {}
    for side, theirs in (("seen", "base"), ("unseen", "novel")):
        lines = _fetch(f"{dataset}-{theirs}-classes", local).read_text(encoding="utf-8").splitlines()
        split[side] = respell((row["name"] for row in csv.DictReader(lines)), dataset)
    return split


def read_er_test_clips(local: Path | None = None) -> list[list[str]]:
    """The files that ER tests in each of its splits."""
    clips = [json.loads(line) for line in _fetch("er-test-clips", local).read_bytes().splitlines()]
    splits = map(set, _read_json("er-unseen", local))
    return [[clip["videoname"] for clip in clips if clip["label"] in unseen] for unseen in splits]


def read_texts(name: str, dataset: str, local: Path | None = None) -> dict[str, list[str]]:
    """ER's definitions or the Stories, by class."""
    family = re.sub(r"^kinetics\d+", "kinetics", dataset)
    if name == "er":
        texts = {entry["word"]: entry["defn"] for entry in _read_json(f"er-{family}", local)}
    else:
        with zipfile.ZipFile(_fetch("stories", local)) as archive:
            texts = {
                path.stem: archive.read(str(path)).decode("cp1252" if path.stem == "cartwheeling" else "utf-8-sig")
                for path in map(PurePosixPath, archive.namelist())
                if path.parent.name.lower() == family and path.suffix == ".txt"
            }
    labelled = zip(respell(texts, dataset), texts.values(), strict=True)
    return {label: ["\n".join(text.strip().splitlines())] for label, text in labelled}


def read_word2vec(dataset: str, local: Path | None = None) -> dict[str, Vectors]:
    """Xu's class vectors."""
    labels = _read_mat("xu-labels", local)["VideoLabel"][dataset.upper()]
    return dict(zip(respell(labels["ClassName"], dataset), labels["WordVec"], strict=True))


def _read_json(name: str, local: Path | None) -> Any:
    return json.loads(_fetch(name, local).read_bytes())


def _read_mat(name: str, local: Path | None) -> Any:
    from scipy.io import loadmat

    return loadmat(_fetch(name, local), simplify_cells=True)


def _fetch(name: str, local: Path | None) -> Path:
    """From a folder of `owner+repository` copies if one is given; else downloaded, once."""
    repository, commit, path, sha256 = FILES[name]
    place = Path(repository.replace("/", "+"), path)
    page = f"https://github.com/{repository}/blob/{commit}/{path}"
    if local:
        if not (local / place).is_file() or file_checksum(local / place) != sha256:
            raise InputError(f"{local / place} is missing, or is not the published file. Copy it from {page}.")
        return local / place
    server = os.environ.get("GIL_PUBLISHED_URL", "https://raw.githubusercontent.com").rstrip("/")
    try:
        return download(f"{server}/{repository}/{commit}/{path}", "published" / place, sha256)
    except (OSError, ValueError) as error:
        cause = "its checksum differs" if "SHA256" in str(error) else type(error).__name__
        raise InputError(
            f"{page} could not be downloaded ({cause}). Save it as DIR/{place}, and give --published DIR."
        ) from error

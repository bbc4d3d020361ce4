"""Other authors' splits and texts. They are read from their repositories, and never copied into this one."""

import json
import os
import re
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from gil.cache_format.downloads import download
from gil.cache_format.errors import InputError
from gil.cache_format.files import file_checksum
from gil.cache_format.names import respell
from gil.cache_format.schema import Vectors

NamedSplit = dict[str, list[str]]  # "seen" and "unseen" class names

_XU = ("alex-xun-xu/alex-xun-xu.github.io", "2a93f5796bbcf81504c2bc105bf60844b3a4acaa")
_ER = ("DeLightCMU/ElaborativeRehearsal", "e3130fd43badebe66a36d0b0db9a24bb742b5095")
_STORIES = ("kini5gowda/Stories", "326d45771b1bdd94b7de134e61d60d883f944cf3")
_TRUZE = ("kini5gowda/TruZe", "c59e2160343052eab9f127ab9f734b89d96a3cc3")
# name -> repository, commit, path, SHA-256
FILES = {
    "xu-splits": (
        *_XU,
        "ProjectPage/IJCV_17/Split.mat",
        "33a46a4ea99f3f7c07733e64dea6b1c42c192f70efa9dd4b9a5f02c92e2c707a",
    ),
    "xu-labels": (
        *_XU,
        "ProjectPage/IJCV_17/Label.mat",
        "93d3bed4fb32ee54d03e3c6562891f7a9c6813eaf9a2a7df8a030cf2d4da9a3d",
    ),
    "truze": (*_TRUZE, "ZSL.txt", "c062d543e083bdf1dbb28166250b95e50880374e95cff3616acaa726a53f9e75"),
    "stories": (*_STORIES, "Stories.zip", "e1942fed191e40a3135b63ede7ead67ce0a4495ef9429bff83641672871b8bd0"),
    "er-ucf101": (
        *_ER,
        "datasets/UCF101/classes_label_defn.json",
        "ed9139113337b79e70db8975983434d6607d2787ae50c239f22a61d70019df73",
    ),
    "er-hmdb51": (
        *_ER,
        "datasets/HMDB51/classes_label_defn.json",
        "61b88c0344ffc17e636e2f9ac8b7934f04553c862fe35fc13e3c1ef2c99b1411",
    ),
    "er-kinetics": (
        *_ER,
        "datasets/Kinetics/zsl220/classes620_label_defn.json",
        "901c06d484f3397bacbbd0b033e579ee9855fe207786a983f505e04c6afd6616",
    ),
    "er-seen": (
        *_ER,
        "datasets/Kinetics/zsl220/trn_class_idxs.json",
        "9483e40a9f923aa00b5ea2e470aebbdd938b1d5828d3f2d87fbddcac45c31344",
    ),
    "er-unseen": (
        *_ER,
        "datasets/Kinetics/zsl220/tst_class_idxs.json",
        "d4fbb3f02d1ccc59a9a7fbf201f76eca9a1301f8855a941262404ba9adf98103",
    ),
}
# The datasets that each set of splits or texts covers.
SPLIT_SETS = {"xu": ("ucf101", "hmdb51"), "truze": ("ucf101", "hmdb51"), "er": ("kinetics600",)}
TEXT_SETS = {
    "er": ("ucf101", "hmdb51", "kinetics400", "kinetics600"),
    "stories": ("ucf101", "hmdb51", "kinetics400", "kinetics600"),
    "word2vec": ("ucf101", "hmdb51"),
}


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
    return {
        label: ["\n".join(text.strip().splitlines())]
        for label, text in zip(respell(texts, dataset), texts.values(), strict=True)
    }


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

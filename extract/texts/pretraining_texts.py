"""A text tower's vectors of Kinetics' classes. They take from half a minute to many, so those of some weights ship."""

from pathlib import Path

import numpy as np

from gil.cache_format.files import written_aside
from gil.cache_format.pretraining_texts import TEXT_CLASSES
from gil.cache_format.schema import BUILT_IN_SOURCES, Vectors
from gil.extract.texts.class_texts import TextEncoder, list_class_texts

_SHIPPED = Path(__file__).parent / "pretraining_vectors"


def encode_pretraining_texts(tower: TextEncoder) -> Vectors:
    texts = list_class_texts("kinetics400", TEXT_CLASSES)
    return np.stack([texts[source].encode(tower) for source in BUILT_IN_SOURCES], axis=1).astype(np.float16)


def find_shipped(weights_sha256: str) -> Vectors | None:
    for file in _SHIPPED.glob("*.npz"):
        with np.load(file) as arrays:
            if weights_sha256 in arrays["weights_sha256"]:
                return arrays["vectors"]
    return None


def save_for_shipping(file: Path, vectors: Vectors, weights_sha256: list[str]) -> None:
    """Several sets of weights may have one text tower."""
    with written_aside(file) as draft, draft.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, weights_sha256=weights_sha256, vectors=vectors)

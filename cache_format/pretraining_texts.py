"""The text vectors of Kinetics' classes, from which the trainer makes up pre-training classes."""

import numpy as np

from gil.cache_format import schema
from gil.cache_format.errors import CacheError
from gil.cache_format.fusion import FusedStore, fuse_vectors
from gil.cache_format.names import official_classes
from gil.cache_format.reader import Store
from gil.cache_format.schema import Vectors

# The rows of the array. Stores rely on this order, so it never changes.
TEXT_CLASSES = sorted({*official_classes("kinetics400"), *official_classes("kinetics600")})


def pretraining_texts_shape(width: int) -> tuple[int, int, int]:
    return len(TEXT_CLASSES), len(schema.BUILT_IN_SOURCES), width


def read_pretraining_texts(store: Store) -> Vectors | None:
    """[text classes, built-in sources, width], if the store has them."""
    if isinstance(store, FusedStore):
        parts = [_read_part(part) for part, _ in store.placed]
        found = [each for each in parts if each is not None]
        return fuse_vectors(found) if len(found) == len(parts) and any(each.any() for each in found) else None
    return store.read_array(schema.PRETRAINING_TEXTS) if store.has(schema.PRETRAINING_TEXTS) else None


def read_sound_pretraining_texts(store: Store) -> Vectors | None:
    """For a writer, to whom damaged ones are as good as none."""
    try:
        return read_pretraining_texts(store)
    except CacheError:
        return None


def _read_part(part: Store) -> Vectors | None:
    """As among the fused class vectors, a backbone with no text tower has zeros."""
    if schema.NAMES in part.sources and part.read_text(schema.NAMES).aligned:
        vectors = read_pretraining_texts(part)
        return None if vectors is None else vectors.astype(np.float32)
    return np.zeros(pretraining_texts_shape(part.vector_shapes[schema.FEATURES][0]), np.float32)

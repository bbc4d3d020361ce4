"""X-CLIP's published classifier, in which each clip's patch tokens adjust the vectors of the class names.

The trainer loads no pretrained model, so the logits are worked out here and kept in the store.
"""

from contextlib import suppress

import numpy as np

from gil.cache_format import schema
from gil.cache_format.errors import CacheError, InputError
from gil.cache_format.names import spoken_name
from gil.cache_format.reader import Store
from gil.cache_format.writer import Writer
from gil.extract.backbones.families.xclip import XClip
from gil.extract.backbones.lazy_model import LazyModel

_CLIPS_READ = 256


def add_xclip_logits(writer: Writer, model: LazyModel) -> None:
    """To a finished store that has patch tokens and classes, unless they are there already."""
    store = Store(writer.path)
    if schema.PATCH_FEATURES not in store.vector_shapes or len(store.rows_with(schema.PENDING)) or not store.classes:
        return
    with suppress(CacheError):
        store.read_array(schema.XCLIP_LOGITS)
        return
    if not isinstance(model.backbone, XClip):
        raise InputError(f"{store} has patch tokens, which serve only an X-CLIP. Import it again without them.")
    model.require_weights_of(store)
    classify = model.backbone.load_classifier(model.weights, [spoken_name(name) for name in store.classes])
    logits = np.full((store.count, len(store.classes)), np.nan, np.float32)
    done = store.rows_with(schema.DONE)
    for part in schema.split_by_chunk(done, _CLIPS_READ):
        rows = done[part]
        logits[rows] = classify(store.read_vectors(rows), store.read_vectors(rows, schema.PATCH_FEATURES))
    writer.write_xclip_logits(logits)

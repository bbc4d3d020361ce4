"""Adding a semantic source to stores that exist. No video is decoded."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from gil.cache_format import published, schema
from gil.cache_format.errors import InputError
from gil.cache_format.names import class_key, some_of
from gil.cache_format.reader import Store, find_stores
from gil.cache_format.schema import TextVectors, Vectors
from gil.cache_format.writer import open_writer
from gil.extract.class_texts import ClassTexts, describe_classes, list_class_texts, spoken_name
from gil.extract.lazy_model import LazyModel, name_backbone
from gil.extract.semantic_files import read_class_vectors, read_descriptions
from gil.extract.sentence_encoder import SENTENCE_MODEL, SentenceEncoder
from gil.extract.word_vectors import read_word2vec_file
from gil.extract.xclip_classifier import add_xclip_logits

_SOURCES = (*schema.BUILT_IN_SOURCES, "sentence", *published.TEXT_SETS)
_TABLES = (".csv", ".tsv")
_WORD2VEC = (".bin", ".vec", ".txt", ".gz")


@dataclass(frozen=True)
class SemanticSettings:
    source: str  # one of _SOURCES, or a file
    cache: Path = Path("cache")
    dataset: str | None = None
    backbone: str | None = None
    name: str | None = None
    sentence_encoder: bool = False  # in place of the backbone's text tower
    sentence_model: str = SENTENCE_MODEL
    weights: Path | None = None
    published: Path | None = None


def add_semantics(settings: SemanticSettings, note: Callable[[str], None] = lambda _: None) -> str:
    """Write the source into every matching store that it covers, and return the name that it has there."""
    if settings.source.lower() == "sentence":
        settings = replace(
            settings, source=schema.DESCRIPTIONS, sentence_encoder=True, name=settings.name or "sentence"
        )
    source = settings.source.lower()
    if source not in _SOURCES and not Path(settings.source).is_file():
        raise InputError(
            f"{settings.source} is neither a file nor a semantic source. Choose from: {', '.join(_SOURCES)}."
        )
    name = _stored_name(settings)

    load_model = cache(lambda backbone: LazyModel(backbone, settings.weights))
    load_sentence_encoder = cache(lambda: SentenceEncoder(settings.sentence_model))
    passed_over = []
    paths = find_stores(settings.cache, settings.backbone, settings.dataset)
    for path in paths:
        with open_writer(path) as writer:
            store = Store(path)
            found = _find(settings, store, note)
            if found is None:
                passed_over.append(str(store))
                continue
            if isinstance(found, TextVectors):
                text = found
            elif settings.sentence_encoder:
                about = found.about_through(f"{settings.sentence_model} in place of sen2vec")
                text = TextVectors(found.encode(load_sentence_encoder()), about)
            else:
                model = load_model(name_backbone(store.backbone, store.provenance.encoder, settings.backbone))
                model.require_weights_of(store)
                text = model.encode_texts(found)
            writer.write_text(name, text)
            note(f"{store}: added {name} ({text.about['about']}).")
    if len(passed_over) == len(paths):
        raise InputError(
            f"{settings.source} has none of the classes of {', '.join(passed_over)}. Check the class names."
        )
    if passed_over:
        note(f"{settings.source} does not cover {', '.join(passed_over)}.")
    return name


def add_xclip_classifier(settings: SemanticSettings, note: Callable[[str], None]) -> None:
    """For stores whose patch tokens came by import or by merging; extraction does this by itself."""
    stores = map(Store, find_stores(settings.cache, settings.backbone, settings.dataset))
    if not (chosen := [store for store in stores if schema.PATCH_FEATURES in store.vector_shapes]):
        raise InputError(f"No store in {settings.cache} has patch tokens. Extract with --patch-tokens.")
    for store in chosen:
        store.require_finished()
        with open_writer(store.path) as writer:
            add_xclip_logits(writer, LazyModel(name_backbone(store.backbone, {}, None), settings.weights))
        note(f"{store}: gil-train will show X-CLIP's classifier.")


def _stored_name(settings: SemanticSettings) -> str:
    is_file = settings.source.lower() not in _SOURCES
    stem = re.sub(r"\W", "_", Path(settings.source).name.partition(".")[0].lower())
    default = f"own_{stem}" if is_file and stem in schema.BUILT_IN_SOURCES else stem
    name = settings.name or default + "_sentence" * settings.sentence_encoder
    is_built_in = name == settings.source.lower() and not settings.sentence_encoder
    if not re.fullmatch(r"\w{1,100}", name) or (name.lower() in schema.BUILT_IN_SOURCES and not is_built_in):
        raise InputError(f"{name!r} cannot name this source. Give --name some other letters, digits and '_'.")
    return name


def _find(settings: SemanticSettings, store: Store, note: Callable[[str], None]) -> ClassTexts | TextVectors | None:
    """The source's texts or vectors for a store's classes; None if it has none of them."""
    source, file, classes = settings.source.lower(), Path(settings.source), store.classes
    if source in schema.BUILT_IN_SOURCES:
        return list_class_texts(store.dataset, classes)[source]
    if source in published.TEXT_SETS and store.dataset not in published.TEXT_SETS[source]:
        return None
    if source == "word2vec":
        return _arrange(published.read_word2vec(store.dataset, settings.published), classes, "Xu's word2vec vectors")
    if source in published.TEXT_SETS:
        texts = published.read_texts(source, store.dataset, settings.published)
        if missing := [name for name in classes if name not in texts]:
            raise InputError(f"{source} has no text for {some_of(missing)} of {store}. Give a file of your own.")
        # ER defines the words of a name without saying the name, and its authors put the name in front.
        lead = "{}: " if source == "er" else ""
        return ClassTexts(
            [[lead.format(spoken_name(name)) + texts[name][0]] for name in classes],
            f"published texts: {source}",
        )

    suffix = file.suffix.lower()
    if suffix in _WORD2VEC:
        return _arrange(read_word2vec_file(file, classes), classes, f"word2vec from {file.name}")
    if suffix not in (".json", ".npz", *_TABLES):
        raise InputError(
            f"{file} is of no known kind. Give .json, .csv or .npz, or word2vec as {', '.join(_WORD2VEC)}."
        )
    if suffix == ".npz" or (descriptions := read_descriptions(file)) is None:
        return _arrange(read_class_vectors(file), classes, f"vectors from {file.name}")
    if descriptions.keys().isdisjoint(map(class_key, classes)):
        return None
    if plain := [name for name in classes if class_key(name) not in descriptions]:
        note(f"{store}: {file} does not describe {some_of(plain)}, which get prompt templates.")
    return describe_classes(classes, descriptions, f"descriptions from {file.name}")


def _arrange(vectors: dict[str, Vectors], classes: list[str], about: str) -> TextVectors | None:
    by_key = {class_key(name): vector for name, vector in vectors.items()}
    rows = [by_key[key] for key in map(class_key, classes) if key in by_key]
    if not rows:
        return None
    if bad := [
        name
        for name in classes
        if (row := by_key.get(class_key(name))) is None
        or row.shape != (rows[0].size,)
        or not (np.isfinite(row).all() and row.any())
    ]:
        raise InputError(
            f"The {about} lack {some_of(bad)}. Give every class {rows[0].size} finite numbers, not all zero."
        )
    return TextVectors(np.array(rows, dtype=np.float32), {"about": about, "aligned": False})

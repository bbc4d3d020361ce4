"""Adding a semantic source to stores that exist. No video is decoded."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gil.cache_format import published, schema
from gil.cache_format.callbacks import Note, ignore
from gil.cache_format.errors import CacheError, InputError
from gil.cache_format.names import class_key, official_classes, some_of, spoken_name
from gil.cache_format.pretraining_texts import read_sound_pretraining_texts
from gil.cache_format.reader import Store, find_stores
from gil.cache_format.schema import TextVectors, Vectors
from gil.cache_format.writer import Writer, open_writer
from gil.extract.backbones.lazy_model import LazyModel, name_backbone
from gil.extract.texts.alignment import find_alignment
from gil.extract.texts.class_texts import ClassTexts, describe_classes, list_class_texts
from gil.extract.texts.semantic_files import read_class_vectors, read_descriptions
from gil.extract.texts.sentence_encoder import SENTENCE_MODEL, SentenceEncoder
from gil.extract.texts.shipped_descriptions import find_descriptions
from gil.extract.texts.word_vectors import read_word2vec_file
from gil.extract.xclip_logits import add_xclip_logits

_SOURCES = (*schema.BUILT_IN_SOURCES, "sentence", *published.TEXT_SETS)
_WORD2VEC = (".bin", ".vec", ".txt", ".gz")
_SLIPS_SOUGHT = 100
_OwnFile = tuple[dict[str, Any], str]  # each class's list of texts or its vector, and what they are


@dataclass(frozen=True)
class SemanticOptions:
    source: str  # one of _SOURCES, or a file
    cache: Path = Path("cache")
    dataset: str | None = None
    backbone: str | None = None
    name: str | None = None
    sentence_encoder: bool = False  # in place of the backbone's text tower
    sentence_model: str = SENTENCE_MODEL
    weights: Path | None = None
    published: Path | None = None
    aligned: bool | None = None  # whether a file's vectors lie in the space of the videos; None to find out


def add_semantics(options: SemanticOptions, note: Note = ignore) -> str:
    """Write the source into every matching store that it covers, and return the name that it has there."""
    if options.source.lower() == "sentence":
        options = replace(options, source=schema.DESCRIPTIONS, sentence_encoder=True, name=options.name or "sentence")
    source, is_file = options.source, options.source.lower() not in _SOURCES
    if is_file and not Path(source).is_file():
        raise InputError(f"{source} is neither a file nor a semantic source. Choose from: {', '.join(_SOURCES)}.")
    name = _stored_name(options, is_file)

    # Every store is checked before any is changed.
    stores = [Store(path) for path in find_stores(options.cache, options.backbone, options.dataset)]
    if not (stores := [store for store in stores if store.classes]):
        raise InputError(f"The clips in {options.cache} have no classes. Label some, and run gil-extract again.")
    own_file = _read_own_file(Path(source), options.name or "") if is_file else None
    covered = {store: found for store in stores if (found := _find(options, store, own_file, note))}
    passed_over = ", ".join(str(store) for store in stores if store not in covered)
    if not covered:
        raise InputError(f"{source} has none of the classes of {passed_over}. Check the class names.")
    if options.aligned and len(backbones := sorted({store.backbone for store in covered})) > 1:
        raise InputError(f"Vectors lie in one backbone's space. Choose among {some_of(backbones)} with --backbone.")
    if options.aligned is not None and any(isinstance(found, ClassTexts) for found in covered.values()):
        raise InputError(f"{source} holds texts. --aligned and --not-aligned are for files of vectors.")

    load_model = cache(lambda backbone: LazyModel(backbone, options.weights))
    load_sentence_encoder = cache(lambda: SentenceEncoder(options.sentence_model))
    for store, found in covered.items():
        path = schema.store_path(options.cache, store.backbone, store.dataset)
        with open_writer(path) as writer:
            if Store(path).classes != store.classes:
                raise CacheError(f"{path} was rewritten while it was being read. Run the command again.")
            if isinstance(found, TextVectors):
                text = found
            elif options.sentence_encoder:
                about = found.about_through(f"{options.sentence_model} in place of sen2vec")
                text = TextVectors(found.encode(load_sentence_encoder()), about)
            else:
                model = load_model(name_backbone(store.backbone, store.provenance.encoder, options.backbone))
                model.require_weights_of(store)
                text = model.encode_texts(found)
                if name in schema.BUILT_IN_SOURCES:
                    _add_pretraining_texts(writer, model, note)
            writer.write_text(name, text)
            kind = "aligned" if text.aligned else "not aligned"
            note(f"{store}: added {name} ({text.about['about']}), {kind} with the videos.")
    if own_file:
        _note_strangers(source, own_file[0], covered, note)
    if passed_over:
        note(f"{source} does not cover {passed_over}.")
    return name


def _add_pretraining_texts(writer: Writer, model: LazyModel, note: Note) -> None:
    store = Store(writer.path)
    if model.backbone.has_text_tower and read_sound_pretraining_texts(store) is None:
        note(f"{store}: adding the texts for --pretrain texts.")
        if (vectors := model.find_pretraining_texts(may_encode=True)) is not None:
            writer.write_pretraining_texts(vectors)


def add_xclip_classifier(options: SemanticOptions, note: Note) -> None:
    """For stores whose patch tokens came by import or by merging; extraction does this by itself."""
    stores = map(Store, find_stores(options.cache, options.backbone, options.dataset))
    if not (chosen := [store for store in stores if schema.PATCH_FEATURES in store.vector_shapes]):
        raise InputError(f"No store in {options.cache} has patch tokens. Extract with --patch-tokens.")
    for store in chosen:
        store.require_finished()
        with open_writer(store.path) as writer:
            add_xclip_logits(writer, LazyModel(name_backbone(store.backbone, {}, None), options.weights))
        note(f"{store}: gil-train will show X-CLIP's classifier.")


def _stored_name(options: SemanticOptions, is_file: bool) -> str:
    default = re.sub(r"\W", "_", Path(options.source).name.partition(".")[0].lower())
    if is_file and default in schema.BUILT_IN_SOURCES:
        default = f"own_{default}"
    if options.sentence_encoder:
        default += "_sentence"
    name = options.name or default
    is_built_in = name == options.source.lower() and not options.sentence_encoder
    if not re.fullmatch(r"\w{1,100}", name) or (name.lower() in schema.BUILT_IN_SOURCES and not is_built_in):
        raise InputError(f"{name!r} cannot name this source. Give --name some other letters, digits and '_'.")
    return name


def _find(
    options: SemanticOptions, store: Store, own_file: _OwnFile | None, note: Note
) -> ClassTexts | TextVectors | None:
    """The source's texts or vectors for a store's classes; None if it has none of them."""
    source, file, classes = options.source.lower(), Path(options.source), store.classes
    if source in schema.BUILT_IN_SOURCES:
        return list_class_texts(store.dataset, classes)[source]
    if source in published.TEXT_SETS and store.dataset not in published.TEXT_SETS[source]:
        return None
    if source == "word2vec":
        vectors = published.read_word2vec(store.dataset, options.published)
        return _arrange(vectors, store, "Xu's word2vec vectors", bool(options.aligned))
    if source in published.TEXT_SETS:
        texts = published.read_texts(source, store.dataset, options.published)
        if missing := [name for name in classes if name not in texts]:
            raise InputError(f"{source} has no text for {some_of(missing)} of {store}. Give a file of your own.")
        # ER defines the words of a name without saying the name, and its authors put the name in front.
        lead = "{}: " if source == "er" else ""
        sentences = [[lead.format(spoken_name(name)) + texts[name][0]] for name in classes]
        return ClassTexts(sentences, f"published texts: {source}")

    if not own_file:
        return _arrange(read_word2vec_file(file, classes), store, f"word2vec from {file.name}", bool(options.aligned))
    entries, about = own_file
    if any(isinstance(entry, np.ndarray) for entry in entries.values()):
        return _arrange(entries, store, about, options.aligned)
    described = set(map(class_key, entries))
    if described.isdisjoint(map(class_key, classes)):
        return None
    left = [name for name in classes if class_key(name) not in described]
    # On a benchmark, a file's score must be that of the file alone.
    shipped = {} if official_classes(store.dataset) else find_descriptions(store.dataset, classes)
    kept = {name: shipped[name] for name in left if name in shipped}
    if kept:
        note(f"{store}: {file} does not describe {some_of(kept)}, which keep GIL's descriptions.")
    if plain := [name for name in left if name not in kept]:
        note(f"{store}: {file} does not describe {some_of(plain)}, which get prompt templates.")
    # The summary tells of the file alone, because a merge joins sources whose summaries agree.
    summary = describe_classes(classes, entries, about).summary
    return ClassTexts(describe_classes(classes, entries | kept, about).texts, summary)


def _read_own_file(file: Path, name: str) -> _OwnFile | None:
    """None for word2vec, of which each store reads only the words that it needs."""
    if (suffix := file.suffix.lower()) in _WORD2VEC:
        return None
    if suffix not in (".json", ".npz", ".csv", ".tsv"):
        kinds = f".json, .csv or .npz, or word2vec as {', '.join(_WORD2VEC)}"
        raise InputError(f"{file} is of no known kind. Give {kinds}.")
    if suffix == ".npz" or (descriptions := read_descriptions(file)) is None:
        return read_class_vectors(file, name)
    return descriptions, f"descriptions from {file.name}"


def _note_strangers(file: str, names: Iterable[str], stores: Iterable[Store], note: Note) -> None:
    """The names in a file that are no class. Those that look like a slip for a class that it lacks come first."""
    classes = {class_key(name): name for store in stores for name in store.classes}
    named = {class_key(name): name for name in names}
    strangers = [key for key in named if key not in classes]
    slips = {}
    for key in [key for key in classes if key not in named][:_SLIPS_SOUGHT]:
        for close in get_close_matches(key, strangers, 1, 0.8):
            slips[close] = f"{named[close]!r} (did you mean {classes[key]!r}?)"
    if shown := [*slips.values(), *(repr(named[key]) for key in strangers if key not in slips)]:
        note(f"Left out {len(shown)} of the names in {file}, which match no class: {some_of(shown, 20)}.")


def _arrange(vectors: dict[str, Vectors], store: Store, about: str, aligned: bool | None) -> TextVectors | None:
    by_key = {class_key(name): vector for name, vector in vectors.items()}
    rows = {name: by_key[class_key(name)] for name in store.classes if class_key(name) in by_key}
    if not rows:
        return None
    size, width = next(iter(rows.values())).size, store.vector_shapes[schema.FEATURES][0]
    sound = {name for name, row in rows.items() if row.shape == (size,) and np.isfinite(row).all() and row.any()}
    if bad := [name for name in store.classes if name not in sound]:
        raise InputError(f"The {about} lack {some_of(bad)}. Give every class {size} finite numbers, not all zero.")
    if aligned and size != width:
        raise InputError(
            f"The {about} have width {size}, and those of {store} have {width}, so they cannot be aligned. "
            "Leave out --aligned, or choose their backbone with --backbone."
        )
    arranged = np.array(list(rows.values()), dtype=np.float32)
    if aligned is None:
        # Sources that the user added are no evidence: their alignment may itself be a mistake.
        known = [store.read_text(source) for source in schema.BUILT_IN_SOURCES if source in store.sources]
        aligned = find_alignment(arranged, width, known)
    if aligned is None:
        raise InputError(
            f"The {about} are as wide as those of {store}, and it cannot be told whether they lie in the same space. "
            "Give --aligned if they come from that backbone, and --not-aligned if they do not."
        )
    return TextVectors(arranged, {"about": about, "aligned": aligned})

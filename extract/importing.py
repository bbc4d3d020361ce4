"""Vectors from elsewhere into the cache, completed with what their dataset and backbone can supply."""

from pathlib import Path

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.names import backbone_folder, dataset_name, official_classes
from gil.cache_format.reader import Store
from gil.cache_format.transfer.exchange import Contents, import_contents, read_exchange_file
from gil.cache_format.transfer.xlsa17 import is_xlsa17, read_xlsa17
from gil.extract.backbones.lazy_model import LazyModel, create_models
from gil.extract.backbones.registry import BACKBONES
from gil.extract.datasets.public import DATASETS, group_of
from gil.extract.texts.alignment import find_alignment
from gil.extract.texts.class_texts import list_class_texts


def import_file(
    file: Path, cache: Path, dataset: str, backbone_name: str, weights: Path | None = None, overwrite: bool = False
) -> list[Store]:
    """The file of a fused store gives a store for each backbone of `a+b`."""
    dataset = dataset_name(dataset)
    stores = {}
    for model in create_models([backbone_name], [weights] if weights else []):
        folder = backbone_folder(model.name.lower() if model.name.lower() in BACKBONES else model.name)
        contents = read_xlsa17(file, dataset, folder) if is_xlsa17(file) else read_exchange_file(file, folder)
        # A benchmark that brings its own class vectors may come from a network that GIL does not know.
        if folder in BACKBONES or schema.ATTRIBUTES not in contents.texts:
            _complete(contents, file, dataset, model)
        _settle_alignment(contents, file)
        stores[schema.store_path(cache, folder, dataset)] = contents
    import_contents(stores, overwrite=overwrite)
    return list(map(Store, stores))


def _complete(contents: Contents, file: Path, dataset: str, model: LazyModel) -> None:
    width, wanted = contents.vectors[schema.FEATURES].shape[1], model.width
    if width != wanted:
        raise InputError(f"{file} has vectors of width {width}; those of {model.name} have {wanted}. Check --backbone.")

    table = contents.table
    if dataset in DATASETS:
        schema.unify_labels(table, official_classes(dataset))
        ungrouped = table["group"] == ""
        table["group"][ungrouped] = [group_of(dataset, clip) for clip in table["clip"][ungrouped]]

    if not (classes := schema.list_classes(table)):
        empty = schema.TextVectors.of_no_classes(width, model.backbone.has_text_tower)
        contents.texts = dict.fromkeys(schema.BUILT_IN_SOURCES, empty)
        return
    for source, texts in list_class_texts(dataset, classes).items():
        if source not in contents.texts:  # else no weights are needed
            contents.texts[source] = model.encode_texts(texts).rearranged(classes, contents.classes)
            if contents.pretraining_texts is None:
                contents.pretraining_texts = model.find_pretraining_texts(may_encode=dataset in DATASETS)


def _settle_alignment(contents: Contents, file: Path) -> None:
    """Of the added sources that the file does not account for. With no texts to compare with, their width decides."""
    width = contents.vectors[schema.FEATURES].shape[1]
    known = [text for source, text in contents.texts.items() if source in schema.BUILT_IN_SOURCES]
    for source, text in contents.texts.items():
        if text.about["aligned"] is None:
            aligned = find_alignment(text.vectors, width, known) if known else text.vectors.shape[1] == width
            if aligned is None:
                raise InputError(
                    f"{file}: it cannot be told whether {schema.TEXT_PREFIX}{source} lies in the space of the video "
                    "vectors. Import the file without it, then add it with `gil-cache add-semantics` and --aligned "
                    "or --not-aligned."
                )
            text.about["aligned"] = aligned

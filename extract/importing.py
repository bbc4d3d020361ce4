"""Vectors from elsewhere into the cache, completed with what their dataset and backbone can supply."""

from pathlib import Path

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.exchange import import_contents, read_exchange_file
from gil.cache_format.names import class_key, dataset_name, official_classes, unify_spellings
from gil.cache_format.reader import Store
from gil.extract.class_texts import list_class_texts
from gil.extract.datasets import DATASETS, group_of
from gil.extract.lazy_model import LazyModel


def import_file(
    file: Path,
    cache: Path,
    dataset: str,
    backbone_name: str,
    weights: Path | None = None,
    overwrite: bool = False,
) -> Store:
    model, dataset = LazyModel(backbone_name, weights), dataset_name(dataset)
    backbone = model.backbone
    path = schema.store_path(cache, backbone.name, dataset)
    contents = read_exchange_file(file, path.parent.name)
    if (width := contents.vectors["features"].shape[1]) != (
        wanted := backbone.width or model.pretrained.shapes["features"][0]
    ):
        raise InputError(
            f"{file} has vectors of width {width}; those of {backbone.name} have {wanted}. Check --backbone."
        )

    table = contents.table
    if dataset in DATASETS:
        table["label"][:] = unify_spellings(table["label"], official_classes(dataset))
        table["group"][:] = [
            group or group_of(dataset, clip) for clip, group in zip(table["clip"], table["group"], strict=True)
        ]

    classes = schema.list_classes(table)
    for source, texts in list_class_texts(dataset, classes).items():
        if source not in contents.texts:
            text = model.encode_texts(texts)
            contents.texts[source] = dict(zip(map(class_key, classes), text.vectors, strict=True))
            contents.abouts[source] = text.about
    import_contents(contents, path, overwrite=overwrite)
    return Store(path)

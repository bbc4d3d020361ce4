"""Bringing one store in line with a listing, so that only encoding is left."""

from contextlib import suppress
from functools import partial

import numpy as np

from gil.cache_format import schema
from gil.cache_format.callbacks import Note
from gil.cache_format.errors import CacheError, WeightsError
from gil.cache_format.names import official_classes
from gil.cache_format.pretraining_texts import read_sound_pretraining_texts
from gil.cache_format.reader import Store
from gil.cache_format.schema import History, Provenance, Rows, Shapes, TextVectors
from gil.cache_format.writer import Writer, check_compatible
from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.runtime.streaming import Machine
from gil.extract.texts.class_texts import list_class_texts
from gil.extract.update.matching import Inventory, Mask, match
from gil.extract.update.origins import remember_origin
from gil.extract.update.plan import UpdatePlan, plan_update, require_mendable
from gil.extract.update.rechecking import recheck


class StoreUpdate:
    """Matches the store's rows to the files on creation, then plans. It changes nothing until `apply`."""

    plan: UpdatePlan

    def __init__(self, writer: Writer, model: LazyModel, inventory: Inventory, retry_failed: bool) -> None:
        self.writer, self.model, self._inventory = writer, model, inventory
        self._old = old = Store(writer.path) if writer.path.exists() else None
        if old and old.provenance.differences(model.record) and not len(old.rows_with(schema.DONE)):
            self._old = old = None  # it has no vectors that the new ones could clash with
        if old:
            check_compatible(old, model.record)
            has_patches = schema.PATCH_FEATURES in old.vector_shapes
            if model.patch_tokens and not has_patches:
                raise CacheError(f"{old.path} was made without patch tokens. Use another --cache for them.")
            model.patch_tokens = has_patches
            self._is_damaged = old.salvage()
            self._matches = match(inventory, old, retry_failed)

    def list_finished(self) -> list[str]:
        """The listed clips that have a vector in the store, under whatever name."""
        if not self._old:
            return []
        rows = self._matches.rows
        return self._inventory.table["clip"][(rows >= 0) & (self._old.column("status")[rows] == schema.DONE)].tolist()

    def make_plan(self, chosen: Mask, prune: bool, machine: Machine, note: Note) -> None:
        if not self._old:
            rows = np.arange(chosen.sum())
            self.plan = UpdatePlan(schema.take_rows(self._inventory.table, chosen), np.full_like(rows, -1), rows)
            return
        if self._is_damaged and not prune:
            require_mendable(self._inventory, self._old, self._matches)
        look_again = partial(recheck, preprocessing=self.model.backbone.preprocessing, machine=machine, note=note)
        self.plan = plan_update(self._inventory, chosen, self._old, self._matches, prune, look_again)

    def list_pending(self, shard: int = 0, shards: int = 1) -> Rows:
        """A shard is a run of rows, so that it writes few chunks."""
        rows = np.array_split(self.plan.listed, shards)[shard]
        return rows[self.plan.table["status"][rows] == schema.PENDING]

    def apply(self, dataset: str, note: Note) -> None:
        old, plan, model = self._old, self.plan, self.model
        remember_origin(self._inventory.root)
        classes = schema.list_classes(plan.table)
        texts = self._read_texts(classes)
        fresh = self._encode_texts(dataset, classes, texts, note)
        pretraining_texts = stored = read_sound_pretraining_texts(old) if old else None
        if stored is None:
            # Only those who run a benchmark, or whose store had them, are made to wait for them.
            is_wanted = official_classes(dataset) or (old and old.has(schema.PRETRAINING_TEXTS))
            pretraining_texts = model.find_pretraining_texts(may_encode=bool(is_wanted))
        if old and not self._is_damaged and old.has_rows(plan.table):
            for name in schema.OPTIONAL_COLUMNS:
                if not old.has(name) or not np.array_equal(plan.table[name], old.column(name)):
                    self.writer.write_optional_column(name, plan.table[name])
            for source, text in fresh.items():
                self.writer.write_text(source, text)
            if stored is None and pretraining_texts is not None:
                self.writer.write_pretraining_texts(pretraining_texts)
            return
        known = old.known_checksums if old else frozenset()
        retired = known.difference(plan.table["checksum"].tolist(), [""])
        self.writer.create(
            plan.table,
            Provenance(model.record, old.provenance.runs if old else []),
            old.vector_shapes if old else self._shapes(),
            (lambda name, rows: old.read_vectors(plan.old_rows[rows], name)) if old else None,
            texts | fresh,
            history=History(self._inventory.listed_ns, retired),
            pretraining_texts=pretraining_texts,
        )

    def _encode_texts(
        self, dataset: str, classes: list[str], stored: dict[str, TextVectors], note: Note
    ) -> dict[str, TextVectors]:
        """The built-in sources that are missing or stale. A stale one is taken out of `stored`."""
        model, fresh = self.model, {}
        if not classes:
            width = self._old.vector_shapes[schema.FEATURES][0] if self._old else model.width
            empty = TextVectors.of_no_classes(width, model.backbone.has_text_tower)
            return {source: empty for source in schema.BUILT_IN_SOURCES if source not in stored}
        try:
            for source, wanted in list_class_texts(dataset, classes).items():
                if source not in stored or not model.has_encoded(wanted, stored[source]):
                    stored.pop(source, None)
                    fresh[source] = model.encode_texts(wanted)
        except WeightsError as error:
            if model.backbone.has_text_tower:
                raise
            note(f"{model.name} has no text tower, and the stand-in is not at hand: {error}")
            note("Run this again later, or give the store a source with `gil-cache add-semantics`.")
        return fresh

    def _shapes(self) -> Shapes:
        """The frames of all views are kept; the other arrays are means over the views."""
        return {
            name: (shape[0] * self.model.views, *shape[1:]) if name == schema.FRAME_FEATURES else shape
            for name, shape in self.model.pretrained.shapes.items()
        }

    def _read_texts(self, classes: list[str]) -> dict[str, TextVectors]:
        """The stored sources that are sound, for today's classes."""
        texts = {}
        if (old := self._old) and bool(old.classes) == bool(classes):
            for source in old.sources:
                with suppress(CacheError):
                    texts[source] = old.read_text(source).rearranged(old.classes, classes)
        return texts

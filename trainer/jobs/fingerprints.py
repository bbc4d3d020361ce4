"""Hashes of all that a result depends on, by which a rerun knows what it can reuse."""

import hashlib
import inspect
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path

from gil import cache_format, trainer
from gil.cache_format.files import file_checksum
from gil.trainer.data.dataset import Dataset, Examples, digest_arrays
from gil.trainer.data.target import Target
from gil.trainer.jobs.job import Assignment
from gil.trainer.learning.method import Method


def fingerprint(*facts: object) -> str:
    """Of some JSON values, and of the code."""
    return hashlib.sha256(json.dumps([_fingerprint_code(), *facts]).encode()).hexdigest()


def describe_vectors(dataset: Dataset, examples: Examples) -> list[str]:
    """For a fingerprint: a dataset, and what a method has read of it."""
    features = "" if examples.features is dataset.features else examples.fingerprint
    return [dataset.fingerprint, features, digest_arrays(examples.semantics.cpu().numpy())]


class Fingerprints:
    """Of one run's assignments. The arrays and files behind them are hashed once."""

    def __init__(self, device_kind: str) -> None:
        self._device_kind = device_kind
        self._describe_inputs, self._checksum = cache(_describe_inputs), cache(file_checksum)

    def of_fit(self, assignment: Assignment) -> str:
        inputs = self._describe_inputs(assignment.protocol.target, assignment.method)
        return fingerprint(inputs, assignment.clips.fingerprint, self._device_kind)

    def of_trial(self, assignment: Assignment) -> str:
        protocol = assignment.protocol
        code = self._checksum(Path(inspect.getfile(type(protocol))))  # which may lie outside the trainer
        return fingerprint(self.of_fit(assignment), protocol.name, code, protocol.identify(assignment.index))


def list_code() -> list[Path]:
    """The trainer's files, and those of the only other package that it may import."""
    folders = [Path(inspect.getfile(package)).parent for package in (cache_format, trainer)]
    return [file for folder in folders for file in sorted(folder.rglob("*.py"))]


def _describe_inputs(target: Target, method: Method) -> list[object]:
    inputs = [method.name, method.describe(), describe_vectors(target.dataset, method.read(target.dataset))]
    source, pretraining = method.recipe.semantics, target.pretraining
    if pretraining and source in pretraining.dataset.store.sources:
        base = pretraining.dataset
        inputs += [describe_vectors(base, base.examples(source)), digest_arrays(pretraining.rows)]
    if sentences := method.read_sentences(target.dataset):
        inputs.append(digest_arrays(sentences.deviations.cpu().numpy()))
    if texts := method.choose_text_classes(target):
        inputs.append(digest_arrays(texts.semantics.cpu().numpy()))
    return [*inputs, str(target.dataset.store), target.dataset.is_aligned(source)]


@cache
def _fingerprint_code() -> str:
    parts = [*map(file_checksum, list_code()), *map(version, ("torch", "numpy", "scipy", "scikit-learn"))]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()

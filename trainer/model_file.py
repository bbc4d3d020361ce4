"""A trained model on disk: model.safetensors and model.json. Nothing is pickled."""

import json
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from gil.cache_format.errors import InputError
from gil.cache_format.files import file_checksum, write_text, written_aside
from gil.cache_format.names import some_of
from gil.cache_format.reader import Store
from gil.cache_format.schema import FEATURES, Provenance
from gil.trainer.learning.classifier import Classifier, Prototypes, Space
from gil.trainer.learning.memory import Memory
from gil.trainer.methods.cycle.cycle import Cycle
from gil.trainer.methods.cycle.cycle_recipe import CycleRecipe
from gil.trainer.model_check import find_disagreement, list_facts
from gil.trainer.supervised.classifier import ExemplarClassifier

_ANCHORS_FORMAT, _EXEMPLARS_FORMAT = MODEL_FORMATS = 1, 2  # by the kind of classifier
_RECORD, _TENSORS = MODEL_FILES = "model.json", "model.safetensors"
_NO_MODEL = "no_model"
_FACTS = "gil_facts"  # among the metadata of the tensors


@dataclass(frozen=True)
class Model:
    classes: list[str]  # the columns of `classifier.scores`
    classifier: Classifier | ExemplarClassifier
    memory: Memory | None  # of the pre-training classes and these; only GIL's cycle has one
    places: Tensor | None  # [classes]: where each is in the memory
    about: dict[str, Any]  # method, recipe, dataset, backbone and its record, calibration

    @property
    def anchored(self) -> Classifier:
        assert isinstance(self.classifier, Classifier)
        return self.classifier

    @property
    def has_cycle(self) -> bool:
        """One that can be restored, to take more classes."""
        return self.memory is not None and CycleRecipe(**self.about["recipe"]).is_restorable

    def restore_cycle(self) -> Cycle:
        if not self.has_cycle or self.memory is None:
            raise InputError(
                f"This {self.about['method']} model cannot take more classes. Train one with --method gil and its "
                "default parts."
            )
        return Cycle.restore(CycleRecipe(**self.about["recipe"]), self.anchored, self.memory)

    def extend(self, texts: Tensor) -> Classifier:
        """Among its own classes, and then those with these semantic vectors."""
        anchors = torch.cat([self.anchored.anchors, self.restore_cycle().directions(texts)])
        return replace(self.anchored, anchors=anchors)

    def require_store(self, store: Store) -> None:
        self.require_vectors_of(store.backbone, store.provenance.encoder, str(store.path))
        # Imported vectors may bear any backbone's name.
        if isinstance(self.classifier, ExemplarClassifier):
            ours, theirs = self.classifier.syllabus.texts.shape[1], store.vector_shapes[FEATURES][0]
            if ours != theirs:
                raise InputError(
                    f"{store.path} has vectors of width {theirs}, and the model takes {ours}. Import them alike."
                )

    def require_vectors_of(self, backbone: str, encoder: dict[str, Any], where: str) -> None:
        """`encoder` is the backbone's record. It is empty, as the model's may be, for imported vectors."""
        ours = self.about["encoder"]
        if backbone != self.about["backbone"]:
            fault = f"are of the backbone {backbone}, and the model takes {self.about['backbone']}'s"
        elif ours and encoder and (differing := Provenance(ours).differences(encoder)):
            fault = f"differ from those that the model was trained on in {', '.join(differing)}"
        else:
            return
        raise InputError(f"The vectors of {where} {fault}. Use the model's own backbone, weights and views.")


@dataclass(frozen=True)
class NoModel:
    """It is saved in a model's place, so that a rerun fits nothing, and no earlier run's weights stay there."""

    reason: str


def save_model(model: Model | NoModel, folder: Path) -> None:
    if isinstance(model, NoModel):
        with written_aside(folder / _TENSORS) as draft:
            draft.write_bytes(save({}))
        write_text(folder / _RECORD, json.dumps({_NO_MODEL: model.reason}) + "\n")
        return
    if isinstance(model.classifier, ExemplarClassifier):
        version, tensors = _EXEMPLARS_FORMAT, model.classifier.export()
    else:
        version, tensors = _ANCHORS_FORMAT, _take_apart(model)
    record = {"classes": model.classes, "about": model.about}
    stored = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with written_aside(folder / _TENSORS) as draft:
        draft.write_bytes(save(stored, {_FACTS: json.dumps(list_facts(record))}))
    header = {"gil_model_format": version, "sha256": file_checksum(folder / _TENSORS)}
    write_text(folder / _RECORD, json.dumps({**header, **record}, indent=1) + "\n")


def is_saved(folder: Path) -> bool:
    return all((folder / name).exists() for name in MODEL_FILES)


def explain_absence(folder: Path) -> str:
    """The reason of a `NoModel`; else empty."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((folder / _RECORD).read_bytes())[_NO_MODEL]
    return ""


def find_model(place: Path) -> Path:
    """A model's folder, from that or from the folder of a run that holds only one."""
    found = sorted(file.parent for file in place.glob("models/*/*/*/model.json"))
    found = [folder for folder in found if not explain_absence(folder)] or found[:1]
    if len(found) > 1:
        raise InputError(f"{place} holds several models. Give one of: {some_of(map(str, found), 10)}.")
    if not found and not (place / "model.json").is_file():
        raise InputError(f"There is no model in {place}. Give the --out folder of a gil-train run.")
    return found[0] if found else place


def load_model(folder: Path) -> Model:
    if reason := explain_absence(folder):
        raise InputError(f"There is no model in {folder}. {reason}")
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        if record["gil_model_format"] not in MODEL_FORMATS:
            raise InputError(
                f"{folder} has model format {record['gil_model_format']}, and this GIL reads up to"
                f" {MODEL_FORMATS[-1]}. Upgrade GIL."
            )
        if file_checksum(folder / _TENSORS) != record["sha256"]:
            raise ValueError(f"{_TENSORS} fails its checksum")
        with safe_open(folder / _TENSORS, "pt") as file:
            facts = (file.metadata() or {}).get(_FACTS)
        tensors = load_file(folder / _TENSORS)
        if disagreement := find_disagreement(record, tensors, json.loads(facts) if facts else {}):
            raise InputError(
                f"{folder / _RECORD} disagrees with its model: {disagreement}. A model cannot be edited by hand."
                " Restore the file, or run gil-train again."
            )
        return _assemble(record, tensors)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{folder} is not a whole model ({cause}). Copy it again, or run gil-train.") from error


def _take_apart(model: Model) -> dict[str, Tensor]:
    classifier = model.anchored
    tensors = {"anchors": classifier.anchors}
    if model.places is not None:
        tensors["places"] = model.places
    for index, (weight, bias) in enumerate(classifier.layers):
        tensors |= {f"head.{index}.weight": weight, f"head.{index}.bias": bias}
    for name, part in (("memory", model.memory), ("space", classifier.space), ("prototypes", classifier.prototypes)):
        if part:
            tensors |= {f"{name}.{key}": value for key, value in vars(part).items()}
    return tensors


def _assemble(record: dict[str, Any], tensors: dict[str, Tensor]) -> Model:
    if record["gil_model_format"] == _EXEMPLARS_FORMAT:
        return Model(
            record["classes"], ExemplarClassifier.restore(record["classes"], tensors), None, None, record["about"]
        )

    def part(name: str, kind: Any) -> Any:
        keys = [f"{name}.{field.name}" for field in fields(kind)]
        return kind(*(tensors[key] for key in keys)) if keys[0] in tensors else None

    depth = sum(name.endswith(".bias") for name in tensors)
    layers = tuple((tensors[f"head.{index}.weight"], tensors[f"head.{index}.bias"]) for index in range(depth))
    classifier = Classifier(tensors["anchors"], layers, part("space", Space), part("prototypes", Prototypes))
    return Model(record["classes"], classifier, part("memory", Memory), tensors.get("places"), record["about"])

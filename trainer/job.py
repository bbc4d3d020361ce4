"""What is asked of the trainer, and what that comes to for one target store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from gil.cache_format import schema
from gil.trainer.backbone_training import classes_in_backbone_training
from gil.trainer.continual import Schedule
from gil.trainer.data import Dataset
from gil.trainer.evaluation import FEW_SHOT, Task
from gil.trainer.methods import CONTINUAL, Method, Trainer
from gil.trainer.pretraining import Pretraining

Value = TypeVar("Value", str, int)


def list_values(given: Value | Sequence[Value] | None) -> list[Value]:
    """Of a setting that takes one value or several."""
    values = [given] if isinstance(given, str) or not isinstance(given, Sequence) else given
    return [value for value in dict.fromkeys(values) if value is not None]


@dataclass(frozen=True)
class TrainSettings:
    cache: Path = Path("cache")
    dataset: str | Sequence[str] | None = None  # each is run; all in the cache if none
    backbone: str | Sequence[str] | None = None
    methods: tuple[str, ...] = ()  # gil if none
    settings: tuple[str, ...] = ()  # zsl and gzsl if none
    splits: str | None = None  # a file, xu, truze, er, all or proposed; seeded halves if not given
    seeds: int = 10
    first_seed: int = 0
    shots: int | Sequence[int] | None = None
    tasks: int | None = None  # in the continual settings
    pretrain: str | None = None  # kinetics400 if the cache has it; "none" for none
    keep_overlap: bool = False
    config: Path | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # to the recipe; they win over `config`
    published: Path | None = None
    device: str = "auto"
    out: Path | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    pretraining: Pretraining | None
    splits: str
    tasks: list[Task]
    methods: list[Method]
    not_applicable: list[str]  # the baselines that score by text, where no text vectors are aligned with the videos
    settings: list[str]
    shots: list[int]
    continual_tasks: int
    notes: list[str]

    def settings_of(self, method: Method) -> list[str]:
        return [setting for setting in self.settings if setting in method.runs_in]

    def name_few_shot(self, shots: int) -> str:
        """For the predictions with so many shots."""
        return f"{FEW_SHOT}-k{shots}" if len(self.shots) > 1 else FEW_SHOT

    def schedule(self, index: int, setting: str) -> Schedule:
        return Schedule.of(self.tasks[index], setting, self.continual_tasks)

    def create_trainer(self, method: Method, shared: dict[Any, Any]) -> Trainer:
        source = method.recipe.semantics
        return Trainer(
            method,
            lambda: self.pretraining.examples(source) if self.pretraining else None,
            self.dataset.is_aligned(source),
            shared,
            self.dataset.features.device,
        )

    def describe(self) -> dict[str, Any]:
        dataset, twins = self.dataset, classes_in_backbone_training(self.dataset)
        splits = []
        for index, task in enumerate(self.tasks):
            seen, unseen = ([dataset.classes[label] for label in side] for side in (task.split.seen, task.split.unseen))
            splits.append(
                {
                    "number": task.split.number,
                    "seen": seen,
                    "unseen": unseen,
                    "held_out_seen_clips": "official test list" if task.cut.official else "a fifth of each class",
                    "unseen_in_backbone_training": None
                    if twins is None
                    else [name for name in unseen if name in twins],
                }
                | {
                    setting: [
                        [dataset.classes[label] for label in taught] for taught in self.schedule(index, setting).seen
                    ]
                    for setting in self.settings
                    if setting in CONTINUAL
                }
            )
        return {
            "dataset": dataset.store.dataset,
            "backbone": dataset.store.backbone,
            "clips": len(dataset.labels),
            "missing_clips": len(dataset.store.rows_with(schema.FAILED)),
            "classes": len(dataset.classes),
            "encoder": dataset.store.provenance.encoder,
            "extraction_runs": dataset.store.provenance.runs,
            "pretraining": self.pretraining.describe() if self.pretraining else None,
            "settings": self.settings,
            "shots": self.shots if len(self.shots) > 1 else next(iter(self.shots), None),
            "methods": {method.name: method.describe() for method in self.methods},
            "not_applicable": self.not_applicable,
            "notes": self.notes,
            "split_source": self.splits,
            "splits": splits,
        }

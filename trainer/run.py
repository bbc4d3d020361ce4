"""The training job: every method on every split of every target, then the models and the result files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gil.trainer import metrics
from gil.trainer.evaluation import EVALUATIONS, Predictions
from gil.trainer.forgetting import STAGES, measure_forgetting
from gil.trainer.jobs import Job, TrainSettings, create_jobs
from gil.trainer.learners import GilLearner
from gil.trainer.methods import Method, Trainer
from gil.trainer.model_file import Model, save_model
from gil.trainer.run_folder import RunFolder, as_text

RESULTS_FORMAT = 1
Outcomes = list[dict[str, Predictions]]  # for each split, by setting


@dataclass(frozen=True)
class Run:
    folder: Path
    results: dict[str, Any]  # the content of results.json


def train(request: TrainSettings, progress: Callable[[int, int], None] = lambda _done, _total: None) -> Run:
    jobs = create_jobs(request)
    folder = RunFolder(jobs, request.out, request.overwrite)
    total = sum((len(job.tasks) + 1) * bool(method.recipe) for job in jobs for method in job.methods)
    done = iter(range(1, total + 1))
    finished: list[tuple[Job, Method, Outcomes]] = []
    for job in jobs:
        for method in job.methods:
            pretraining = job.pretraining.examples(method.semantics) if job.pretraining and method.recipe else None
            trainer = Trainer(method, pretraining, job.dataset.store.read_text(method.semantics).aligned)
            outcomes = []
            for index in range(len(job.tasks)):
                outcomes.append(folder.once(job, method, index, partial(_test_split, job, trainer, index)))
                if method.recipe:
                    progress(next(done), total)
            finished.append((job, method, outcomes))
            if method.recipe:
                if not (path := folder.model_path(job, method)).exists():
                    save_model(_fit_model(job, trainer), path)
                progress(next(done), total)
    results = {
        "gil_results_format": RESULTS_FORMAT,
        "versions": {library: version(library) for library in ("gil-zsl", "torch", "numpy")},
        "results": [entry for each in finished for entry in _score(*each)],
        "data": [job.describe() for job in jobs],
    }
    folder.write(results, (row for each in finished for row in _list_predictions(*each)))
    return Run(folder.path, results)


def _test_split(job: Job, trainer: Trainer, index: int) -> dict[str, Predictions]:
    task, everything = job.tasks[index], job.dataset.examples(trainer.method.semantics)
    seen, settings = task.seen(everything), job.settings_of(trainer.method)
    found = {}
    if on_target := [setting for setting in settings if setting in EVALUATIONS]:
        learner = trainer.fit(seen, task.split.number)
        found = {setting: EVALUATIONS[setting](task, learner, everything) for setting in on_target}
    if "forgetting" in settings and job.pretraining:
        stages = measure_forgetting(trainer.method, trainer.aligned, job.pretraining, seen, index)
        found |= {f"forgetting-{stage}": predictions for stage, predictions in stages.items()}
    return found


def _fit_model(job: Job, trainer: Trainer) -> Model:
    """On every labelled clip. It is for use, and is never scored."""
    store, everything = job.dataset.store, job.dataset.examples(trainer.method.semantics)
    learner = trainer.fit(everything, seed=0)
    assert isinstance(learner, GilLearner)
    about = {
        "method": trainer.method.name,
        **trainer.method.describe(),
        "dataset": store.dataset,
        "backbone": store.backbone,
        "encoder": store.provenance.encoder,
        "semantic_source": store.read_text(trainer.method.semantics).about,
        "pretraining": job.pretraining.describe() if job.pretraining else None,
    }
    return Model(
        job.dataset.classes,
        learner.generalised(everything.semantics[:0]),
        learner.cycle.memory,
        learner.known,
        about,
    )


def _score(job: Job, method: Method, outcomes: Outcomes) -> Iterator[dict[str, Any]]:
    for setting in job.settings_of(method):
        per_split = []
        for task, found in zip(job.tasks, outcomes, strict=True):
            if setting == "forgetting" and job.pretraining:
                labels = job.pretraining.dataset.labels
                per_split.append(
                    {stage: metrics.score(found[f"forgetting-{stage}"], labels)["accuracy"] for stage in STAGES}
                )
            else:
                per_split.append(
                    metrics.score(found[setting], job.dataset.labels, task.split.seen if setting == "gzsl" else None)
                )
        store = job.dataset.store
        yield {
            "dataset": store.dataset,
            "backbone": store.backbone,
            "method": method.name,
            "setting": setting,
            "metrics": metrics.summarise(per_split),
        }


def _list_predictions(job: Job, method: Method, outcomes: Outcomes) -> Iterator[tuple[object, ...]]:
    store = job.dataset.store
    for index, found in enumerate(outcomes):
        for setting, predictions in found.items():
            tested = job.pretraining.dataset if job.pretraining and setting not in EVALUATIONS else job.dataset
            names, rows = [as_text(name) for name in tested.classes], predictions.rows
            for clip, label, best in zip(
                tested.clips[rows], tested.labels[rows].tolist(), predictions.best[:, 0].tolist(), strict=True
            ):
                yield (
                    store.dataset,
                    store.backbone,
                    method.name,
                    setting,
                    index,
                    as_text(clip),
                    names[label],
                    names[best],
                )

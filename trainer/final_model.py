"""The model that a run leaves behind: fitted on all the classes, for use."""

from dataclasses import replace
from typing import Any

from gil.trainer.calibration import calibrate
from gil.trainer.data.dataset import Examples
from gil.trainer.data.holdout import rehearse_generalised
from gil.trainer.data.target import Target
from gil.trainer.data.text_classes import describe_pretraining
from gil.trainer.jobs.finished import FinishedSplits
from gil.trainer.jobs.job import Assignment, Job
from gil.trainer.learning.learner import Learner, seeded
from gil.trainer.learning.method import Method, Trainer
from gil.trainer.methods.own.adapter import UnsavableError
from gil.trainer.model_file import Model, NoModel
from gil.trainer.protocols.supervised import Supervised


def fit_model(job: Job, trainer: Trainer, finished: FinishedSplits) -> Model | NoModel:
    target, method = job.target, trainer.method
    supervised = next((each for each in job.protocols if isinstance(each, Supervised)), None)
    if supervised and method.keeps_exemplars:
        clips, facts = supervised.clips, finished.read(Assignment(method, supervised, 0)).facts
        classifier = clips.create_syllabus(clips.taught, method.recipe.semantics).fit()
        about = _describe(target, method) | {"pretraining": None, "calibration": describe_calibration(facts)}
        return Model(clips.names, classifier, None, None, about)
    try:
        about = _describe(target, method) | {"calibration": _calibrate_probabilities(trainer, trainer.everything)}
        return export_model(trainer.fit(trainer.everything, seed=0), target.dataset.classes, about)
    except UnsavableError as error:
        return NoModel(str(error))


def describe_calibration(facts: dict[str, Any]) -> dict[str, Any]:
    """Of a model of exemplars, from its assessment. Its scores need no temperature."""
    if "calibration_error" not in facts:
        return {}
    return {"closed": {"temperature": 1.0, "error": facts["calibration_error"], "clips": facts["clips"]}}


def _describe(target: Target, method: Method) -> dict[str, Any]:
    store = target.dataset.store
    return {
        "method": method.name,
        **method.describe_on(target),
        "dataset": store.dataset,
        "backbone": store.backbone,
        "encoder": store.provenance.encoder,
        "semantic_source": store.read_text(method.recipe.semantics).about,
        "pretraining": describe_pretraining(target.pretraining, method.choose_text_classes(target)),
    }


def export_model(learner: Learner, classes: list[str], about: dict[str, Any]) -> Model:
    classifier = replace(learner.generalised(learner.tasks[0][:0]), even_sides=False)
    memory, places = learner.export_memory() or (None, None)
    return Model(classes, classifier, memory, places, about)


def _calibrate_probabilities(trainer: Trainer, everything: Examples) -> dict[str, Any]:
    """By a rehearsal that holds out a third of the classes, and some clips of the others.

    `closed` is for the model's own classes, and `open` for when others are added by their names.
    """
    with seeded(0, trainer.setup.device):
        rehearsal = next(rehearse_generalised(everything), None)
    if not rehearsal:
        return {}
    train, test = rehearsal
    model = export_model(trainer.fit(train, seed=0), [], trainer.method.describe())
    known = len(train.semantics)
    features, labels = test.features[test.labels < known], test.labels[test.labels < known]
    found = {"closed": calibrate(model.classifier.scores(features), labels)}
    if model.has_cycle:
        with seeded(0, trainer.setup.device):
            found["open"] = calibrate(model.extend(test.semantics[known:]).scores(test.features), test.labels)
    return found

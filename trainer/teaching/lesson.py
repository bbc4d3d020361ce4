"""One round of teaching, for either kind of model: edit the classes, learn from stores, and score the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gil.cache_format.callbacks import Note
from gil.cache_format.errors import InputError
from gil.cache_format.schema import Rows
from gil.trainer.model_file import Model
from gil.trainer.supervised.answers import Answers
from gil.trainer.supervised.assessment import Assessment
from gil.trainer.supervised.classifier import ExemplarClassifier
from gil.trainer.supervised.labelled import LabelledClips
from gil.trainer.teaching import cycle_models, exemplar_models
from gil.trainer.teaching.edits import Edits, list_classes


@dataclass(frozen=True)
class Outcome:
    model: Model
    assessment: Assessment | None  # None if no clip can be held out
    folds: int


def teach(model: Model, edits: Edits, stores: Sequence[LabelledClips], note: Note) -> Outcome:
    """The last store's test subset gives the score if it has one, and else cross-validation does."""
    names = edits.apply(model.classes)
    if len({*filter(None, (*names, *(name for clips in stores for name in edits.apply(clips.names))))}) < 2:
        raise InputError("That would leave the model with fewer than two classes. Keep two, or teach another.")
    if isinstance(model.classifier, ExemplarClassifier):
        outcome = _teach_exemplars(model, model.classifier, edits, stores, note)
    else:
        outcome = _teach_cycle(cycle_models.reclassify(model, names), edits, stores)
    if stores and stores[-1].has_test_subset:
        return Outcome(outcome.model, _assess(stores[-1], edits, [(outcome.model, stores[-1].tested)]), 1)
    return outcome


def _teach_exemplars(
    model: Model, classifier: ExemplarClassifier, edits: Edits, stores: Sequence[LabelledClips], note: Note
) -> Outcome:
    names = edits.apply(model.classes)
    syllabus = exemplar_models.reclassify(classifier.syllabus, names, list_classes([], names))
    for clips in stores:
        new = clips.create_syllabus(clips.taught, model.about["recipe"]["semantics"])
        if syllabus.exemplars.traits.has_frames and not new.exemplars.traits.has_frames:
            note(f"{clips.dataset.store.path} has no frame vectors, so the model no longer reads order and motion.")
        syllabus = exemplar_models.extend(syllabus, new, edits.apply(clips.names, syllabus.classes))
    if len(syllabus.classes) < 2:
        raise InputError(f"Every clip would be labelled {syllabus.classes[0]}. Keep some of another class.")
    assessment, folds = exemplar_models.cross_validate(syllabus) or (None, 0)
    return Outcome(replace(model, classes=syllabus.classes, classifier=syllabus.fit()), assessment, folds)


def _teach_cycle(model: Model, edits: Edits, stores: Sequence[LabelledClips]) -> Outcome:
    """It keeps no clips, so only those of the last store can be tested."""

    def extend(start: Model, clips: LabelledClips, rows: Rows) -> Model:
        return cycle_models.extend(start, clips.dataset, rows, edits.apply(clips.dataset.classes, start.classes))

    if not stores:
        return Outcome(model, None, 0)
    *earlier, last = stores
    for clips in earlier:
        model = extend(model, clips, clips.taught)
    trials = [] if last.has_test_subset else [(extend(model, last, train), test) for train, test in last.folds]
    return Outcome(extend(model, last, last.taught), _assess(last, edits, trials), len(trials))


def _assess(clips: LabelledClips, edits: Edits, trials: list[tuple[Model, Rows]]) -> Assessment | None:
    """Each trial is a model, all with the same classes, and the rows to test it on."""
    if not trials:
        return None
    classes, dataset = trials[0][0].classes, clips.dataset
    columns = np.array([[name == each for each in classes] for name in edits.apply(dataset.classes, classes)])
    targets = dataset.targets @ columns
    trials = [(model, tested) for model, rows in trials if len(tested := rows[targets[rows].any(1)])]
    if not trials:
        return None
    answers = [
        model.classifier.answer(clips.traits[rows])
        if isinstance(model.classifier, ExemplarClassifier)
        else Answers.without_doubt(model.classifier.scores(dataset.features[rows]))
        for model, rows in trials
    ]
    rows = np.concatenate([rows for _, rows in trials])
    return Assessment(classes, targets[rows], Answers.join(answers), clips.groups[rows])

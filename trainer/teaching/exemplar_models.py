"""Teaching a model that keeps exemplars. It ends as if it had been trained on everything at once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gil.cache_format.errors import InputError
from gil.trainer.supervised.answers import Answers
from gil.trainer.supervised.assessment import Assessment
from gil.trainer.supervised.classifier import MOST_CLASSES, Syllabus
from gil.trainer.supervised.folds import create_folds, join_alike
from gil.trainer.teaching.edits import list_classes


def reclassify(syllabus: Syllabus, names: Sequence[str | None], classes: list[str]) -> Syllabus:
    """Its classes become `names`, among `classes`. Two that get one name become one, with the text of the first."""
    columns = torch.tensor([[name == each for each in classes] for name in names], dtype=torch.bool)
    return Syllabus(classes, syllabus.exemplars.reclassify(columns), _pick(columns) @ syllabus.texts, syllabus.actions)


def extend(old: Syllabus, new: Syllabus, names: Sequence[str | None]) -> Syllabus:
    """`names` are what the classes of `new` are to be called."""
    classes = list_classes(old.classes, names)
    if len(classes) > MOST_CLASSES:
        raise InputError(f"The model would have {len(classes):,} classes, and the limit is {MOST_CLASSES:,}.")
    old, new = reclassify(old, old.classes, classes), reclassify(new, names, classes)
    exemplars = old.exemplars.taught(new.exemplars)
    # The new clips may come from the recordings of the old ones.
    groups = join_alike(exemplars.traits.looks, exemplars.targets.numpy(), exemplars.groups.numpy())
    texts = torch.where(new.texts.any(1, keepdim=True) & old.texts.any(), new.texts, old.texts)
    taught = Syllabus(classes, replace(exemplars, groups=torch.from_numpy(groups)), texts, old.actions)
    # A class is gone if all its clips were given other labels.
    remaining = [name for name, is_shown in zip(classes, exemplars.targets.any(0), strict=True) if is_shown]
    return reclassify(taught, classes, remaining)


def cross_validate(syllabus: Syllabus) -> tuple[Assessment, int] | None:
    """With the number of folds. Means of several clips are not tested, as they are easier than any clip."""
    exemplars = syllabus.exemplars
    targets, groups, is_single = exemplars.targets.numpy(), exemplars.groups.numpy(), exemplars.counts.numpy() == 1
    folds = [fold for fold in create_folds(targets, groups) if is_single[fold].any()]
    answers = []
    for fold in folds:
        rest = replace(syllabus, exemplars=exemplars.take(np.delete(np.arange(len(exemplars)), fold)))
        answers.append(rest.fit(for_bare_vectors_too=False).answer(exemplars.traits[fold[is_single[fold]]]))
    if not folds:
        return None
    rows = np.concatenate([fold[is_single[fold]] for fold in folds])
    return Assessment(syllabus.classes, targets[rows], Answers.join(answers), groups[rows]), len(folds)


def _pick(columns: Tensor) -> Tensor:
    """[new classes, old classes]: 1 for the first old class that becomes each new one."""
    return (columns & (columns.cumsum(0) == 1)).float().T

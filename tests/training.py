"""The trainer's parts, set up as a run sets them up."""

import re

import torch
from support import ROOT, SMALL

from gil.trainer.data.dataset import Dataset
from gil.trainer.data.target import Target
from gil.trainer.learning.method import Trainer
from gil.trainer.methods.registry import METHODS
from gil.trainer.options import TrainSettings

QUICK = [*SMALL, "--set", "class_steps=4"]
TRAINED = [name for name, method in METHODS.items() if method.leaves_model]
OWN_METHOD_PAGE = (ROOT / "docs/own-method.md").read_text(encoding="utf-8")
OWN_METHOD = re.search(r"```python\n(.*?)```", OWN_METHOD_PAGE, re.DOTALL)[1]


def load(store):
    return Dataset(store, torch.device("cpu"))


def create_trainer(name, dataset, quick=True, **changes):
    if quick:
        changes = dict(pair.split("=") for pair in QUICK[1::2]) | changes
    return Trainer(METHODS[name].changed(changes, "a test"), Target(dataset, None, TrainSettings()), {})


def record_fits(monkeypatch, module):
    """The list to which `module`'s calls of `run_trials` will add their method and split."""
    fits, run_trials = [], module.run_trials

    def recording(trainer, assignments):
        fits.append((trainer.method.name, assignments[0].index))
        return run_trials(trainer, assignments)

    monkeypatch.setattr(module, "run_trials", recording)
    return fits

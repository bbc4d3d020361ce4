"""Saved models: one that disagrees with itself, and classes that are added to one by name."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import FIXTURES, make_store, make_vectors, refusal, run

from gil.cache_format.errors import InputError
from gil.cache_format.schema import TextVectors
from gil.cache_format.writer import open_writer
from gil.extract.backbones.lazy_model import LazyModel
from gil.predict.chooser import Chooser
from gil.trainer import final_model
from gil.trainer.calibration import calibrate, calibration_error
from gil.trainer.model_file import find_model, load_model, save_model
from gil.trainer.supervised.traits import Traits

OLD_MODEL = FIXTURES / "format-1/model"
EDITS = {
    "deleted": lambda record: record["classes"].pop(1),
    "added": lambda record: record["classes"].append("zebra"),
    "duplicated": lambda record: record["classes"].__setitem__(1, record["classes"][0]),
    "reordered": lambda record: record["classes"].reverse(),
    "numbered": lambda record: record.update(classes=list(range(len(record["classes"])))),
    "no classes": lambda record: record.pop("classes"),
    "no backbone": lambda record: record["about"].pop("backbone"),
    "another head": lambda record: record["about"]["recipe"].update(head="mlp"),
    "an unknown setting": lambda record: record["about"]["recipe"].update(speed=1),
    "temperature": lambda record: record["about"].update(calibration={"closed": {"temperature": -1}}),
}
# These leave a record that could be a model's. Only what is saved with the tensors shows them.
SUBTLE_EDITS = {
    "shifted": lambda record: record.update(classes=[*record["classes"][1:], "zebra"]),
    "another backbone": lambda record: record["about"].update(backbone="clip-b32"),
    "another source": lambda record: record["about"]["recipe"].update(semantics="names"),
}


def edit(folder, change):
    record = json.loads(Path(folder, "model.json").read_text())
    change(record)
    Path(folder, "model.json").write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("is_old", "name"), [*((True, name) for name in EDITS), *((False, name) for name in EDITS | SUBTLE_EDITS)]
)
def test_a_model_that_disagrees_with_itself_is_refused(is_old, name):
    shutil.copytree(OLD_MODEL, "model")
    if not is_old:
        save_model(load_model(OLD_MODEL), Path("model"))
    edit("model", lambda record: record["about"].update(comment="a harmless note"))
    assert len(load_model(Path("model")).classes) == 5
    edit("model", (EDITS | SUBTLE_EDITS)[name])
    with pytest.raises(InputError, match=r"disagrees with its model|not a whole model"):
        load_model(Path("model"))


def test_both_commands_refuse_it(videos):
    shutil.copytree(OLD_MODEL, "model")
    edit("model", EDITS["deleted"])
    for command in (["predict", videos, "--model"], ["train", "--continue-from"]):
        assert "lists 4 classes, and the weights have 5" in refusal(*command, "model")


def test_the_temperature_for_added_classes_is_fitted_on_the_scores_that_it_divides(monkeypatch):
    make_store(**make_vectors(classes=12))
    rehearsals, models, fitted = [], [], []

    def keep(name, kept, choose):
        real = getattr(final_model, name)
        monkeypatch.setattr(final_model, name, lambda *given: kept.append(choose(given, real)) or real(*given))

    keep("rehearse_generalised", rehearsals, lambda given, _: given[0])
    keep("export_model", models, lambda given, real: real(*given))
    keep("calibrate", fitted, lambda given, _: given[0])
    run("train", "--setting", "gzsl", "--seeds", 1, "--out", "out")
    with final_model.seeded(0, torch.device("cpu")):
        train, test = next(final_model.rehearse_generalised(rehearsals[0]))
    known, about = len(train.semantics), load_model(find_model(Path("out"))).about
    model = type(models[0])(**vars(models[0]) | {"classes": list("abcdefgh"), "about": about})
    save_model(model, Path("rehearsed"))
    monkeypatch.setattr(Chooser, "_encode", lambda *_: test.semantics[known:])
    chooser = Chooser([LazyModel("xclip-b32")], list("wxyz"), load_model(Path("rehearsed")))
    expected = (fitted[1] / about["calibration"]["open"]["temperature"]).softmax(1)
    np.testing.assert_allclose(chooser.probabilities(Traits(test.features), or_none=False), expected, atol=1e-4)


def test_a_models_own_classes_leave_the_background_whatever_its_source(weights):
    """Otherwise a clip of such a class would be "none of these"."""
    backbone = LazyModel("xclip-b32", weights)
    names = ["a black screen", "a title card", "abseiling", "archery"]
    vectors = make_vectors(4, width=backbone.text_tower.encode_texts(["a"]).shape[1])
    store = make_store(**vectors | {"label": np.repeat(names, 15)})
    with open_writer(store.path) as writer:
        writer.write_text("stories", TextVectors(vectors["texts"], {"about": "long texts", "aligned": True}))
    run("train", "--semantics", "stories", "--setting", "gzsl", "--seeds", 1, "--out", "out")
    by_model, by_names = Chooser([backbone], [], load_model(find_model(Path("out")))), Chooser([backbone], names, None)
    assert len(by_model._with_background.anchors) == len(by_names._with_background.anchors) <= 102


@pytest.mark.parametrize("temperature", [0.5, 3])
def test_calibration_finds_the_temperature_that_the_labels_were_drawn_at(temperature):
    torch.manual_seed(0)
    logits = 2 * torch.randn(6000, 5)
    found = calibrate(temperature * logits, logits.softmax(1).multinomial(1)[:, 0])
    assert found["temperature"] == pytest.approx(temperature, rel=0.06)
    assert found["error"] < 3 < 10 < found["error_before"]


def test_the_calibration_error_is_taken_bin_by_bin():
    """Too sure of half the clips, and as much too unsure of the others."""
    probabilities = torch.tensor([[0.95, 0.05]] * 4 + [[0.55, 0.45]] * 4)
    assert calibration_error(probabilities, torch.tensor([0, 0, 0, 1] * 2)) == pytest.approx(20)

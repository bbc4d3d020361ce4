"""`--method my_module:create`, starting from the example of docs/own-method.md."""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from support import make_store, make_vectors, means, refusal, run, train, write_split
from training import OWN_METHOD, OWN_METHOD_PAGE, record_fits

from gil import api
from gil.trainer import run as running
from gil.trainer.methods.registry import METHODS, get_method
from gil.trainer.model_file import find_model, load_model
from gil.trainer.protocols.registry import PROTOCOLS

NAME = "my_module:create"
ONCE = "--method", NAME, "--seeds", 1
LAST_LINE = "return Classifier(normalize(torch.cat([texts[known], unseen]) + self.share * looks))"


@pytest.fixture(scope="module")
def _made(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("own")):
        make_store(**make_vectors())
        return Path("cache").absolute()


@pytest.fixture(autouse=True)
def _example(_isolated, _made, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write()
    shutil.copytree(_made, "cache")
    yield
    for name in ("my_module", "helper", "deeper"):
        sys.modules.pop(name, None)


def write(old="", new="", after=""):
    assert old in OWN_METHOD
    Path("my_module.py").write_text(OWN_METHOD.replace(old, new, 1) + after)


def test_the_example_is_short_and_learns_from_real_vectors():
    assert len(OWN_METHOD.splitlines()) <= 30
    assert re.findall(r"from (gil\S*)", OWN_METHOD) == ["gil.api"]
    _, *arguments = shlex.split(re.search(r"```sh\n(.*?)```", OWN_METHOD_PAGE, re.DOTALL)[1])
    results, _ = train(*arguments, "--setting", "few-shot", "--shots", 4, "--dataset", "hmdb51", "--seeds", 2)
    learned, untouched = (means(results, method, "few-shot")["accuracy"] for method in (NAME, "text-descriptions"))
    assert learned > untouched + 2


def test_it_runs_in_every_setting_under_a_name_that_any_system_takes():
    make_store("base", **make_vectors(seed=1, prefix="other"))
    settings = tuple(PROTOCOLS)
    options = {"methods": (NAME, NAME), "settings": settings, "seeds": 1, "shots": 2, "tasks": 2, "pretrain": "base"}
    done = api.run_training(api.TrainSettings(dataset="toy", keep_overlap=True, **options))
    for setting in settings:
        scores = means(done.results, NAME, setting)
        assert min(scores[name] for name in scores.keys() & {"accuracy", "H", "with-replay", "novel"}) > 60, setting
    assert not [path for path in Path("runs").rglob("*") if re.search(r'[<>:"|?*]', path.name)]
    assert [each.name for each in done.models] == ["own-my_module.create"] and NAME not in METHODS


def test_it_is_pretrained_and_its_bias_is_corrected():
    make_store("base", **make_vectors(classes=5, seed=1, prefix="other"))
    biased = """
class Biased(Ridge):
    def pretrain(self, examples):
        super().pretrain(examples)
        self.base = len(examples.semantics)

    def classify(self, known, unseen):
        assert self.base == 5 and (known >= 5).all()
        self.plain, self.known = super().classify(known, unseen), len(known)
        return self

    def scores(self, features):
        scores = self.plain.scores(features).numpy()
        scores[:, : self.known] += 1000
        return scores
"""
    write("return Ridge", "return Biased", biased)
    results, _ = train(*ONCE, "--dataset", "toy", "--pretrain", "base", "--keep-overlap")
    assert means(results, NAME, "gzsl")["u"] > 50


def test_its_hooks_are_called_and_what_it_changes_in_place_reaches_nothing_else():
    hooks = """
class Unruly(Ridge):
    def learn(self, task):
        assert len(self.texts) == 0  # no earlier split's
        super().learn(task)
        task.features.zero_()
        task.labels.zero_()

    def transduce(self, unseen, features):
        self.share = float("nan")
        return -features @ unseen.T
"""
    asked = "--method", NAME, "--seeds", 2, "--setting", "transductive", "--setting", "gzsl"
    plain, _ = train(*asked)
    write("return Ridge", "return Unruly", hooks)
    unruly, _ = train(*asked)
    assert means(unruly, NAME, "gzsl") == means(plain, NAME, "gzsl")
    assert means(unruly, NAME, "transductive")["accuracy"] < 20


def test_random_numbers_are_seeded():
    noise = "torch.randn(1).item() * np.random.randn(24) * random.gauss()"
    write("self.share * looks", f"torch.tensor({noise}).float() * looks", "import random\nimport numpy as np\n")
    assert train(*ONCE) == train(*ONCE)


def test_an_edit_to_any_file_that_it_may_run_is_never_taken_for_the_old_code(monkeypatch):
    write(LAST_LINE, "import helper\n        " + LAST_LINE.replace("normalize(", "helper.sign() * normalize("))
    Path("helper.py").write_text("from deeper import SIGN\ndef sign():\n    return SIGN\n")
    Path("deeper.py").write_text("SIGN = +1")
    fits, asked = record_fits(monkeypatch, running), (*ONCE, "--setting", "zsl", "--finished", "kept")
    assert means(train(*asked)[0], NAME, "zsl")["accuracy"] > 80
    Path("unrelated.py").write_text("")
    train(*asked)
    assert fits.count((NAME, 0)) == 1

    before = Path("deeper.py").stat()
    Path("deeper.py").write_text("SIGN = -1")  # of the same size and time, so that its bytecode seems to hold
    os.utime("deeper.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "other options, data or code" in refusal("train", *asked, "--out", "out")
    assert means(train(*asked)[0], NAME, "zsl")["accuracy"] < 20


def test_parameters_keep_their_kinds_and_a_file_that_one_names_is_hashed():
    write("share=0.3", "share: float = 1, Table='none', rest=None")
    Path("Table.txt").write_text("one")
    method = get_method(NAME).changed({"share": "0.5", "table": "Table.txt"}, "--set")
    before = method.describe()
    assert before["recipe"] == {"semantics": "descriptions", "penalty": 1.0, "share": 0.5, "table": "Table.txt"}
    Path("Table.txt").write_text("two")
    assert method.describe() != before
    assert "penalty is 'nan'" in refusal("train", *ONCE, "--set", "penalty=nan")


def test_overwriting_leaves_no_file_of_the_earlier_code():
    train(*ONCE)
    count = len(list(Path("out").rglob("own-*")))
    write("share=0.3", "share=0.4")
    train(*ONCE)
    assert len(list(Path("out").rglob("own-*"))) == count


def test_a_scorer_of_its_own_kind_is_scored_and_leaves_no_model():
    plain, _ = train(*ONCE)
    write(LAST_LINE, LAST_LINE.replace("Classifier", "Own"), "class Own(Classifier):\n    pass\n")
    assert "was scored, but left no model" in run("train", *ONCE, "--out", "out", "--overwrite")
    assert json.loads(Path("out/results.json").read_text())["results"] == plain["results"]
    with pytest.raises(api.GilError, match=r"return a plain gil\.api\.Classifier"):
        api.Recogniser(model="out")


def test_a_stored_model_runs_none_of_its_code(options, weights, videos):
    run("extract", *options)
    train(*ONCE, "--dataset", "own", "--setting", "zsl")
    Path("my_module.py").write_text("open('was-run', 'w').close()")
    del sys.modules["my_module"]
    model = load_model(find_model(Path("out")))
    assert model.classifier.scores(torch.ones(1, model.classifier.anchors.shape[1])).shape == (1, 4)
    assert "jump" in run("predict", videos / "jump/0.mp4", "--model", "out", "--weights", weights)
    assert "cannot take more classes" in refusal("train", "--continue-from", "out", "--dataset", "own")
    train("--method", "text-names", "--dataset", "toy", "--seeds", 1)  # over its run
    assert not Path("was-run").exists() and "my_module" not in sys.modules


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.inner:create", "There is no module absent.inner"),
        ("my_module:make", "my_module.py has no function make"),
        ("my_module.py:create", "with no folder and no .py"),
        ("../my_module:create", "cannot name a method"),
        ("gil:paper", "cannot name a method"),
        ("m" * 200 + ":create", "too long"),
        ("my_module:Ridge", "give `penalty` a default"),
        ("my_module:CREATE", "would share their files"),
    ],
)
def test_bad_names(name, message):
    write(after="CREATE = create\n")
    assert message in refusal("train", "--method", name, *ONCE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import torch", "import absent", r"while it was imported: ModuleNotFoundError.*\n.*my_module.py, line 1"),
        ("import torch", "import torch(", r"SyntaxError: .*my_module.py, line 1"),
        ("import torch", "raise SystemExit(0)", "SystemExit"),
        ("return Ridge(penalty, share)", "return None", "returned NoneType. Return an instance"),
        ("return Ridge(penalty, share)", "return Ridge", "returned the class Ridge itself"),
        ("def classify", "def predict", "failed in create: .*abstract.*classify"),
        ("task.semantics", "1 / 0", r"failed in learn: ZeroDivisionError.*\n.*my_module.py, line 13: self.texts"),
        ("= [], []", "= [], (each for each in ())", "failed in copy.deepcopy"),
        (LAST_LINE, "return looks", "`classify` returned Tensor"),
        (LAST_LINE, "return Classifier(looks[1:])", r"shape \[60, 3\] for 60 clips and 4 classes"),
        (LAST_LINE, "return Classifier(looks.T)", r"failed in scores, given features of shape \[60, 24\]"),
        (LAST_LINE, "return Classifier(looks / 0)", "not finite"),
    ],
)
def test_mistakes_in_its_code(old, new, message):
    write(old, new)
    assert re.search(message, refusal("train", *ONCE, *write_split(), "--setting", "zsl"))

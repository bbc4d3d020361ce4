"""A run replaces only what GIL wrote, and only once its successor exists."""

import json
import shutil
from pathlib import Path

import pytest
from support import make_store, make_vectors, refusal, run, snapshot
from typer.testing import CliRunner

from gil.bench.tables import output
from gil.cli import train
from gil.trainer import run as run_module
from gil.trainer import teach
from gil.trainer.model_file import find_model, load_model

MODEL = Path("out/models/xclip-b32/toy/gil")
AGAIN = "--seeds", 1, "--out", "out", "--overwrite"
TABLES = "tables", "--out", "t", "--method", "gil", "--only", "table7"


def add_own_files():
    shutil.copytree(MODEL, MODEL.with_name("best"))
    for name in ("notes.txt", "models/mine.pt", "finished/xclip-b32/toy/mine-1.npz", f"../{MODEL}/card.md"):
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_text("mine")
    files = snapshot("out").items()
    return {path: content for path, content in files if content == b"mine" or "best" in path.parts}


def visible(folder):
    return {path: content for path, content in snapshot(folder).items() if ".gil-next" not in path.parts}


def fail(error):
    def raising(*_arguments, **_options):
        raise error

    return raising


@pytest.fixture(autouse=True)
def _store():
    make_store(**make_vectors())


@pytest.mark.parametrize("is_finished", [True, False])
def test_only_the_earlier_runs_files_go(is_finished):
    run("train", "--seeds", 2, "--out", "out")
    if not is_finished:
        Path("out/results.json").unlink()
    Path("out/finished/xclip-b32/toy/gil-0.npz").touch()  # as 0.2.0 named them
    own, other = add_own_files(), ("--method", "main", "--set", "class_steps=1")
    run("train", *AGAIN, *other)
    run("train", "--seeds", 1, "--out", "fresh", *other)
    assert snapshot("out").items() >= own.items()
    assert {path.parts[1:] for path in snapshot("out").keys() - own} == {path.parts[1:] for path in snapshot("fresh")}
    assert Path("out/results.json").read_bytes() == Path("fresh/results.json").read_bytes()


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError("No space left")])
@pytest.mark.parametrize("step", ["run_trials", "save_model", "write_report"])
def test_a_new_run_that_stops_leaves_the_old_one_whole(step, error, monkeypatch):
    run("train", "--seeds", 2, "--out", "out")
    own, before = add_own_files(), snapshot("out")
    with monkeypatch.context() as patch:
        patch.setattr(run_module, step, fail(error))
        assert CliRunner().invoke(train.app, list(map(str, AGAIN))).exit_code in (1, 130)
    assert visible("out") == before
    if step != "run_trials":
        monkeypatch.setattr(run_module, "run_trials", fail(AssertionError("it should have resumed")))
    run("train", *AGAIN)
    assert len(json.loads(Path("out/results.json").read_text())["data"][0]["splits"]) == 1
    assert snapshot("out") == visible("out")
    assert snapshot("out").items() >= own.items()


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError("The drive is gone")])
def test_a_replacement_that_is_cut_short_is_completed(error, monkeypatch):
    run("train", "--seeds", 2, "--set", "head_steps=1", "--out", "out")
    moves, move = iter(range(100)), shutil.move
    monkeypatch.setattr(shutil, "move", lambda *paths: (fail(error) if next(moves) == 5 else move)(*paths))
    assert CliRunner().invoke(train.app, list(map(str, AGAIN))).exit_code in (1, 130)
    if isinstance(error, OSError):
        run("train", *AGAIN[:-1])
    assert load_model(MODEL).about["recipe"]["head_steps"] == 10
    assert not [*Path("out").glob(".*")]
    assert len([*Path("out").rglob("text-names-*.npz")]) == 3  # one split, in three protocols


def test_a_file_of_the_users_is_not_replaced():
    run("train", "--seeds", 1, "--out", "out")
    shutil.copytree(MODEL, MODEL.with_name("main"))
    Path("other").mkdir()
    Path("other/fingerprint.txt").write_text("of my left thumb")
    before = snapshot(".")
    assert "did not make it" in refusal("train", *AGAIN, "--method", "main")
    assert "did not make it" in refusal("train", "--out", "other", "--overwrite")
    assert snapshot(".") == before


def test_a_continued_model_replaces_and_is_replaced_likewise(monkeypatch):
    make_store("first", **make_vectors(seed=1, prefix="first"))
    run("train", "--dataset", "first", "--seeds", 1, "--out", "first")
    run("train", "--dataset", "toy", *AGAIN)
    own, before = add_own_files(), snapshot("out")
    teaching = "train", "--continue-from", "first", "--dataset", "toy", "--out", "out"
    with monkeypatch.context() as patch:
        patch.setattr(teach, "save_model", fail(OSError("No space left")))
        refusal(*teaching, "--overwrite")
    assert visible("out") == before
    run(*teaching, "--overwrite")
    run(*teaching)
    assert len(load_model(MODEL).classes) == 16
    assert not Path("out/report.html").exists()
    run("train", "--dataset", "first", *AGAIN)
    assert snapshot("out").items() >= own.items()
    shutil.rmtree(MODEL.with_name("best"))
    assert find_model(Path("out")) == Path("out/models/xclip-b32/first/gil")


def test_the_tables_replace_their_own_files_together(monkeypatch):
    Path("t").mkdir()
    Path("t/table7.tex").write_text("mine")
    assert "table7.tex exists" in refusal("bench", *TABLES)
    Path("t/table7.tex").rename("t/table5.tex")
    run("bench", *TABLES, "--seeds", 1)
    before = {path: content for path, content in snapshot("t").items() if "finished" not in path.parts}
    with monkeypatch.context() as patch:
        patch.setattr(output, "render_page", fail(OSError("No space left")))
        refusal("bench", *TABLES, "--seeds", 2)
    assert snapshot("t").items() >= before.items()
    Path("t/.gil-written.txt").unlink()  # as 0.2.0 left its folders
    Path("t/cells").mkdir()
    Path("t/cells", f"{'0' * 64}.json").write_text("{}")
    run("bench", *TABLES, "--seeds", 2)
    assert Path("t/table7.md").read_bytes() != before[Path("t/table7.md")]
    assert "table5.tex exists" in refusal("bench", *TABLES, "--only", 5)

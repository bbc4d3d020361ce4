"""A finished split is reused by either command, and only while nothing that decides it has changed."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import make_store, make_vectors, run, train
from training import record_fits

from gil import api
from gil.bench.tables import cells
from gil.cache_format.schema import TextVectors
from gil.cache_format.writer import open_writer
from gil.trainer import run as run_module
from gil.trainer.jobs.fingerprints import Fingerprints
from gil.trainer.jobs.finished import place_trial
from gil.trainer.jobs.job import Assignment
from gil.trainer.jobs.planning import create_jobs


def test_the_tables_and_a_run_finish_splits_for_each_other(monkeypatch):
    make_store(**make_vectors())
    of_run, of_tables = record_fits(monkeypatch, run_module), record_fits(monkeypatch, cells)
    train("--seeds", 1, "--finished", "shared", out="first")
    run("bench", "tables", "--only", "2,3,figure5", "--method", "gil", "--seeds", 2, "--finished", "shared")
    assert [name for name, index in of_tables if index == 0] == ["gil"]  # the figure's row with no memory
    of_run.clear()
    second = train("--seeds", 2, "--finished", "shared", out="second")
    assert of_run == []
    assert second == train("--seeds", 2, out="alone")


def change_texts(store, **about):
    text = store.read_text("descriptions")
    vectors = text.vectors if about else text.vectors[::-1]
    with open_writer(store.path) as writer:
        writer.write_text("descriptions", TextVectors(vectors, text.about | about))


CHANGES = {
    "nothing": dict,
    "vectors": lambda: make_store(**make_vectors() | {"features": make_vectors(seed=1)["features"]}),
    "subsets": lambda: make_store(**make_vectors(), subset=["train", "train", "test"] * 40),
    "groups": lambda: make_store(**make_vectors() | {"group": [f"g{row // 5}" for row in range(120)]}),
    "texts": lambda: change_texts(make_store(**make_vectors())),
    "alignment": lambda: change_texts(make_store(**make_vectors()), aligned=False),
    "pre-training": lambda: make_store("kinetics400", **make_vectors(seed=3)),
    "overlap": lambda: {"keep_overlap": False},
    "recipe": lambda: {"changes": {"head_steps": 2}},
    "split": lambda: {"first_seed": 5},
    "shots": lambda: {"shots": 3},
    "tasks": lambda: {"tasks": 3},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_trial_is_run_again_only_after_a_change_that_concerns_it(change):
    def name_trials(**changes):
        options = {"settings": ("few-shot", "continual-fixed"), "shots": 2, "tasks": 2, "keep_overlap": True} | changes
        (job,) = create_jobs(api.TrainSettings(seeds=1, **options))
        return [place_trial(Assignment(job.methods[-1], each, 0), Fingerprints("cpu")) for each in job.protocols]

    make_store(**make_vectors())
    make_store("kinetics400", **make_vectors(seed=2))  # whose classes have the target's names
    before, changed = name_trials(), CHANGES[change]()
    after = name_trials(**changed) if isinstance(changed, dict) else name_trials()
    expected = {"nothing": [False, False], "shots": [True, False], "tasks": [False, True]}.get(change, [True, True])
    assert [old != new for old, new in zip(before, after, strict=True)] == expected


def test_the_fingerprint_covers_all_the_code_that_a_run_loads():
    code = """
import sys, pathlib, gil.trainer.run, gil.trainer.teach
from gil.trainer.jobs import fingerprints
loaded = {pathlib.Path(each.__file__) for name, each in sys.modules.items() if name.startswith("gil.")}
assert len(loaded) > 50 and loaded <= set(fingerprints.list_code())
before, checksum = fingerprints.fingerprint(), fingerprints.file_checksum
for file in loaded:
    fingerprints.file_checksum = lambda each: "changed" if each == file else checksum(each)
    fingerprints._fingerprint_code.cache_clear()
    assert fingerprints.fingerprint() != before, file
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_split_that_holds_out_another_fold_is_run_again():
    """Seed 2 gives the second split of one run, and the first of the other."""
    make_store(**make_vectors())
    make_store("kinetics400", **make_vectors(seed=1, prefix="other"))
    train("--setting", "forgetting", "--seeds", 2, "--finished", "shared")
    later = "--setting", "forgetting", "--seeds", 1, "--first-seed", 2
    assert train(*later, "--finished", "shared") == train(*later)


def test_progress_counts_only_the_fits_that_are_left():
    make_store(**make_vectors())
    steps = []
    for seeds in (1, 3, 3):
        options = api.TrainSettings(settings=("zsl", "gzsl"), seeds=seeds, finished=Path("shared"))
        api.run_training(options, progress=lambda *step: steps.append(step))
    assert steps == [(done, total) for total in (2, 3) for done in range(total + 1)]  # each with its model

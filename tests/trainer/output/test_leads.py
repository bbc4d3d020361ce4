"""Each method's difference from the baselines, worked out again by other means."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import make_store, make_vectors, run, train
from training import load

from gil.trainer.data.splits import Split
from gil.trainer.data.target import _fix_tests
from gil.trainer.output.difference import Difference


def find_entry(results, method, setting):
    (entry,) = (each for each in results["results"] if (each["method"], each["setting"]) == (method, setting))
    return entry


def make_noisy_store(**sizes):
    vectors = make_vectors(**sizes)
    vectors["features"] += 1.5 * np.random.default_rng(1).normal(size=vectors["features"].shape)
    return make_store(**vectors)


def test_halves_get_the_corrected_interval_in_every_output():
    make_noisy_store()
    results, _ = train("--seeds", 3)
    ours, theirs = (find_entry(results, method, "gzsl") for method in ("gil", "text-descriptions"))
    gaps = np.subtract(ours["metrics"]["H"]["splits"], theirs["metrics"]["H"]["splits"])
    margin = stats.t.ppf(0.975, 2) * gaps.std(ddof=1) * (1 / 3 + 1) ** 0.5
    assert margin > 0
    assert ours["differences"]["text-descriptions"]["H"] == pytest.approx({"mean": gaps.mean(), "margin": margin})
    assert [list(each["differences"]) for each in (ours, theirs)] == [
        ["text-names", "text-descriptions"],
        ["text-names"],
    ]
    printed, lead = run("train", "--seeds", 3, "--out", "out"), str(Difference(gaps.mean(), margin))
    assert lead in printed and lead in Path("out/report.html").read_text()
    assert max(len(line) for line in printed.splitlines() if line.startswith("  ")) <= 100


def test_one_test_set_gets_an_interval_over_its_groups():
    dataset = load(make_noisy_store(clips=75))
    results, rows = train("--splits", "all", "--setting", "few-shot", "--shots", 8, "--method", "linear-probe")
    ours, theirs = (
        np.array([row["label"] == row["predicted"] for row in rows if row["method"] == method], dtype=float)
        for method in ("linear-probe", "text-names")
    )
    groups = dataset.groups[np.isin(dataset.clips, [row["clip"] for row in rows])]
    gaps = [100 * (ours - theirs)[groups == group].mean() for group in np.unique(groups)]
    assert len(gaps) == 40  # so that each block of the jackknife is one group, which makes it a t-test
    low, high = stats.ttest_1samp(gaps, 0).confidence_interval()
    entry = find_entry(results, "linear-probe", "few-shot")
    assert entry["interval_over"] == "test clips"
    assert entry["differences"]["text-names"]["top1"] == pytest.approx(
        {"mean": np.mean(gaps), "margin": (high - low) / 2}
    )


def test_redrawn_shots_add_their_spread():
    alone = Difference.on_same_clips([1, 2, 6], [0, 0, 0], [3.0] * 40)
    assert alone.margin == pytest.approx(Difference.between([1, 2, 6], [0, 0, 0], overlap=0).margin)
    replicates = np.linspace(2.9, 3.1, 40).tolist()
    steady, varied = (Difference.on_same_clips(ours, [0, 0, 0], replicates) for ours in ([3, 3, 3], [1, 2, 6]))
    assert 0 < steady.margin < varied.margin


@pytest.mark.parametrize(("step", "overlap"), [(40, 0), (20, 1), (10, 3), (0, None)])
def test_the_more_clips_two_lists_share_the_wider_the_interval(step, overlap):
    splits = [Split(0, np.arange(0), np.arange(8), tested=np.arange(40) + start) for start in (0, step)]
    assert _fix_tests("lists", load(make_store(**make_vectors())), splits, [], None).overlap == overlap


def test_too_few_groups_get_no_interval():
    make_store(**make_vectors(classes=3, clips=6))
    results, _ = train("--splits", "all", "--method", "text-names")
    assert find_entry(results, "text-descriptions", "zsl")["differences"]["text-names"]["top1"]["margin"] is None


def test_scipy_is_not_imported_until_an_interval_is_wanted():
    code = "import sys, gil.trainer.output.difference; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

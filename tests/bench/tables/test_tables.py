import csv
import re
import statistics
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import ROOT, SMALL, make_store, make_vectors, means, refusal, run, train, write_split
from training import record_fits

from gil.bench.tables import cells
from gil.bench.tables.experiments import EXPERIMENTS
from gil.bench.tables.layout import TablesOptions, create_layouts
from gil.bench.tables.searches import SEARCHES
from gil.bench.tables.verdicts import give_verdict
from gil.cache_format.names import official_classes
from gil.cache_format.schema import TextVectors
from gil.cache_format.writer import open_writer
from gil.trainer.methods.registry import METHODS
from gil.trainer.output.difference import Difference

QUICK = ["tables", "--out", "t", "--seeds", 2, *SMALL, "--set", "class_steps=1"]
OWN_METHOD = """
import torch
from gil.api import Classifier, OwnLearner

class Nearest(OwnLearner):
    def __init__(self, sign):
        self.sign, self.texts = sign, []

    def learn(self, task):
        self.texts.append(task.semantics)

    def classify(self, known, unseen):
        return Classifier(self.sign * torch.cat([torch.cat(self.texts)[known], unseen]))

def create(sign=1, file=""):
    return Nearest(sign)
"""


def read(name):
    with Path("t", f"{name}.csv").open(newline="") as file:
        return {(row["method"], row["row"], row["metric"]): row for row in csv.DictReader(file)}


@pytest.fixture
def ucf():
    make_store(
        "ucf101",
        **make_vectors() | {"label": [name for name in sorted(official_classes("ucf101"))[:8] for _ in range(15)]},
    )


def test_everything_that_a_cache_allows(ucf):
    make_store("kinetics400", **make_vectors(seed=1, width=24, prefix="other"))
    output = run("bench", *QUICK)
    assert "gil-extract --dataset kinetics600" in output
    assert "gil-cache add-semantics stories" in output
    for name in EXPERIMENTS.keys() - {"table4"}:
        suffixes = ("png", "pdf") if name.startswith("figure") else ("md", "csv", "tex")
        assert all(Path("t", f"{name}.{suffix}").stat().st_size for suffix in suffixes)
    assert not [*Path("t").glob("table4.*"), *Path("t").glob("search*")]
    assert {row for _, row, _ in read("table8")} == {"text-names", "descriptions"}

    best = read("table5")["gil-paper", "prototype and noise", "zsl accuracy"]
    results, _ = train("--method", "gil-paper", *SMALL, "--seeds", 2, "--setting", "zsl")
    assert float(best["mean"]) == pytest.approx(means(results, "gil-paper", "zsl")["accuracy"])
    assert (best["published"], best["comparable"][:22]) == ("79.4 ± 1.4", "no: it used X-Florence")
    assert read("table1")["gil", "with GIL", "pre-training set"]["published"] == "71.1"

    page = Path("t/report.html").read_text()
    assert re.findall("<h2.*?>(.*)</h2>", page)[0] == "The papers' claims"
    assert re.search(r'best memory .*\s*<td data-heading="ucf101 on xclip-b32"><b.*>(holds|fails|within noise)<', page)
    for name in ("table1", "table2", "table3", "table9"):
        assert {method for method, row, _ in read(name) if row == "no-increments"} == {"gil-paper"}
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert r"100\% & " in Path("t/table10.tex").read_text()


@pytest.mark.parametrize(("spoiled", "verdict"), [("names", "holds"), ("descriptions", "fails")])
def test_a_verdict_follows_from_the_scores_of_its_rows(spoiled, verdict):
    """The untouched backbone reads the names, and GIL the descriptions. One of them says nothing."""
    store = make_store(**make_vectors(classes=20))
    with open_writer(store.path) as writer:
        writer.write_text(spoiled, TextVectors(np.ones((20, 24)), {"about": "all alike", "aligned": True}))
    parts = "--set", "encoder=residual", "--set", "generator=gaussian", "--set", "head=residual"  # which are quick
    run("bench", "tables", "--out", "t", "--seeds", 6, *parts, "--method", "gil-paper", "--only", "table6")
    results, _ = train("--method", "gil-paper", *parts, "--seeds", 6, "--setting", "zsl")
    scores = {entry["method"]: entry["metrics"]["accuracy"]["splits"] for entry in results["results"]}
    gaps = np.subtract(scores["gil-paper"], scores["text-names"])
    margin = stats.t.ppf(0.975, 5) * gaps.std(ddof=1) * (1 / 6 + 1) ** 0.5
    row, expected = read("table6")["gil-paper", "GIL", "zsl accuracy"], gaps.mean() + np.array([0, -margin, margin])
    assert [float(row[name]) for name in ("difference", "ci_low", "ci_high")] == pytest.approx(expected)
    evidence = "{:+.1f} [{:+.1f}, {:+.1f}] over text-names".format(*expected)
    assert f"| {verdict} | {evidence} |" in Path("t/claims.md").read_text()


def test_every_trained_method_has_a_search_of_the_size_that_it_states():
    searched = {search.studies[0]: search.rows for search in SEARCHES.values()}
    trained = {name for name, method in METHODS.items() if method.leaves_model}
    assert trained - searched.keys() == {"no-increments", "sequential", "joint"}
    for name, rows in searched.items():
        recipes = [METHODS[name].changed(row.changes, "a test").recipe for row in rows]
        assert len(set(recipes)) == 6 and METHODS[name].search.startswith("6 candidates")
        assert recipes[0] == METHODS[name].recipe


def test_a_search_stays_off_the_reported_splits():
    make_store(**make_vectors())
    run("bench", "tables", "--out", "t", "--seeds", 2, "--only", "search-gil", *write_split())
    results, _ = train("--first-seed", 100, "--seeds", 2, "--set", "head_steps=3")
    row = read("search-gil")["gil", "head_steps=3 test_steps=20", "gzsl H"]
    assert (float(row["mean"]), row["splits"]) == (pytest.approx(means(results, "gil", "gzsl")["H"]), "2")


def test_another_pretraining_set_serves_table1_and_is_not_the_papers(ucf):
    make_store("other", **make_vectors(seed=1, prefix="other"))
    run("bench", *QUICK, "--method", "gil", "--only", "table1", "--pretrain", "other")
    row = read("table1")["gil", "with GIL", "pre-training set"]
    assert row["pre-training"] == "8 classes of other"
    assert "it was pre-trained on Kinetics (ours: 8 classes of other)" in row["comparable"]


def test_a_shared_cell_runs_once_and_a_rerun_resumes(ucf, monkeypatch):
    fits = record_fits(monkeypatch, cells)
    chosen = [*QUICK, "--method", "gil", "--only", "5,table13"]
    run("bench", *chosen)
    assert len(fits) == 2 * (4 + 3 - 1)
    before = Path("t/report.html").read_text()
    next(Path("t/finished").rglob("*.npz")).write_text("torn")
    run("bench", *chosen)
    assert (len(fits), Path("t/report.html").read_text()) == (13, before)
    make_store("ucf101", **make_vectors(seed=2))
    run("bench", *chosen)
    assert len(fits) == 25
    assert "not tested" in Path("t/claims.md").read_text()


def test_cells_on_a_cluster_equal_those_at_home(ucf, cluster, monkeypatch):
    """A researcher's module is in the working directory, which is not the workers'."""
    Path("lab").mkdir()
    monkeypatch.chdir("lab")
    Path("Lab_Method.py").write_text(OWN_METHOD)
    chosen = [*QUICK, "--cache", "../cache", "--method", "gil", "--method", "Lab_Method:create", "--only", "2,table7"]
    run("bench", *chosen, "--scheduler", cluster[0])
    Path("t").rename("away")
    run("bench", *chosen)
    assert ("gil", "Lab_Method:create", "zsl accuracy") in read("table2")
    for name in ("table2.md", "table7.md"):
        assert Path("t", name).read_text() == Path("away", name).read_text()
    Path("weights").write_text("which a worker does not find")
    message = refusal("bench", *chosen, "--set", "file=weights", "--scheduler", cluster[0])
    assert "A worker has other code or files for Lab_Method:create" in message


def test_a_researchers_method_is_a_row_wherever_methods_are_compared(ucf):
    Path("my_rule.py").write_text(OWN_METHOD)
    options = TablesOptions(methods=("my_rule:create",), seeds=1)
    made = {each.experiment.name: each for each in create_layouts(options, cells.Runner("cpu")) if each.panels}
    assert list(made) == ["table2", "table3", "table6", "table9", "main-gzsl", "main-fixed", "main-dynamic"]
    assert all(panel.cells["my_rule:create"] for layout in made.values() for panel in layout.panels)

    own = "--method", "my_rule:create", "--set", "sign=-1"
    run("bench", *QUICK, "--method", "gil", *own, "--only", "table3")
    results, _ = train(*own, "--seeds", 2, "--setting", "gzsl")
    ours = float(read("table3")["gil", "my_rule:create", "gzsl H"]["mean"])
    assert ours == pytest.approx(means(results, "my_rule:create", "gzsl")["H"])
    assert ours < float(read("table3")["gil", "text-descriptions", "gzsl H"]["mean"]) - 20


def test_names_stay_text():
    make_store("a_b", **make_vectors(prefix=r"<script>$\frac{"))
    run("bench", *QUICK, "--method", "gil", "--only", "figure4", "--only", "table2")
    assert r"a\_b" in Path("t/table2.tex").read_text()
    run("train", "--seeds", 1, "--out", "out")
    page = Path("out/report.html").read_text()
    assert "<script>" not in page
    assert all(part in page for part in ("&lt;script&gt;", "over the increments", "accuracy by class"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "table99"], "main-meta"),
        (["--method", "od"], "gil-paper"),
        (["--method", "absent:create"], "no module absent"),
        (["--pretrain", "absent"], "absent"),
        (["--set", "hidden=0"], "greater than 0"),
    ],
)
def test_bad_requests(ucf, arguments, message):
    assert message in refusal("bench", "tables", "--out", "t", *arguments)
    assert not Path("t").exists()


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=12).filter(lambda gaps: len(set(gaps)) > 1))
def test_intervals_are_wider_than_for_independent_splits(gaps):
    zeros = [0] * len(gaps)
    interval = stats.ttest_rel(gaps, zeros).confidence_interval()
    independent, corrected = Difference.between(gaps, zeros, overlap=0), Difference.between(gaps, zeros)
    assert independent.margin == pytest.approx((interval.high - interval.low) / 2)
    assert corrected.margin > statistics.stdev(gaps) * 1.96


def test_verdicts():
    above, unsure, below = Difference(3, 1), Difference(3, 4), Difference(-3, 1)
    cases = [above, above], [above, unsure], [above, below], [Difference(9, None)]
    assert [give_verdict(each) for each in cases] == ["holds", "within noise", "fails", "within noise"]


def test_each_published_figure_belongs_to_a_row_of_an_experiment():
    with (ROOT / "bench/tables/published_figures.csv").open(encoding="utf-8", newline="") as file:
        for figure in csv.DictReader(file):
            experiment = EXPERIMENTS[figure["experiment"]]
            assert figure["row"] in [row.label for row in experiment.rows]
            assert tuple(figure["metric"].split()) in experiment.measures

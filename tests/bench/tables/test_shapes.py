"""The tables as a reader meets them: in Markdown, and in the PDF that their LaTeX makes."""

import csv
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, make_store, make_vectors, run

from gil.bench.tables.cells import Runner
from gil.bench.tables.comparing import Score
from gil.bench.tables.experiments import EXPERIMENTS
from gil.bench.tables.formats import latex
from gil.bench.tables.layout import Layout, Panel, TablesOptions, create_layouts
from gil.bench.tables.sheets import create_sheet
from gil.trainer.learning.method import TrainedMethod
from gil.trainer.output.difference import Difference

QUICK = ["tables", "--out", "t", "--seeds", 2, *SMALL, "--set", "class_steps=1", "--method", "gil"]
CONTINUAL = EXPERIMENTS["main-fixed"]


@pytest.fixture
def typeset():
    """From LaTeX files to the text of their PDF, in which nothing may stand out of the page."""
    compilers = [name for name in ("pdflatex", "tectonic") if shutil.which(name)]
    if not (compilers and shutil.which("pdftotext")):
        lack = pytest.fail if os.environ.get("GIL_TEST_DATA") else pytest.skip
        lack("needs pdftotext, and pdflatex or tectonic: see .ci/run")
    flags = {"pdflatex": ["-interaction=nonstopmode", "-halt-on-error"], "tectonic": ["--keep-logs"]}[compilers[0]]

    def compile_and_read(body, packages="booktabs,graphicx"):
        paper = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}{body}\end{{document}}"
        Path("paper.tex").write_text(paper)
        done = subprocess.run([compilers[0], *flags, "paper.tex"], capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout + done.stderr
        assert not re.findall(
            "(?:Overfull|Float too large|Missing character).*", Path("paper.log").read_text("latin-1")
        )
        return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], encoding="utf-8")

    return compile_and_read


def make_sheet(means, datasets=("a",), backbones=("b",), label="MAIN"):
    """Of the continual table. `means` has one for each row."""
    rows = [replace(row, label=label) if row.label == "MAIN" else row for row in CONTINUAL.rows]
    experiment = replace(CONTINUAL, rows=tuple(rows))
    scores = [
        Score(Panel("main", dataset, backbone, {}), row, measure, {"mean": mean, "std": 1.5}, Difference(-mean, 10))
        for dataset in datasets
        for backbone in backbones
        for row, mean in zip(rows, means, strict=True)
        for measure in experiment.measures
    ]
    return create_sheet(Layout(experiment), [replace(each, terms={"search": "none"}) for each in scores], {})


def read_figures(name):
    """By row, dataset by dataset."""
    rows = {}
    with Path("t", f"{name}.csv").open(encoding="utf-8", newline="") as file:
        for line in csv.DictReader(file):
            rows.setdefault(line["row"], []).append(f"{float(line['mean']):.1f} ± {float(line['std']):.1f}")
    return {"gil" if row == "GIL" else row: figures for row, figures in rows.items()}


def squeeze(text):
    return "".join(text.split())


@given(st.lists(st.integers(-20, 1000), min_size=6, max_size=6))
def test_the_best_is_in_bold_and_for_forgetting_that_is_the_least(tenths):
    (block,) = make_sheet([each / 10 for each in tenths]).scores.blocks.values()
    for row, value in zip(block.values(), tenths, strict=True):
        assert [entry.is_best for entry in row] == [value == max(tenths)] * 3 + [value == min(tenths)]


def test_methods_run_down_and_datasets_across():
    for seed, (dataset, backbone) in enumerate([("one", "xclip-b32"), ("two", "xclip-b32"), ("two", "clip-b32")]):
        make_store(dataset, backbone, **make_vectors(seed=seed, width=6))
    run("bench", *QUICK, "--only", "table2")
    lines = Path("t/table2.md").read_text(encoding="utf-8").split("\n\n")[1].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    assert header[2:] == ["one ZSL", "two ZSL"]
    assert [row[0] for row in rows] == ["clip-b32", "", "", "xclip-b32", "", ""]
    assert [row[1] for row in rows] == ["text-names", "text-descriptions", "gil"] * 2
    for index, (clip_two, one, two) in enumerate(read_figures("table2").values()):
        shown = [[cell.strip("*") for cell in row[2:]] for row in rows[index::3]]
        assert shown == [["-", clip_two], [one, two]]
    for column in ([row[3] for row in rows[:3]], [row[2] for row in rows[3:]]):
        means = [float(cell.strip("*").split()[0]) for cell in column]
        assert [cell.startswith("**") for cell in column] == [mean == max(means) for mean in means]


def test_every_format_says_what_a_row_got_and_where_it_departs(monkeypatch):
    make_store(**make_vectors())
    monkeypatch.setattr(TrainedMethod, "list_departures", lambda method, target: [f"{method.name} strays."])
    run("bench", *QUICK, "--method", "gil-paper", "--only", "table6")
    (layout,) = create_layouts(TablesOptions(only=("table6",), methods=("gil",), seeds=2), Runner("cpu"))
    got = {label: cell.method.describe_terms(cell.job.target) for label, cell in layout.panels[0].cells.items()}
    with Path("t/table6.csv").open(encoding="utf-8", newline="") as file:
        lines = {line["row"]: line for line in csv.DictReader(file) if line["method"] == "gil"}
    assert all(lines[label].items() >= terms.items() for label, terms in got.items())
    assert f"| text-names | {' | '.join(got['text-names'].values())} |" in Path("t/table6.md").read_text("utf-8")
    for name in ("table6.tex", "report.html"):
        text = Path("t", name).read_text("utf-8").lower()
        assert all(term in text for term in got["GIL"])
    for name in ("table6.md", "table6.tex", "table6-compared.tex", "report.html"):
        assert "Each of gil-paper and gil strays." in Path("t", name).read_text("utf-8")
    for name in ("table6.csv", "claims.md"):
        assert "gil-paper strays." in Path("t", name).read_text("utf-8")


def test_the_pdf_shows_the_figures_of_the_csv(typeset):
    make_store("ucf101", **make_vectors(width=6))
    make_store("vidéo--2_数", **make_vectors(seed=1, width=6))
    run("bench", *QUICK, "--only", "table9")
    text = typeset(r"\begin{table}\input{t/table9}\caption{Ours}\end{table}\input{t/table9-compared}")
    lines = [squeeze(line) for line in text.splitlines()]
    for row, figures in read_figures("table9").items():
        assert squeeze(row + "".join(figures)) in lines
    assert "usHusH" in lines
    assert all(squeeze(part) in squeeze(text) for part in ("o--2", "(U+6570)", "What each row got", "used X-Florence"))


def test_many_datasets_and_hostile_names_fit_the_page_and_stay_text(typeset):
    label, datasets = r"[*]&%$#{}<>|\bye", ["w" * 100, "Å_ð-ł", *(f"set {number}" for number in range(3))]
    sheet = make_sheet([11, 22, 33, 44, 55, -66], datasets, [f"net{number}" for number in range(8)], label)
    Path("wide.tex").write_text(latex.format_scores(sheet) + latex.format_comparisons(sheet), encoding="utf-8")
    text = squeeze(typeset(r"\input{wide}"))
    assert text.count("44.0±1.5") == 5 * 8 * 4
    assert label + "44.0±1.5" in text
    assert all(part in text for part in ("set2", "net7", "w" * 28, "(U+00F0)"))


def test_a_table_that_fits_needs_only_booktabs(typeset):
    Path("narrow.tex").write_text(latex.format_scores(make_sheet([11, 22, 33, 44, 55, 66])), encoding="utf-8")
    assert "MAIN44.0±1.5" in squeeze(typeset(r"\input{narrow}", "booktabs"))

"""Each table as Markdown, CSV and LaTeX, each figure as PNG and PDF, and all of them as one page."""

import base64
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from matplotlib import rc_context

from gil.bench.tables import figures
from gil.bench.tables.comparing import Read, find_published, judge
from gil.bench.tables.experiments import Experiment
from gil.bench.tables.layout import Layout, Panel, TablesOptions
from gil.cache_format.files import write_text, written_aside
from gil.cache_format.names import as_cell
from gil.trainer.output.difference import Difference
from gil.trainer.output.report import render_page
from gil.trainer.output.summary import describe_data, format_metric, list_remarks
from gil.trainer.protocols.metrics import summarise
from gil.trainer.protocols.protocol import Json, TextTable

_PLACE = ["method", "dataset", "backbone", "row", "metric"]
_SPELLED = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$", "[": "{[}"}
_LATEX = str.maketrans(_SPELLED | {mark: "\\" + mark for mark in "&%$#_{}"})
_METRICS = {"with-replay": "pre-training set"}


@dataclass(frozen=True)
class _Line:
    """Of a table: one row of an experiment, in one measure."""

    place: list[str]  # under the headings `_PLACE`
    ours: Json | None = None
    difference: Difference | None = None
    published: str = ""
    comparable: str = ""


def write_everything(options: TablesOptions, layouts: list[Layout], read: Read) -> None:
    out, pictures, tables = options.out, {}, {}
    for layout in layouts:
        if layout.panels and layout.experiment.is_figure:
            pictures[layout.experiment.name] = _write_figure(out, layout, read)
        elif layout.panels:
            tables[layout.experiment.name] = _write_table(out, layout, read)
    header = ["source", "claim", "method", "data", "verdict", "evidence"]
    claims = TextTable("", header, list(_judge_claims(layouts, read)))
    write_text(out / "claims.md", _as_markdown(claims))
    missing = [f"- {layout.experiment.name}: {line}\n" for layout in layouts for line in layout.missing]
    write_text(out / "missing.md", "".join(missing))
    content = {"layouts": layouts, "pictures": pictures, "tables": tables, "claims": claims, "changes": options.changes}
    page = render_page(Path(__file__).parent / "templates/tables.html", data=_describe_data(layouts), **content)
    write_text(out / "report.html", page)


def _list_lines(experiment: Experiment, panel: Panel, read: Read) -> Iterator[_Line]:
    """The baseline is the experiment's first row, and no other stands in for it."""
    baseline = panel.cells.get(experiment.rows[0].label)
    for (label, cell), (protocol, metric) in product(panel.cells.items(), experiment.measures):
        place = [panel.method, panel.dataset, panel.backbone, label, _METRICS.get(metric, f"{protocol} {metric}")]
        if not cell:
            yield _Line(place)
            continue
        ours, difference = summarise(read(cell, protocol))[metric], None
        if baseline and baseline is not cell:
            difference = Difference.between(ours["splits"], [split[metric] for split in read(baseline, protocol)])
        yield _Line(place, ours, difference, *find_published(experiment, label, (protocol, metric), cell))


def _show(lines: list[_Line], title: str, first_column: int = 0) -> TextTable:
    rows = []
    for line in lines:
        ours = format_metric("", line.ours) if line.ours else "n/a"
        rows.append([*line.place[first_column:], ours, str(line.difference or ""), line.published, line.comparable])
    header = [*_PLACE[first_column:], "ours", "over the baseline [95% CI]", "published", "comparable"]
    return TextTable(title, header, rows)


def _write_table(out: Path, layout: Layout, read: Read) -> list[TextTable]:
    """Returns it in the form for the page: a table for each panel."""
    name, title = layout.experiment.name, layout.experiment.title
    by_panel = {f"{each.method}, {each.place}": [*_list_lines(layout.experiment, each, read)] for each in layout.panels}
    lines = [line for of_panel in by_panel.values() for line in of_panel]
    write_text(out / f"{name}.md", f"**{title}**\n\n{_as_markdown(_show(lines, title))}")
    write_text(out / f"{name}.tex", _as_latex(_show(lines, title)))
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*_PLACE, "mean", "std", "splits", "difference", "ci_low", "ci_high", "published", "comparable"])
    for line in lines:
        ours, gap = line.ours or {}, line.difference
        bounds = [gap.mean - gap.margin, gap.mean + gap.margin] if gap and gap.margin is not None else [None, None]
        numbers = [ours.get("mean"), ours.get("std"), len(ours.get("splits", ())), gap and gap.mean, *bounds]
        writer.writerow([*map(as_cell, line.place), *numbers, line.published, line.comparable])
    write_text(out / f"{name}.csv", text.getvalue())
    return [_show(of_panel, caption, _PLACE.index("row")) for caption, of_panel in by_panel.items()]


def _as_markdown(table: TextTable) -> str:
    lines = [[re.sub(r"([\\|*_<`])", r"\\\1", cell) for cell in row] for row in (table.header, *table.rows)]
    lines.insert(1, ["---"] * len(table.header))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _as_latex(table: TextTable) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

    columns = "l" * (len(table.header) - 1) + "p{5cm}"
    lines = [rf"% {table.title}. Needs \usepackage{{booktabs}}.", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += [line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(lines)


def _write_figure(out: Path, layout: Layout, read: Read) -> str:
    """Returns the PNG in base 64."""
    with rc_context({"text.parse_math": False}):
        figure = figures.draw(layout, read)
        for suffix in ("pdf", "png"):
            with written_aside(file := out / f"{layout.experiment.name}.{suffix}") as draft:
                figure.savefig(draft, dpi=110)
    return base64.b64encode(file.read_bytes()).decode()


def _judge_claims(layouts: list[Layout], read: Read) -> Iterator[list[str]]:
    """Only a paper's own method can bear out its claims, so `gil` gives no verdict."""
    for layout in layouts:
        experiment = layout.experiment
        own = "main" if experiment.paper == "main" else "gil-paper"
        panels = [panel for panel in layout.panels if panel.method == own]
        why_untested = f"add --method {own}" if layout.panels else "its table was not made"
        for claim in experiment.claims:
            for panel in panels:
                yield [experiment.name, claim.text, own, panel.place, *judge(claim, panel, read)]
            if not panels:
                yield [experiment.name, claim.text, own, "", "not tested", why_untested]
        if experiment.is_figure:
            for panel in panels:
                for text, verdict, evidence in figures.judge_figure(layout, panel, read):
                    yield [experiment.name, text, own, panel.place, verdict, evidence]


def _describe_data(layouts: list[Layout]) -> dict[str, list[str]]:
    jobs = {str(cell.job.target.dataset.store): cell.job for layout in layouts for cell in layout.cells}
    described: list[Json] = [job.describe() | {"methods": {}} for job in jobs.values()]
    return {describe_data(data): list_remarks(data) for data in described}

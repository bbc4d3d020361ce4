"""Each table as Markdown, CSV and LaTeX, each figure as PNG and PDF, and all of them as one page."""

import base64
import csv
import io
from dataclasses import replace
from pathlib import Path

from matplotlib import rc_context

from gil.bench.tables.comparing import Read, Score, list_departures, list_scores
from gil.bench.tables.folder import COMPARISONS
from gil.bench.tables.formats import figures, latex, markdown
from gil.bench.tables.layout import Layout, TablesOptions, list_jobs
from gil.bench.tables.sheets import Sheet, create_sheet, describe_changes
from gil.bench.tables.verdicts import RULE, judge_claims
from gil.cache_format.files import write_text, written_aside
from gil.cache_format.names import as_cell
from gil.trainer.output.report import render_page
from gil.trainer.output.summary import describe_data, list_remarks
from gil.trainer.protocols.protocol import Json

_METRICS = {"with-replay": "pre-training set"}


def write_everything(options: TablesOptions, layouts: list[Layout], read: Read) -> None:
    out, pictures, sheets = options.out, {}, {}
    for layout in layouts:
        if layout.panels and layout.experiment.is_figure:
            pictures[layout.experiment.name] = _write_figure(out, layout, read)
        elif layout.panels:
            sheets[layout.experiment.name] = _write_table(options, layout, read)
    verdicts, changes = judge_claims(layouts, read), describe_changes(options.changes)
    write_text(out / "claims.md", markdown.format_verdicts(verdicts, changes))
    missing = [f"- {layout.experiment.name}: {line}\n" for layout in layouts for line in layout.missing]
    write_text(out / "missing.md", "".join(missing))
    content = {"layouts": layouts, "pictures": pictures, "sheets": sheets, "verdicts": verdicts, "changes": changes}
    template = Path(__file__).parent / "templates/tables.html"
    methods = {cell.method.name: cell.method.about for layout in layouts for cell in layout.cells}
    page = render_page(template, rule=RULE, methods=methods, data=_describe_data(layouts), **content)
    write_text(out / "report.html", page)


def _write_table(options: TablesOptions, layout: Layout, read: Read) -> Sheet:
    out, name = options.out, layout.experiment.name
    scores = [score for panel in layout.panels for score in list_scores(layout.experiment, panel, read)]
    sheet = create_sheet(layout, scores, options.changes)
    write_text(out / f"{name}.md", markdown.format_sheet(sheet))
    write_text(out / f"{name}.tex", latex.format_scores(sheet))
    write_text(out / f"{name}{COMPARISONS}", latex.format_comparisons(sheet))
    records = [_as_record(score) for score in scores]
    fullest = max(records, key=len)  # a row that reads n/a has no terms
    writer = csv.DictWriter(text := io.StringIO(), list(fullest))
    writer.writeheader()
    writer.writerows(records)
    write_text(out / f"{name}.csv", text.getvalue())
    return sheet


def _as_record(score: Score) -> Json:
    """A line of the CSV file."""
    panel, (protocol, metric), ours, gap = score.panel, score.measure, score.ours or {}, score.difference
    low, high = (gap.mean - gap.margin, gap.mean + gap.margin) if gap and gap.margin is not None else (None, None)
    record = {
        "method": panel.method,
        "dataset": panel.dataset,
        "backbone": panel.backbone,
        "row": score.row.label,
        "metric": _METRICS.get(metric, f"{protocol} {metric}"),
        "mean": ours.get("mean"),
        "std": ours.get("std"),
        "splits": len(ours.get("splits", ())),
        "difference": gap and gap.mean,
        "ci_low": low,
        "ci_high": high,
        "published": score.published and score.published.figure,
        "comparable": score.published and score.published.comparable,
        **score.terms,
        "departures": " ".join(score.departures),
    }
    return {name: as_cell(value) if isinstance(value, str) else value for name, value in record.items()}


def _write_figure(out: Path, layout: Layout, read: Read) -> str:
    """Returns the PNG in base 64."""
    with rc_context({"text.parse_math": False}):
        figure = figures.draw(layout, read)
        for suffix in ("pdf", "png"):
            with written_aside(file := out / f"{layout.experiment.name}.{suffix}") as draft:
                figure.savefig(draft, dpi=110)
    return base64.b64encode(file.read_bytes()).decode()


def _describe_data(layouts: list[Layout]) -> dict[str, list[str]]:
    """With the notes and departures of all the cells on each store."""
    described = {}
    for job in list_jobs(layouts):
        cells = [cell for layout in layouts for cell in layout.cells if cell.job.target.dataset is job.target.dataset]
        notes = list(dict.fromkeys(note for cell in cells for note in cell.job.notes))
        data = replace(job, methods=[cell.method for cell in cells]).describe()
        data |= {"methods": {}, "notes": notes + list_departures(cells)}
        described[describe_data(data)] = list_remarks(data)
    return described

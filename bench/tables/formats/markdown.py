"""Tables and verdicts as Markdown."""

import re
from collections.abc import Iterable

from gil.bench.tables.sheets import Entry, Grid, Sheet
from gil.bench.tables.verdicts import RULE, Verdicts
from gil.trainer.protocols.protocol import TextTable


def format_sheet(sheet: Sheet) -> str:
    parts = [*_format_grid(sheet.scores), *map(_escape, sheet.context + sheet.departures), *_format_texts(sheet.terms)]
    return _join(parts + [part for grid in sheet.comparisons for part in _format_grid(grid)])


def format_verdicts(verdicts: Verdicts, notes: list[str]) -> str:
    rows, evidence = [], []
    for claim in verdicts.claims:
        found = [claim.verdicts.get(place) for place in verdicts.places]
        rows.append([claim.source, claim.text, *(each.word if each else "not tested" for each in found)])
        for place, verdict in claim.verdicts.items():
            evidence.append([claim.source, claim.text, claim.method, place, verdict.word, "; ".join(verdict.evidence)])
        if not claim.verdicts:
            evidence.append([claim.source, claim.text, claim.method, "", "not tested", claim.why_untested])
    overview = _format_texts(TextTable("The papers' claims", ["source", "claim", *verdicts.places], rows))
    header = ["source", "claim", "method", "data", "verdict", "evidence"]
    remarks = map(_escape, [RULE, *verdicts.departures, *notes])
    return _join([*overview, *remarks, *_format_texts(TextTable("The evidence", header, evidence))])


def _format_grid(grid: Grid) -> list[str]:
    header = ["", "", *(_escape(f"{dataset} {measure}") for dataset in grid.datasets for measure in grid.measures)]
    rows = []
    for heading, block in grid.blocks.items():
        for index, (label, entries) in enumerate(block.items()):
            rows.append(["" if index else _escape(heading), _escape(label), *map(_format_entry, entries)])
    alignments = ["---", "---", *["---:"] * (len(header) - 2)]
    return [f"**{_escape(grid.title)}**", _format_lines([header, alignments, *rows]), *map(_escape, grid.notes)]


def _format_entry(entry: Entry) -> str:
    text = _escape(f"{entry.text} {entry.aside}".strip())
    return f"**{text}**" if entry.is_best else text


def _format_texts(table: TextTable) -> list[str]:
    header, *rows = ([*map(_escape, row)] for row in (table.header, *table.rows))
    return [f"**{table.title}**", _format_lines([header, ["---"] * len(header), *rows])]


def _format_lines(lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _join(parts: Iterable[str]) -> str:
    return "\n\n".join(parts) + "\n"


def _escape(text: str) -> str:
    """A bracket is harmless unless it begins a link's address."""
    return re.sub(r"([\\|*_<`$~&]|(?<=\])\()", r"\\\1", text).replace("\n", "; ")

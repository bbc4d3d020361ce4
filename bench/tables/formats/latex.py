"""Tables as LaTeX, to `\\input` into a paper, within a float or not."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator

from gil.bench.tables.sheets import Entry, Grid, Sheet
from gil.trainer.protocols.protocol import TextTable

_SPELLED = {mark: "\\" + mark for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "`": "{`}",
    "[": "{[}",  # after a line's end, these two would be taken for its options
    "*": "{*}",
    "\n": "; ",
    "±": r"$\pm$",
    "↓": r"$\downarrow$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "“": "``",
    "”": "''",
}
# The letters that pdflatex sets with no further package.
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]|[ßæÆœŒøØłŁ]")
_SHRINK = r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
_MOST_CHARACTERS = 80  # across the figures of one tabular. Further datasets go below, as it would shrink too far.
_MOST_ROWS = 24  # a tabular cannot break across pages
_LONGEST_LABEL = 28


def format_scores(sheet: Sheet) -> str:
    parts = [*_format_grid(sheet.scores), *_format_notes(sheet.context + sheet.departures), *_format_terms(sheet.terms)]
    return _enclose(sheet.scores.title, parts)


def format_comparisons(sheet: Sheet) -> str:
    parts = [part for grid in sheet.comparisons for part in (_format_title(grid.title), *_format_grid(grid))]
    notes = _format_notes(sheet.context + sheet.departures)
    return _enclose(f"{sheet.scores.title}: differences and published figures", parts + notes)


def _enclose(title: str, parts: list[str]) -> str:
    needs = r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a table that is too wide shrinks to fit."
    begin = r"\par\smallskip\begingroup\footnotesize\raggedright\setlength{\tabcolsep}{4pt}"
    return "\n".join([f"% {title}.", needs, begin, *parts, r"\endgroup", ""])


def _format_grid(grid: Grid) -> Iterator[str]:
    for datasets in _divide_datasets(grid):
        for headings in _divide_blocks(grid):
            tabular = _format_tabular(grid, datasets, headings)
            yield f"\\sbox0{{{tabular}}}\n{_SHRINK}\n" + r"{\centering\usebox0\par}\medskip"
    yield from _format_notes(grid.notes)


def _divide_datasets(grid: Grid) -> list[range]:
    """By their indices."""
    entries = [entry for block in grid.blocks.values() for row in block.values() for entry in row]
    width = len(grid.measures) * max(len(entry.text + entry.aside) for entry in entries)
    step, indices = max(1, _MOST_CHARACTERS // max(width, 10)), range(len(grid.datasets))
    return [indices[start : start + step] for start in indices[::step]]


def _divide_blocks(grid: Grid) -> list[list[str]]:
    step, headings = max(1, _MOST_ROWS // (1 + max(map(len, grid.blocks.values())))), list(grid.blocks)
    return [headings[start : start + step] for start in range(0, len(headings), step)]


def _format_tabular(grid: Grid, datasets: range, headings: list[str]) -> str:
    span = len(grid.measures)
    count, starts = span * len(datasets), range(2, 2 + span * len(datasets), span)
    names = [rf"\multicolumn{{{span}}}{{c}}{{{_stack(grid.datasets[index], 'c')}}}" for index in datasets]
    lines = [rf"\begin{{tabular}}{{l{'c' * count}}}", r"\toprule", _format_line(["", *names])]
    lines.append("".join(rf"\cmidrule(lr){{{start}-{start + span - 1}}}" for start in starts))
    lines.append(_format_line(["", *map(_escape, grid.measures * len(datasets))]))
    for heading in headings:
        lines += [r"\midrule", rf"\multicolumn{{{count + 1}}}{{l}}{{\itshape {_stack(heading, 'l', 45)}}} \\"]
        for label, entries in grid.blocks[heading].items():
            shown = entries[span * datasets.start : span * datasets.stop]
            lines.append(_format_line([_stack(label, "l"), *map(_format_entry, shown)]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _format_entry(entry: Entry) -> str:
    text, aside = (_escape(each).replace("-", "$-$") for each in (entry.text, entry.aside))
    text = rf"\textbf{{{text}}}" if entry.is_best else text
    return rf"{text} {{\scriptsize {aside}}}" if aside else text


def _format_terms(table: TextTable) -> list[str]:
    """As paragraphs, which fit a column of any width."""
    paragraphs = []
    for rows, *texts in table.rows:
        pairs = zip(table.header[1:], texts, strict=True)
        terms = " ".join(rf"\textit{{{_escape(term.capitalize())}:}} {_escape(text)}." for term, text in pairs)
        paragraphs.append(rf"{{\scriptsize\hangindent=1em\textbf{{{_escape(rows)}.}} {terms}\par}}")
    return [_format_title(table.title), *paragraphs]


def _format_title(title: str) -> str:
    return rf"\medskip\textbf{{{_escape(title)}}}\par\nopagebreak\smallskip"


def _format_notes(notes: list[str]) -> list[str]:
    return [rf"{{\scriptsize {_escape(note)}\par}}" for note in notes]


def _format_line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _stack(text: str, alignment: str, longest: int = _LONGEST_LABEL) -> str:
    lines = [_escape(line) for line in textwrap.wrap(text, longest)]
    stacked = r"\\".join(lines)
    return rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{stacked}\end{{tabular}}" if len(lines) > 1 else stacked


def _escape(text: str) -> str:
    """A long word may break, and hyphens do not merge into a dash."""
    pieces = re.sub(rf"[^\s-]{{{_LONGEST_LABEL}}}(?=\S)|-(?=-)", "\\g<0>\0", text).split("\0")
    return r"\allowbreak{}".join("".join(map(_spell, piece)) for piece in pieces)


def _spell(character: str) -> str:
    if character in _SPELLED:
        return _SPELLED[character]
    if " " <= character <= "~" or _ACCENTED.fullmatch(unicodedata.normalize("NFD", character)):
        return character
    return rf"\allowbreak(U+{ord(character):04X})"  # pdflatex would stop at it, and other engines drop it

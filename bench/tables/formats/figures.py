"""The GIL paper's Figures 4 and 5."""

import math
from textwrap import wrap

import numpy as np
from matplotlib.figure import Figure

from gil.bench.tables.comparing import Read, list_departures
from gil.bench.tables.embedding import Embedding
from gil.bench.tables.layout import Layout, Panel
from gil.trainer.protocols.zero_shot import Increments

_COLUMNS = 2
_CHARACTERS_AN_INCH, _LINE_INCHES = 15, 0.14  # of the notes below a figure


def draw(layout: Layout, read: Read) -> Figure:
    figure = (_draw_embeddings if Embedding.name in layout.protocols else _draw_progress)(layout.panels, read)
    width, height = figure.get_size_inches()
    lines = [line for each in list_departures(layout.cells) for line in wrap(each, int(width * _CHARACTERS_AN_INCH))]
    if lines:
        figure.set_size_inches(width, height + _LINE_INCHES * len(lines))
        figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=8)
    return figure


def _draw_embeddings(panels: list[Panel], read: Read) -> Figure:
    figure = Figure((10, 3.4 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), 2, sharex="row", sharey="row", squeeze=False)
    for pair, panel in zip(grid, panels, strict=True):
        (found,) = (read(cell, Embedding.name)[0] for cell in panel.cells.values() if cell)
        labels = np.repeat(np.arange(len(found["counts"])), found["counts"])
        for axes, points, kind in zip(pair, np.split(np.array(found["points"]), 2), ("real", "synthetic"), strict=True):
            dots = [axes.scatter(*points[labels == label].T, s=9) for label in range(len(found["classes"]))]
            axes.set(xticks=[], yticks=[])
            axes.set_title(f"{panel.method}, {panel.place}: {kind}", fontsize=10)
        pair[1].legend(dots, found["classes"], loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    return figure


def _draw_progress(panels: list[Panel], read: Read) -> Figure:
    columns, rows = min(len(panels), _COLUMNS), math.ceil(len(panels) / _COLUMNS)
    figure = Figure((4 * columns, 3 * rows), layout="constrained")
    for number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        for label, cell in panel.cells.items():
            if cell:
                curves = [split["accuracies"] for split in read(cell, Increments.name)]
                # Splits with other numbers of seen classes have other numbers of steps.
                shares = np.linspace(0, 100, len(curves[0]))
                mean = np.mean([np.interp(shares, np.linspace(0, 100, len(each)), each) for each in curves], axis=0)
                axes.plot(shares, mean, marker="o", markersize=3, label=label)
        axes.set(xlabel="seen classes learned, %", ylabel="zero-shot accuracy, %")
        axes.set_title(f"{panel.method}, {panel.place}", fontsize=10)
        axes.legend(frameon=False)
    return figure

"""The GIL paper's Figures 4 and 5."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from gil.bench.tables.comparing import Difference, Read, give_verdict
from gil.bench.tables.experiments import EMBEDDING, PROGRESS
from gil.bench.tables.planning import Block, Plan

_COLUMNS = 3


def draw(plan: Plan, read: Read) -> Figure:
    return (_draw_embeddings if EMBEDDING in plan.settings else _draw_progress)(plan.blocks, read)


def judge_figure(plan: Plan, block: Block, read: Read) -> Iterator[tuple[str, str, str]]:
    """The claim, its verdict, and the evidence."""
    if not (cell := block.cells.get("GIL")):
        return
    if EMBEDDING in plan.settings:
        real, made = np.array(read(cell, EMBEDDING)[0]["spreads"])
        # Classes, unlike splits, are independent.
        gap = Difference.between(100 * real / real.mean().clip(1e-9), 100 * made / real.mean().clip(1e-9), overlap=0)
        yield "Synthetic features are more compact than real ones", give_verdict([gap]), f"{gap} % less spread"
    else:
        curves = [split["accuracies"] for split in read(cell, PROGRESS)]
        gap = Difference.between([curve[-1] for curve in curves], [curve[0] for curve in curves])
        yield "Accuracy grows as classes are added", give_verdict([gap]), f"{gap} from first to last"


def _draw_embeddings(blocks: list[Block], read: Read) -> Figure:
    figure = Figure((10, 3.4 * len(blocks)), layout="constrained")
    for panels, block in zip(
        figure.subplots(len(blocks), 2, sharex="row", sharey="row", squeeze=False), blocks, strict=True
    ):
        (found,) = (read(cell, EMBEDDING)[0] for cell in block.cells.values() if cell)
        labels = np.repeat(np.arange(len(found["counts"])), found["counts"])
        for panel, points, kind in zip(
            panels, np.split(np.array(found["points"]), 2), ("real", "synthetic"), strict=True
        ):
            dots = [panel.scatter(*points[labels == label].T, s=9) for label in range(len(found["classes"]))]
            panel.set(xticks=[], yticks=[])
            panel.set_title(f"{block.method}, {block.dataset} on {block.backbone}: {kind}", fontsize=10)
        panels[1].legend(dots, found["classes"], loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    return figure


def _draw_progress(blocks: list[Block], read: Read) -> Figure:
    columns, rows = min(len(blocks), _COLUMNS), -(-len(blocks) // _COLUMNS)
    figure = Figure((4 * columns, 3 * rows), layout="constrained")
    for number, block in enumerate(blocks, 1):
        panel = figure.add_subplot(rows, columns, number)
        for label, cell in block.cells.items():
            if cell:
                curves = [split["accuracies"] for split in read(cell, PROGRESS)]
                # Splits with other numbers of seen classes have other numbers of steps.
                shares = np.linspace(0, 100, len(curves[0]))
                mean = np.mean([np.interp(shares, np.linspace(0, 100, len(each)), each) for each in curves], axis=0)
                panel.plot(shares, mean, marker="o", markersize=3, label=label)
        panel.set(xlabel="seen classes learned, %", ylabel="zero-shot accuracy, %")
        panel.set_title(f"{block.method}, {block.dataset} on {block.backbone}", fontsize=10)
        panel.legend(frameon=False)
    return figure

"""results.json as tables on the terminal."""

import statistics
from typing import Any

from rich import box
from rich.table import Table

from gil.cli.common import console, say

# Each table: its title, and its columns as (setting, metric, heading). Settings that see more than
# zero-shot learning allows never share a table with it.
_TABLES = (
    (
        "Mean per-class top-1, %",
        [("zsl", "accuracy", "ZSL"), ("gzsl", "u", "GZSL u"), ("gzsl", "s", "GZSL s"), ("gzsl", "H", "GZSL H")],
    ),
    ("Transductive: uses the unlabelled test clips", [("transductive", "accuracy", "accuracy")]),
    ("Few-shot: {shots} labelled clips of each unseen class", [("few-shot", "accuracy", "accuracy")]),
    (
        "Accuracy on held-out pre-training clips",
        [("forgetting", stage, stage.replace("-", " ")) for stage in ("before", "with-replay", "without-replay")],
    ),
)
# The splits whose papers report plain top-1 and top-5.
_PLAIN = ("ZSL over all clips, %", [("zsl", "top1", "top-1"), ("zsl", "top5", "top-5")])


def print_results(results: dict[str, Any]) -> None:
    for data in results["data"]:
        say(
            f"\n{data['dataset']} on {data['backbone']}: {data['clips']} clips, {data['classes']} classes,"
            f" {len(data['splits'])} splits ({data['split_source']})"
        )
        found = {
            (entry["method"], entry["setting"]): entry["metrics"]
            for entry in results["results"]
            if (entry["dataset"], entry["backbone"]) == (data["dataset"], data["backbone"])
        }
        for title, columns in (*_TABLES, *[_PLAIN] * (data["split_source"] in ("er", "all"))):
            if shown := [column for column in columns if column[0] in data["settings"]]:
                table = Table("method", *(heading for _, _, heading in shown), box=box.SIMPLE_HEAD)
                for method in data["methods"]:
                    if (method, shown[0][0]) in found:
                        table.add_row(
                            method, *(_spread(found[method, setting][metric]) for setting, metric, _ in shown)
                        )
                say(title.format(shots=data["shots"]))
                console.print(table)
        for line in _list_remarks(data):
            say(line)
    say("")


def _spread(metric: dict[str, Any]) -> str:
    return f"{metric['mean']:.1f}" + ("" if metric["std"] is None else f" ± {metric['std']:.1f}")


def _list_remarks(data: dict[str, Any]) -> list[str]:
    lines = [
        f"{name}: {method['about']}; semantic source: {method['recipe']['semantics']}."
        for name, method in data["methods"].items()
        if method["recipe"]
    ]
    used = data["pretraining"]
    if used and used["clips"]:
        lines.append(
            f"Pre-training set: {used['dataset']}, {used['clips']} clips of {used['classes']} classes"
            f" ({len(used['dropped_classes'])} overlapping classes dropped)."
        )
    else:
        why = f" (all of {used['dataset']} overlaps the target)" if used else ""
        lines.append(f"No pre-training set{why}: E and F were fitted on each split's seen classes.")
    if data["splits"][0]["unseen_in_backbone_training"] is None:
        lines.append("The backbone's training set is unpublished, and may contain unseen classes.")
    else:
        share = statistics.fmean(
            len(split["unseen_in_backbone_training"]) / len(split["unseen"]) for split in data["splits"]
        )
        lines.append(
            f"The backbone was trained on Kinetics-400, which has {share:.0%} of the unseen classes; results.json names"
            " them."
        )
    return lines + data["notes"]

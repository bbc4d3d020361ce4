"""The last word of a supervised run: how good the model is, and on what that rests."""

from gil.trainer.protocols.protocol import Json
from gil.trainer.protocols.supervised import Supervised


def list_assessed(results: Json) -> list[Json]:
    """The entries of the methods that left a model."""
    return [entry for entry in results["results"] if entry["setting"] == Supervised.name and "classes" in entry]


def describe_score(entry: Json) -> list[str]:
    name, metric = next(iter(entry["metrics"].items()))
    low, high = metric["interval"]
    how = f"{entry['clips']} clips, each held out with its group in one of {entry['folds']} folds"
    if entry["split_source"] == "the test subset":
        how = f"the {entry['clips']} clips of the test subset"
    score = f"has a mAP of {metric['mean']:.0f}" if name == "mAP" else f"is {metric['mean']:.0f}% right"
    lines = [f"{entry['method']} {score} on {how}. The 95% interval is {low:.0f} to {high:.0f}."]
    if none := entry.get("none_of_these"):
        said = 'It can answer "none of these"'
        if none["class"]:
            said = f"It also answers {none['class']} for clips that are like no class"
        changed = f"which changes {none['refused']:.0f}% of these answers, and makes that {none['accuracy']:.0f}%"
        lines.append(f"{said}, {changed}.")
    return lines

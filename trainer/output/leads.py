"""Each method's paired difference from the baselines, with the interval that suits the kind of split."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from gil.trainer.methods.references.linear_probe import LINEAR_PROBE
from gil.trainer.methods.references.nearest_text import TEXT_DESCRIPTIONS, TEXT_NAMES
from gil.trainer.output.difference import Difference
from gil.trainer.output.method_results import MethodResults
from gil.trainer.protocols.protocol import Json, Protocol, Trial

_BLOCKS = 40  # of test clips, each left out in turn
_FEWEST_GROUPS = 10
_NOT_SCORES = ("memory_bytes",)


def list_compared_entries(of_methods: list[MethodResults]) -> Iterator[Json]:
    """The entries under `results` of one job's methods, each with its `differences`."""
    by_name, leave_out_blocks = {each.method.name: each for each in of_methods}, cache(_leave_out_blocks)
    for ours in of_methods:
        for protocol in ours.job.protocols_of(ours.method):
            baselines = [by_name[name] for name in _choose_baselines(ours.method.name, protocol, by_name)]
            for place, entry in enumerate(ours.list_entries(protocol)):
                differences = {}
                for theirs in baselines:
                    pairs = [(entry, theirs.list_entries(protocol)[place])]
                    reduced = zip(leave_out_blocks(ours, protocol), leave_out_blocks(theirs, protocol), strict=True)
                    pairs += [(first[place], second[place]) for first, second in reduced]
                    differences[theirs.method.name] = _compare(pairs, protocol.splits.overlap)
                yield entry | {"differences": differences, "interval_over": _name_what_varies(protocol)}


def _choose_baselines(method: str, protocol: Protocol, by_name: dict[str, MethodResults]) -> list[str]:
    """Of the two text rows, only the second is compared with the other. Without them, a probe is the baseline."""
    present = [name for name, each in by_name.items() if protocol in each.trials]
    names = [each.name for each in (TEXT_NAMES, TEXT_DESCRIPTIONS) if each.name in present]
    if not names and LINEAR_PROBE.name in present:
        names = [LINEAR_PROBE.name]
    return names[: names.index(method)] if method in names else names


def _name_what_varies(protocol: Protocol) -> str:
    return "splits" if protocol.splits.overlap is not None else "test clips"


def _compare(pairs: list[tuple[Json, Json]], overlap: float | None) -> Json:
    """The first pair of entries is from all the test clips, and each other lacks a block of them."""
    compared = {}
    for name in pairs[0][0]["metrics"]:
        if name in _NOT_SCORES or name not in pairs[0][1]["metrics"]:
            continue
        (ours, theirs), *reduced = ([entry["metrics"][name] for entry in pair] for pair in pairs)
        if overlap is None:
            replicates = [first["mean"] - second["mean"] for first, second in reduced]
            difference = Difference.on_same_clips(ours["splits"], theirs["splits"], replicates)
        else:
            difference = Difference.between(ours["splits"], theirs["splits"], overlap)
        compared[name] = {"mean": difference.mean, "margin": difference.margin}
    return compared


def _leave_out_blocks(of_method: MethodResults, protocol: Protocol) -> list[list[Json]]:
    """The entries again, without each block of the tested groups in turn. Empty where that is not called for."""
    if protocol.splits.overlap is not None or not protocol.scores_any_part:
        return []
    trials, groups, labels = of_method.trials[protocol], protocol.groups, protocol.tested.labels
    tests = [each.rows for trial in trials for each in trial.predictions.values()]
    tested = np.unique(groups[np.concatenate(tests)])
    if len(tested) < _FEWEST_GROUPS:
        return []
    blocks = np.array_split(np.random.RandomState(0).permutation(tested), min(_BLOCKS, len(tested)))
    masks = [~np.isin(groups, block) for block in blocks]
    # Each side of a split has to keep a clip, or it would have no score.
    for clips, trial in zip(protocol.splits.each, trials, strict=False):
        for rows in (each.rows for each in trial.predictions.values()):
            is_seen = np.isin(labels[rows], clips.split.seen)
            sides = [side for side in (rows[is_seen], rows[~is_seen]) if len(side)]
            if not all(is_kept[side].any() for is_kept in masks for side in sides):
                return []
    return [list(protocol.report([_keep_clips(trial, is_kept) for trial in trials])) for is_kept in masks]


def _keep_clips(trial: Trial, is_kept: np.ndarray) -> Trial:
    return replace(trial, predictions={name: each.take(is_kept[each.rows]) for name, each in trial.predictions.items()})

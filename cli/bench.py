"""gil-bench"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gil.cache_format.callbacks import ignore
from gil.cli import common, usage
from gil.cli.common import say
from gil.cli.usage import COMMON, Precision, examples, option
from gil.extract.backbones.registry import DEFAULT_BACKBONE

_TABLES_EXAMPLE = "gil-bench tables --sample --method gil --only table2"
app = usage.create_app(
    help="Measure GIL against the alternatives.", epilog=examples(_TABLES_EXAMPLE), no_args_is_help=True
)

_OTHER_TOOL, _TRAINER = "Another tool to time", "Timing gil-train instead"
_RIVALS = {"recipe": "transformers recipe", "expert": "expert baseline", "video_features": "video_features"}


@app.command(epilog=examples("gil-bench speed --dataset mine --videos clips --clips 40"))
def speed(
    dataset: Annotated[str, option(COMMON, "As for gil-extract.")] = "ucf101",
    videos: usage.VideosOption = None,
    backbone: usage.BackboneOption = DEFAULT_BACKBONE,
    clips: Annotated[int, option(COMMON, "How many clips to time, taken at random.", min=1)] = 200,
    upscale: Annotated[
        int | None, option(COMMON, "Time copies of this height, such as 1080.", min=64, max=4320)
    ] = None,
    as_json: usage.JsonOption = False,
    device: usage.DeviceOption = "auto",
    precision: usage.PrecisionOption = Precision.auto,
    weights: usage.WeightsOption = None,
    video_features: Annotated[
        Path | None, option(_OTHER_TOOL, "A checkout of v-iashin/video_features. Needs a CLIP --backbone.")
    ] = None,
    video_features_python: Annotated[Path | None, option(_OTHER_TOOL, "Its Python.", show_default="this one")] = None,
    trainer: Annotated[bool, option(_TRAINER, "Time it on made-up vectors.", "--trainer")] = False,
    size: Annotated[float, option(_TRAINER, "1 is UCF-101 with all of Kinetics-400.", min=0, max=20)] = 1,
    changes: Annotated[list[str] | None, option(_TRAINER, "As for gil-train.", "--set", metavar="NAME=VALUE")] = None,
) -> None:
    """Time gil-extract beside two scripts on the same clips: that of the transformers docs, and a faster one."""
    if trainer:
        return _time_trainer(size, common.check_device(device), changes, as_json)
    from gil.bench.speed.extraction import SpeedOptions, measure_speed

    upscale, device = upscale // 2 * 2 if upscale else None, common.check_device(device)
    options = usage.gather(SpeedOptions, locals(), precision=precision.value)
    report = measure_speed(options, ignore if as_json else say)
    if as_json:
        figures = asdict(report)
        rivals = figures.pop("rivals")
        typer.echo(json.dumps(figures | rivals | {"ratio": report.ratios.get("recipe")}))
        return
    rows = []
    for job, timing in (*report.rivals.items(), (f"gil-extract, {report.precision}", report.gil)):
        rate, memory = report.clips / timing.seconds, _gigabytes(timing.peak_bytes)
        ratio = f"{report.ratios[job]:.2f}x as fast" if job in _RIVALS else ""
        rows.append((_RIVALS.get(job, job), f"{timing.seconds:.1f}", f"{rate:.1f}", memory, ratio))
    common.print_table(("job", "seconds", "clips/s", "peak memory", "GIL is"), rows)
    say(f"{report.clips} clips on {report.device}; start-up, decoding and writing included.")
    say(f"Before that, a first use on one clip took {report.first_use.seconds:.1f} s.")
    say(f"A second run over the finished cache took {report.second_run.seconds:.1f} s.")
    share = report.clips / report.gil.seconds / report.ceiling
    ceiling = f"the ceiling that {report.precision} products set: {report.ceiling:.1f} clips/s"
    say(f"The job reached {share:.0%} of {ceiling}.")
    if report.one_clip:
        ours, theirs = report.one_clip.values()
        say(f"One clip from a cold start: gil-predict {ours:.1f} s, the recipe {theirs:.1f} s ({theirs / ours:.2f}x).")
        say(f"Cosine to the recipe's vectors: mean {report.mean_cosine:.5f}, worst {report.worst_cosine:.5f}.")


@app.command(epilog=examples("gil-bench scale --rows 50000"))
def scale(
    rows: Annotated[int, option(COMMON, "How many clips; 10 KB of disk each.", min=10, max=5_000_000)] = 650_000,
    as_json: usage.JsonOption = False,
) -> None:
    """Time listing, resuming and loading a made-up store of Kinetics-700's size, and one of a tenth of it."""
    from gil.bench.speed.scale import STAGES, measure_scale

    reports = [measure_scale(count) for count in (rows // 10, rows)]
    if as_json:
        typer.echo(json.dumps(list(map(asdict, reports))))
        return
    lines = []
    for report in reports:
        stages = [f"{timing.seconds:.1f} s, {_gigabytes(timing.peak_bytes)}" for timing in report.stages.values()]
        lines.append((f"{report.rows:,}", *stages, f"{report.files} files, {_gigabytes(report.stored_bytes)}"))
    common.print_table(("rows", *STAGES, "store"), lines)


@app.command(epilog=examples(_TABLES_EXAMPLE))
def tables(
    cache: usage.CacheOption = Path("cache"),
    sample: usage.SampleOption = False,
    out: Annotated[Path, option(COMMON, "The folder for the tables, figures and report.html.")] = Path("tables"),
    only: Annotated[
        list[str] | None,
        option(COMMON, "Such as table5 or figure4; gil or main for one paper's; or search. Repeatable."),
    ] = None,
    dataset: Annotated[str | None, option(COMMON, "Only this dataset.", show_default="all in the cache")] = None,
    backbone: Annotated[str | None, option(COMMON, "Only this backbone.", show_default="all in the cache")] = None,
    method: Annotated[
        list[str] | None,
        option(
            usage.METHOD, "gil, gil-paper or main; or your own, as MODULE:FUNCTION. Repeatable.", show_default="all"
        ),
    ] = None,
    changes: usage.ChangesOption = None,
    pretrain: Annotated[str | None, option(usage.METHOD, "The pre-training set, as for gil-train.")] = None,
    splits: usage.SplitsOption = None,
    seeds: usage.SeedsOption = 10,
    finished: usage.FinishedOption = None,
    device: usage.DeviceOption = "auto",
    published: usage.PublishedOption = None,
    scheduler: usage.SchedulerOption = None,
) -> None:
    """Redo the tables and figures of the GIL and MAIN papers, as far as the cache allows. A second run resumes."""
    common.prepare_for_training()
    from gil.bench.tables.layout import TablesOptions
    from gil.bench.tables.running import make_tables
    from gil.cache_format.schema import SAMPLE_CACHE

    cache, device = SAMPLE_CACHE if sample else cache, common.check_device(device)
    options = usage.gather(TablesOptions, locals(), methods=method, changes=common.parse_changes(changes))
    with common.progress_bar("fits") as progress:
        layouts = make_tables(options, say, progress)
    wanting: dict[str, list[str]] = {}
    for layout in layouts:
        for line in layout.missing:
            wanting.setdefault(line, []).append(layout.experiment.name)
    for line, names in wanting.items():
        say(f"Missing from {', '.join(names)}. {line}")
    say(f"Made: {', '.join(layout.experiment.name for layout in layouts if layout.panels) or 'none'}.")
    say(f"Open {out / 'report.html'}")


@app.command("own-classes", epilog=examples("gil-bench own-classes --sample --dataset hmdb51"))
def own_classes(
    cache: usage.CacheOption = Path("cache"),
    sample: usage.SampleOption = False,
    dataset: Annotated[str | None, option(COMMON, "Which dataset, if there are several.")] = None,
    backbone: Annotated[str | None, option(COMMON, "Which backbone, if there are several.")] = None,
    seeds: Annotated[int, option(COMMON, "How many draws of clips to average.", min=1, max=1000)] = 10,
    as_json: usage.JsonOption = False,
) -> None:
    """Compare the supervised model with a linear probe and three more rivals, at 2, 5, 10 and all clips of a class."""
    common.prepare_for_training()
    from gil.bench.own_classes import SHOTS, compare_on_own_classes
    from gil.cache_format.fusion import open_only_store
    from gil.cache_format.schema import SAMPLE_CACHE
    from gil.trainer.data.dataset import Dataset
    from gil.trainer.learning.learner import CPU

    store = open_only_store(SAMPLE_CACHE if sample else cache, backbone, dataset)
    with common.progress_bar("draws", on_stderr=True) as progress:
        report = compare_on_own_classes(Dataset(store, CPU), range(seeds), progress)
    if as_json:
        return typer.echo(json.dumps(asdict(report)))
    say(f"{store}: mean per-class top-1 on held-out groups, %, by the clips of each class")
    rows = [(name, *(f"{each:.1f}" for each in scores)) for name, scores in report.accuracies.items()]
    common.print_table(("method", *(str(count or "all") for count in SHOTS)), rows)
    if report.kept is not None:
        say(f"Of three or four classes it keeps {report.kept:.1f}%, and refuses {report.refused:.1f}% of the others.")


def _time_trainer(size: float, device: str, changes: list[str] | None, as_json: bool) -> None:
    from gil.bench.speed.training import measure_trainer_speed

    report = measure_trainer_speed(size, device, common.parse_changes(changes), ignore if as_json else say)
    if as_json:
        return typer.echo(json.dumps(asdict(report)))
    rows = [("baseline, extrapolated from one split", f"{report.baseline_seconds:.0f}", "", "")]
    rows += [
        (method, f"{timing.seconds:.1f}", _gigabytes(timing.peak_bytes), f"{report.ratios[method]:.1f}x")
        for method, timing in report.methods.items()
    ]
    common.print_table(("ten splits, ZSL and GZSL", "seconds", "peak memory", "over the baseline"), rows)
    say("Generated vectors: " + ", ".join(f"{count:,} of {name}" for name, count in report.clips.items()) + ".")
    say("gil-paper and the baseline: " + ", ".join(f"{name} {count}" for name, count in report.steps.items()) + ".")


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:.1f} GB"

"""gil-bench"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from gil.cli import common
from gil.cli.common import Precision, say
from gil.extract.backbones import DEFAULT_BACKBONE

app = common.create_app("Measure GIL against the alternatives.")

_RIVALS = {"recipe": "transformers recipe", "expert": "expert baseline", "video_features": "video_features"}


@app.command()
def speed(
    dataset: Annotated[str, typer.Option(help="As for gil-extract.")] = "ucf101",
    videos: common.VideosOption = None,
    backbone: common.BackboneOption = DEFAULT_BACKBONE,
    clips: Annotated[int, typer.Option(min=1, help="How many clips to time, taken at random.")] = 200,
    upscale: Annotated[
        int | None, typer.Option(min=64, max=4320, help="First encode the clips again at this height, such as 1080.")
    ] = None,
    precision: common.PrecisionOption = Precision.auto,
    device: common.DeviceOption = "auto",
    weights: common.WeightsOption = None,
    video_features: Annotated[
        Path | None, typer.Option(help="A checkout of v-iashin/video_features, to time with a CLIP --backbone.")
    ] = None,
    video_features_python: Annotated[Path | None, typer.Option(help="Its Python.", show_default="this one")] = None,
    as_json: common.JsonOption = False,
) -> None:
    """Time gil-extract beside the transformers recipe and an expert's use of stock parts, on the same clips."""
    with common.clear_errors():
        from gil.bench.speed import SpeedSettings, measure_speed

        settings = SpeedSettings(
            dataset=dataset,
            videos=videos,
            backbone=backbone,
            clips=clips,
            upscale=upscale and upscale // 2 * 2,
            precision=precision.value,
            device=common.check_device(device),
            weights=weights,
            video_features=video_features,
            video_features_python=video_features_python,
        )
        report = measure_speed(settings, (lambda _: None) if as_json else say)
    if as_json:
        figures = asdict(report)
        typer.echo(json.dumps(figures | figures.pop("rivals") | {"ratio": report.ratios.get("recipe")}))
        return
    table = Table("job", "seconds", "clips/s", "peak memory", "GIL is", box=box.SIMPLE_HEAD)
    for job, timing in (*report.rivals.items(), (f"gil-extract, {report.precision}", report.gil)):
        figures = {"seconds": timing.seconds, "rate": report.clips / timing.seconds}
        ratio = f"{report.ratios[job]:.2f}x as fast" if job in report.ratios else ""
        table.add_row(
            _RIVALS.get(job, job), *(f"{each:.1f}" for each in figures.values()), _gigabytes(timing.peak_bytes), ratio
        )
    common.console.print(table)
    say(f"{report.clips} clips on {report.device}; start-up, decoding and writing included.")
    say(f"Before that, a first use on one clip took {report.first_use.seconds:.1f} s.")
    say(f"A second run over the finished cache took {report.second_run.seconds:.1f} s.")
    share = report.clips / report.gil.seconds / report.ceiling
    say(
        f"The job reached {share:.0%} of the ceiling that {report.precision} products set: {report.ceiling:.1f}"
        " clips/s."
    )
    if report.mean_cosine is not None:
        say(f"Cosine to the recipe's vectors: mean {report.mean_cosine:.5f}, worst {report.worst_cosine:.5f}.")


@app.command()
def scale(
    rows: Annotated[int, typer.Option(min=10, max=5_000_000, help="Clips; 10 KB of disk each.")] = 650_000,
    as_json: common.JsonOption = False,
) -> None:
    """Time listing, resuming and loading at Kinetics-700's size and a tenth of it, on made-up data."""
    with common.clear_errors():
        from gil.bench.scale import STAGES, measure_scale

        reports = [measure_scale(count) for count in (rows // 10, rows)]
    if as_json:
        typer.echo(json.dumps(list(map(asdict, reports))))
        return
    table = Table("rows", *STAGES, "store", box=box.SIMPLE_HEAD)
    for report in reports:
        stages = (f"{timing.seconds:.1f} s, {_gigabytes(timing.peak_bytes)}" for timing in report.stages.values())
        table.add_row(f"{report.rows:,}", *stages, f"{report.files} files, {_gigabytes(report.stored_bytes)}")
    common.console.print(table)


def _gigabytes(count: int) -> str:
    return f"{count / 1e9:.1f} GB"

"""gil-bench"""

import json
from dataclasses import asdict
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from gil.cli import common
from gil.cli.common import Precision, say
from gil.extract.backbones import DEFAULT_BACKBONE

app = common.create_app("Measure GIL against the alternatives.")


@app.callback()
def main() -> None:
    """Keeps `speed` a subcommand: typer would promote an only command."""


@app.command()
def speed(
    dataset: Annotated[str, typer.Option(help="As for gil-extract.")] = "ucf101",
    videos: common.VideosOption = None,
    backbone: common.BackboneOption = DEFAULT_BACKBONE,
    clips: Annotated[int, typer.Option(min=1, help="How many clips to time, taken at random.")] = 200,
    precision: common.PrecisionOption = Precision.auto,
    device: common.DeviceOption = "auto",
    weights: common.WeightsOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Time gil-extract beside the transformers documentation's recipe, on the same clips."""
    with common.clear_errors():
        from gil.bench.speed import measure_speed

        note = (lambda _: None) if as_json else say
        report = measure_speed(
            dataset, videos, backbone, clips, precision.value, common.check_device(device), weights, note
        )
    if as_json:
        typer.echo(json.dumps(asdict(report) | {"ratio": report.ratio}))
        return
    table = Table("job", "seconds", "clips/s", "peak memory", box=box.SIMPLE_HEAD)
    for job, timing in (("transformers recipe, fp32", report.recipe), (f"gil-extract, {report.precision}", report.gil)):
        table.add_row(
            job, f"{timing.seconds:.1f}", f"{report.clips / timing.seconds:.1f}", f"{timing.peak_bytes / 1e9:.1f} GB"
        )
    common.console.print(table)
    say(f"{report.ratio:.2f}x as fast on {report.clips} clips, {report.device}, start-up and decoding included.")
    say(f"Cosine to the recipe's vectors: mean {report.mean_cosine:.5f}, worst {report.worst_cosine:.5f}.")

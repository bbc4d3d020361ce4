"""gil-extract"""

import atexit
import gc
import time
from pathlib import Path
from typing import Annotated

import typer

from gil.cache_format.errors import InputError
from gil.cli import common
from gil.cli.common import Precision, say
from gil.extract.backbones import DEFAULT_BACKBONE

app = common.create_app()


@app.command()
def main(
    dataset: Annotated[
        str, typer.Option(help="ucf101, hmdb51, kinetics400, kinetics600, or a name for your own clips.")
    ],
    backbone: common.BackboneOption = DEFAULT_BACKBONE,
    videos: common.VideosOption = None,
    cache: common.CacheOption = Path("cache"),
    lists: Annotated[Path | None, typer.Option(help="The official lists, if they are not beside the videos.")] = None,
    weights: common.WeightsOption = None,
    max_per_class: Annotated[int | None, typer.Option(min=1, help="Encode at most this many clips of a class.")] = None,
    precision: common.PrecisionOption = Precision.auto,
    device: common.DeviceOption = "auto",
    workers: Annotated[
        int | None, typer.Option(min=1, max=64, help="Decoding processes.", show_default="cores, up to 16")
    ] = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Try the clips that failed before.")] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Drop missing clips even if they are most of the store.")
    ] = False,
) -> None:
    """Encode a dataset's clips into the cache. A second run does only what is new or unfinished."""
    # Importing torch and transformers makes a million lasting objects. Collecting among them, then and
    # at exit, takes over a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    with common.clear_errors():
        from gil.cache_format import schema
        from gil.cli.cache import describe_failures
        from gil.extract.pipeline import ExtractSettings, extract

        started = time.monotonic()
        settings = ExtractSettings(
            dataset=dataset,
            backbone=backbone,
            videos=videos,
            cache=cache,
            lists=lists,
            weights=weights,
            max_per_class=max_per_class,
            precision=precision.value,
            device=common.check_device(device),
            workers=workers,
            retry_failed=retry_failed,
            prune=prune,
        )
        with common.progress_bar("clips") as progress:
            result = extract(settings, say, progress)
        store = result.store
        done = len(store.rows_with(schema.DONE))
        for line in describe_failures(store):
            say(line)
        if not done:
            raise InputError("No clip could be read. Check that the files above play, then give --retry-failed.")
        say(
            f"{store.path}: {done} clips of {len(store.classes)} classes ({result.encoded} encoded, "
            f"{done - result.encoded} kept, {result.removed} removed) in {time.monotonic() - started:.1f} s."
        )


if __name__ == "__main__":
    app()

"""gil-extract"""

import re
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gil.cache_format.errors import InputError
from gil.cache_format.names import some_of
from gil.cli import common, usage
from gil.cli.common import say
from gil.cli.usage import CLUSTER, COMMON, MACHINE, Precision, option
from gil.extract.backbones.registry import BACKBONES, DEFAULT_BACKBONE, NAME_FORMS

if TYPE_CHECKING:
    from gil.extract.pipeline import Extraction

app = usage.create_app()

_CLIPS, _VECTORS, _AGAIN = "Which clips", "What is stored", "Failures, and running again"
_EXAMPLES = "gil-extract --dataset mine --videos clips", "gil-extract --dataset ucf101 --backbone siglip2-b16"


class Decoder(StrEnum):
    pyav = "pyav"
    decord = "decord"


def _list_backbones(asked: bool) -> None:
    if not asked:
        return
    rows = [
        (name, str(each.preprocessing.frames), str(each.width), each.repository) for name, each in BACKBONES.items()
    ]
    rows += [(form, "", "", meaning) for form, meaning in NAME_FORMS.items()]
    common.print_table(("--backbone", "frames", "width", "weights"), rows)
    raise typer.Exit


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/([1-9]\d{0,4})", text)
    if not match or int(match[1]) > int(match[2]):
        raise InputError(f"--shard {text} is not i/N. Number N shards from 0 to N - 1, or from 1 to N.")
    return int(match[1]) % int(match[2]), int(match[2])


@app.command(epilog=usage.examples(*_EXAMPLES))
def main(
    dataset: Annotated[str, option(COMMON, "A name for your clips; or ucf101, hmdb51, kinetics400 or kinetics600.")],
    videos: usage.VideosOption = None,
    cache: usage.CacheFolderOption = Path("cache"),
    backbone: Annotated[
        list[str] | None, option(COMMON, "Repeatable, or a+b: each gets a store.", show_default=DEFAULT_BACKBONE)
    ] = None,
    _listing: Annotated[
        bool, option(COMMON, "List the backbones.", "--list-backbones", callback=_list_backbones, is_eager=True)
    ] = False,
    max_per_class: Annotated[int | None, option(_CLIPS, "Encode at most this many clips of a class.", min=1)] = None,
    lists: Annotated[Path | None, option(_CLIPS, "A public dataset's lists of clips, if not beside them.")] = None,
    label_map: Annotated[Path | None, option(_CLIPS, "The names of numbered classes, if not beside the clips.")] = None,
    views: Annotated[int, option(_VECTORS, "How many views of a clip to average.", min=1, max=16)] = 1,
    patch_tokens: Annotated[
        bool, option(_VECTORS, "Keep patch tokens, to score X-CLIP's own classifier.", "--patch-tokens")
    ] = False,
    retry_failed: Annotated[bool, option(_AGAIN, "Try the clips that failed before.", "--retry-failed")] = False,
    strict: Annotated[bool, option(_AGAIN, "Exit with 1 if any clip failed.", "--strict")] = False,
    prune: Annotated[bool, option(_AGAIN, "Delete the vectors of clips that are gone.", "--prune")] = False,
    clip_timeout: Annotated[
        float | None, option(_AGAIN, "Seconds allowed for a clip.", min=0.01, max=10**6, show_default="120 + 5 a MB")
    ] = None,
    device: Annotated[str, option(MACHINE, "auto, cpu, cuda (all GPUs) or cuda:N.")] = "auto",
    precision: usage.PrecisionOption = Precision.auto,
    workers: Annotated[
        int | None, option(MACHINE, "Processes that read videos.", min=1, max=128, show_default="cores, up to 32")
    ] = None,
    decoder: Annotated[Decoder, option(MACHINE, "What reads videos. Both give the same frames.")] = Decoder.pyav,
    weights: usage.SeveralWeightsOption = None,
    scheduler: usage.SchedulerOption = None,
    shard: Annotated[str | None, option(CLUSTER, "Encode one shard, for `gil-cache merge`.", metavar="i/N")] = None,
) -> None:
    """Encode a dataset's clips as vectors, in the cache. A second run does only what is new or unfinished."""
    common.spare_garbage_collection()
    from gil.extract.pipeline import ExtractSettings, extract
    from gil.extract.runtime.streaming import Machine

    started = time.monotonic()
    device = device if scheduler else common.check_device(device)
    machine = Machine(precision.value, device, workers, decoder.value, clip_timeout)
    options = usage.gather(ExtractSettings, locals(), backbones=backbone, shard=_parse_shard(shard) if shard else None)
    with common.progress_bar("clips") as progress:
        results = extract(options, say, progress)
    failures = max(_report(result, time.monotonic() - started, result is results[-1]) for result in results)
    if shard:
        say(f"When every shard has ended, run: gil-cache merge --cache {cache}")
    if strict and failures:
        raise InputError(f"{failures} clips failed, and --strict is set. The others are in the cache.")


def _report(result: "Extraction", seconds: float, with_left_out: bool) -> int:
    """Print a store's last lines, and return the number of its clips that could not be read."""
    from gil.cache_format import schema
    from gil.cli.cache import describe_failures, describe_labels

    store = result.store
    unreadable = [f"{clip} ({error})" for clip, error in result.unreadable.items()]
    done, failed = (len(store.rows_with(status)) for status in (schema.DONE, schema.FAILED))
    lines = describe_failures(store) + describe_labels(store)
    lines += [f"{some_of(clips, 3)}: {remark}." for remark, clips in result.remarks.items()]
    if with_left_out:
        lines += result.left_out
    if unreadable:
        lines.append(
            f"{len(unreadable)} clips keep their earlier vectors, because their files cannot be read now: "
            f"{some_of(unreadable, 3)}. Restore the files; --prune deletes the vectors."
        )
    if result.away:
        lines.append(
            f"{len(result.away)} clips are away from --videos: {some_of(result.away, 3)}. Their vectors and "
            "classes stay, and are trained on; --prune deletes them."
        )
    for line in lines:
        say(line)
    if failed and not done:
        raise InputError("No clip could be read. Check that the files above play, then give --retry-failed.")
    say(
        f"{store.path}: {done} clips of {len(store.classes)} classes ({result.encoded} encoded, "
        f"{done - result.encoded} kept, {result.removed} removed) in {seconds:.1f} s."
    )
    return failed + len(unreadable)


if __name__ == "__main__":
    app()

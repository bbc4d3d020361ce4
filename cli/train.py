"""gil-train"""

import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gil.cache_format.errors import InputError
from gil.cli import common, usage
from gil.cli.usage import COMMON, METHOD, SPLITS, option

if TYPE_CHECKING:
    from gil.trainer.protocols.protocol import TextTable

app = usage.create_app()

_TESTS, _TEACH = "How to test", "Improving a model"
_EXAMPLES = (
    "gil-train --sample",
    "gil-train --dataset mine --out run",
    "gil-train --sample --setting few-shot --shots 4",
    "gil-train --dataset ucf101 --splits official --setting zsl --setting few-shot",
    "gil-train --continue-from run --dataset more --out taught",
    "gil-train --continue-from run --rename step_3=sanding --out renamed",
)


@app.command(epilog=usage.examples(*_EXAMPLES))
def main(
    context: typer.Context,
    dataset: Annotated[
        list[str] | None, option(COMMON, "The dataset to train on. Repeatable.", show_default="all in the cache")
    ] = None,
    backbone: Annotated[
        list[str] | None, option(COMMON, "One, or a+b to fuse two. Repeatable.", show_default="each in the cache")
    ] = None,
    cache: usage.CacheOption = Path("cache"),
    sample: usage.SampleOption = False,
    out: Annotated[Path | None, option(COMMON, "The folder for scores and models.", show_default="in ./runs")] = None,
    overwrite: Annotated[bool, option(COMMON, "Replace an earlier run in --out.", "--overwrite")] = False,
    continue_from: Annotated[
        Path | None,
        option(_TEACH, "Teach this model the dataset's clips, of new classes and known ones.", metavar="MODEL"),
    ] = None,
    drop: Annotated[list[str] | None, option(_TEACH, "Take this class out of it. Repeatable.", metavar="CLASS")] = None,
    rename: Annotated[list[str] | None, option(_TEACH, "Rename a class of it. Repeatable.", metavar="OLD=NEW")] = None,
    protocols: Annotated[
        list[str] | None,
        option(
            _TESTS,
            "Such as supervised, zsl, gzsl, few-shot or continual-fixed; a wrong name lists them all. Repeatable.",
            "--setting",
            show_default="zsl, gzsl; and supervised, for your own dataset",
        ),
    ] = None,
    recalls: Annotated[
        list[float] | None, option(_TESTS, "Of two classes: find the threshold for this recall, in %.", "--recall")
    ] = None,
    false_alarms: Annotated[list[float] | None, option(_TESTS, "Or for this many false alarms, in %.")] = None,
    shots: Annotated[list[int] | None, option(_TESTS, "How many shots, in few-shot. Repeatable.", min=1)] = None,
    tasks: Annotated[int | None, option(_TESTS, "Tasks in a continual setting.", min=2, show_default="5")] = None,
    splits: usage.SplitsOption = None,
    seeds: usage.SeedsOption = 10,
    first_seed: Annotated[int, option(SPLITS, "The seed of the first random split.", min=0, max=10**9)] = 0,
    method: Annotated[
        list[str] | None,
        option(
            METHOD,
            "Such as gil, gil-paper, main, or your own as my_module:create; a wrong name lists them all. Repeatable.",
            show_default="gil",
        ),
    ] = None,
    changes: usage.ChangesOption = None,
    config: Annotated[Path | None, option(METHOD, "A TOML file of parameters. --set wins over it.")] = None,
    semantics: Annotated[str | None, option(METHOD, "The semantic source.", show_default="descriptions")] = None,
    pretrain: Annotated[
        str | None,
        option(
            METHOD,
            "The pre-training set: a dataset, texts or none.",
            show_default="kinetics400, if cached; and texts, for methods that need more",
        ),
    ] = None,
    keep_overlap: Annotated[
        bool, option(METHOD, "Keep pre-training classes that overlap the dataset's.", "--keep-overlap")
    ] = False,
    finished: usage.FinishedOption = None,
    device: usage.DeviceOption = "auto",
    published: usage.PublishedOption = None,
) -> None:
    """Train a model of the classes, and score it on clips or classes that it never saw. Run gil-extract first."""
    common.prepare_for_training()
    from gil.cache_format.schema import SAMPLE_CACHE
    from gil.predict.pictures import picture_apart
    from gil.trainer.options import TrainSettings
    from gil.trainer.output import summary, verdict
    from gil.trainer.output.run_folder import place_model
    from gil.trainer.protocols.supervised import Supervised
    from gil.trainer.run import train
    from gil.trainer.teach import ACCEPTED, continue_training, refuse_options

    typed = usage.list_typed_options(context)
    if sample and "cache" in typed:
        raise InputError("--sample and --cache each name a cache. Give one of them.")
    if semantics:
        changes = [*(changes or ()), f"semantics={semantics}"]
    cache, device = SAMPLE_CACHE if sample else cache, common.check_device(device)
    options = usage.gather(
        TrainSettings, locals(), methods=method, settings=protocols, changes=common.parse_changes(changes)
    )
    if continue_from:
        accepted = (*ACCEPTED, "sample", "continue_from", "drop", "rename")
        refuse_options(sorted(flag for name, flag in typed.items() if name not in accepted))
        if "published" in typed:
            common.say("--published has no effect: --continue-from reads no published file.")
        taught = continue_training(continue_from, options, common.say, drop or (), _parse_renames(rename or []))
        for entry in taught.results["results"]:
            _print_tables(Supervised.list_details(entry))
        scores = [line for entry in taught.results["results"] for line in verdict.describe_score(entry)]
        common.say("\n".join(scores or ["No clip could be held out, so it has no score."]))
        common.say(f"It is in {taught.models[0]}")
        return
    if drop or rename:
        raise InputError("--drop and --rename change a model. Name it with --continue-from.")
    with common.progress_bar("fits") as progress:
        run = train(options, common.say, progress, picture_apart)
    for data in run.results["data"]:
        common.say(f"\n{summary.describe_data(data)}")
        _print_tables(summary.list_tables(run.results, data))
        if remarks := [*summary.list_published_remarks(run.results, data), *summary.list_remarks(data)]:
            common.say("\n".join(remarks))
    common.say(f"\nResults, predictions, models and report.html are in {run.folder}")
    for entry in verdict.list_assessed(run.results):
        model = run.folder / place_model(entry["backbone"], entry["dataset"], entry["method"])
        if model in run.models:
            common.say("\n".join(["", *verdict.describe_score(entry)]))
            common.say(f"Use it with: {_spell_prediction(model if run.models[1:] else run.folder)}")


def _spell_prediction(model: Path) -> str:
    """`make demo` runs the commands of an environment that is not activated."""
    beside = Path(sys.argv[0]).with_name("gil-predict")
    command = str(beside) if beside.is_file() and not shutil.which("gil-predict") else "gil-predict"
    return shlex.join([command, "VIDEO", "--model", str(model)])


def _print_tables(tables: Iterable["TextTable"]) -> None:
    for table in tables:
        common.say(table.title)
        common.print_table(table.header, table.rows)


def _parse_renames(renames: list[str]) -> dict[str, str]:
    parsed: dict[str, str] = {}
    for rename in renames:
        old, _, new = rename.partition("=")
        if parsed.setdefault(old, new) != new:
            raise InputError(f"--rename gives {old} two names, {parsed[old]} and {new}. Keep one.")
    return parsed


if __name__ == "__main__":
    app()

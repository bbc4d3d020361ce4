"""gil-train"""

from pathlib import Path
from typing import Annotated

import typer

from gil.cache_format.errors import InputError
from gil.cli import common, usage
from gil.cli.usage import COMMON, METHOD, SPLITS, option

app = usage.create_app()

_TESTS = "How to test"
_EXAMPLES = (
    "gil-train --sample",
    "gil-train --dataset mine --out run",
    "gil-train --sample --setting few-shot --shots 4",
    "gil-train --dataset ucf101 --splits official --setting zsl --setting few-shot",
    "gil-train --continue-from run --dataset more --out taught",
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
        Path | None, option(COMMON, "Teach this model the dataset's new classes, and score nothing.", metavar="MODEL")
    ] = None,
    protocols: Annotated[
        list[str] | None,
        option(
            _TESTS,
            "Such as zsl, gzsl, few-shot, base-to-novel or continual-fixed; a wrong name lists them all. Repeatable.",
            "--setting",
            show_default="zsl, gzsl",
        ),
    ] = None,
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
    """Score a method on classes that it never saw, then save a model of all the classes. Run gil-extract first."""
    common.prepare_for_training()
    from gil.cache_format.schema import SAMPLE_CACHE
    from gil.trainer.options import TrainSettings
    from gil.trainer.output import summary
    from gil.trainer.run import train
    from gil.trainer.teach import ACCEPTED, continue_training, refuse_options

    typed = _list_typed_options(context)
    if sample and "cache" in typed:
        raise InputError("--sample and --cache each name a cache. Give one of them.")
    if semantics:
        changes = [*(changes or ()), f"semantics={semantics}"]
    cache, device = SAMPLE_CACHE if sample else cache, common.check_device(device)
    options = usage.gather(
        TrainSettings, locals(), methods=method, settings=protocols, changes=common.parse_changes(changes)
    )
    if continue_from:
        accepted = (*ACCEPTED, "sample", "continue_from")
        refuse_options(sorted(flag for name, flag in typed.items() if name not in accepted))
        if "published" in typed:
            common.say("--published has no effect: --continue-from reads no published file.")
        taught = continue_training(continue_from, options, common.say)
        common.say(f"It is in {taught.models[0]}")
        return
    with common.progress_bar("fits") as progress:
        run = train(options, common.say, progress)
    for data in run.results["data"]:
        common.say(f"\n{summary.describe_data(data)}")
        for table in summary.list_tables(run.results, data):
            common.say(table.title)
            common.print_table(table.header, table.rows)
        common.say("\n".join([*summary.list_published_remarks(run.results, data), *summary.list_remarks(data)]))
    common.say(f"\nResults, predictions, models and report.html are in {run.folder}")


def _list_typed_options(context: typer.Context) -> dict[str, str]:
    """Those on the command line, even at their default values: each parameter's name, and its flag."""
    sources = ((each, context.get_parameter_source(str(each.name))) for each in context.command.params)
    return {str(each.name): each.opts[0] for each, source in sources if source and source.name == "COMMANDLINE"}


if __name__ == "__main__":
    app()

"""gil-train"""

import os
from pathlib import Path
from typing import Annotated

import typer

from gil.cache_format.errors import InputError
from gil.cli import common

app = common.create_app()


@app.command()
def main(
    cache: common.CacheOption = Path("cache"),
    sample: Annotated[bool, typer.Option("--sample", help="Use the sample cache that ships with GIL.")] = False,
    dataset: Annotated[str | None, typer.Option(help="The target.", show_default="all in the cache")] = None,
    backbone: Annotated[str | None, typer.Option(show_default="all in the cache")] = None,
    method: Annotated[list[str] | None, typer.Option(help="gil or gil-paper. Repeats.", show_default="gil")] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option(help="zsl, gzsl, transductive, few-shot or forgetting. Repeats.", show_default="zsl, gzsl"),
    ] = None,
    splits: Annotated[
        str | None, typer.Option(help="A JSON file, xu, truze, er or all.", show_default="seeded halves")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="How many distinct splits.")] = 10,
    first_seed: Annotated[int, typer.Option(min=0, max=10**9, help="The seed of the first seeded split.")] = 0,
    shots: Annotated[int | None, typer.Option(min=1, help="Labelled clips of each unseen class, in few-shot.")] = None,
    semantics: Annotated[str | None, typer.Option(help="The semantic source.", show_default="descriptions")] = None,
    pretrain: Annotated[
        str | None, typer.Option(help="The pre-training set, or none.", show_default="kinetics400, if cached")
    ] = None,
    keep_overlap: Annotated[
        bool, typer.Option("--keep-overlap", help="Keep pre-training classes that overlap the target's.")
    ] = False,
    config: Annotated[Path | None, typer.Option(help="A TOML file of the recipe's settings.")] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="One of them. Repeats.")
    ] = None,
    published: common.PublishedOption = None,
    device: common.DeviceOption = "auto",
    out: Annotated[
        Path | None, typer.Option(help="The folder for results and models.", show_default="under ./runs")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run in --out.")] = False,
) -> None:
    """Train on cached vectors, and score on classes that training never saw."""
    # torch reads this once. Huge pages save gil-paper a third of its time, which went on page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    with common.clear_errors():
        from gil.cache_format.schema import SAMPLE_CACHE
        from gil.cli.results import print_results
        from gil.trainer.jobs import TrainSettings
        from gil.trainer.run import train

        if bare := [change for change in changes or () if "=" not in change]:
            raise InputError(f"--set {bare[0]} has no value. Write --set NAME=VALUE.")
        request = TrainSettings(
            cache=SAMPLE_CACHE if sample else cache,
            dataset=dataset,
            backbone=backbone,
            methods=tuple(method or ()),
            settings=tuple(setting or ()),
            splits=splits,
            seeds=seeds,
            first_seed=first_seed,
            shots=shots,
            pretrain=pretrain,
            keep_overlap=keep_overlap,
            config=config,
            changes=dict(change.split("=", 1) for change in changes or ())
            | ({"semantics": semantics} if semantics else {}),
            published=published,
            device=common.check_device(device),
            out=out,
            overwrite=overwrite,
        )
        with common.progress_bar("fits") as progress:
            run = train(request, progress)
        print_results(run.results)
        common.say(f"Results, predictions and models are in {run.folder}")

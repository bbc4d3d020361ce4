"""gil-cache"""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gil.cache_format.errors import CacheError
from gil.cache_format.names import some_of
from gil.cache_format.shared.place import Cache, parse_folder
from gil.cli import common, usage
from gil.cli.common import say
from gil.cli.usage import COMMON, examples, option
from gil.extract.texts.sentence_encoder import SENTENCE_MODEL

if TYPE_CHECKING:
    from gil.cache_format.reader import Store

app = usage.create_app(
    help="Look after the stores of a cache.", epilog=examples("gil-cache info"), no_args_is_help=True
)

_FAILURES_SHOWN = 20
_ENCODING = "How the class vectors are made"
_OnlyDataset = Annotated[str | None, option(COMMON, "Only this dataset's stores.")]
_OnlyBackbone = Annotated[str | None, option(COMMON, "Only this backbone's stores.")]
_Overwrite = Annotated[bool, option(COMMON, "Replace what is there.", "--overwrite")]


@app.command(epilog=examples("gil-cache info --dataset mine --failed"))
def info(
    cache: usage.CacheOption = Path("cache"),
    dataset: _OnlyDataset = None,
    backbone: _OnlyBackbone = None,
    failed: Annotated[bool, option(COMMON, "List every clip that could not be read.", "--failed")] = False,
) -> None:
    """Show what each store holds, and how it was made."""

    def show(store: "Store") -> None:
        failures = describe_failures(store, None if failed else _FAILURES_SHOWN)
        say("\n  ".join([*_describe(store), *describe_labels(store), *failures]))

    _for_each_store(cache, backbone, dataset, show)


@app.command(epilog=examples("gil-cache verify --cache cache"))
def verify(
    cache: usage.CacheOption = Path("cache"), dataset: _OnlyDataset = None, backbone: _OnlyBackbone = None
) -> None:
    """Read each store in full. Exits with 1 if one is damaged or unfinished."""

    def check(store: "Store") -> None:
        store.verify()
        say(f"{store}: ok ({_tally(store.table['status'])})")

    _for_each_store(cache, backbone, dataset, check)


@app.command("import", epilog=examples("gil-cache import mine.npz --dataset mine --backbone xclip-b32"))
def import_(
    file: Annotated[Path, typer.Argument(help="An .npz or .h5 file, or a folder of .mat files in the xlsa17 layout.")],
    dataset: Annotated[str, option(COMMON, "A name for these clips.")],
    backbone: usage.BackboneOption,
    cache: usage.CacheFolderOption = Path("cache"),
    overwrite: _Overwrite = False,
    weights: usage.WeightsOption = None,
) -> None:
    """Make a store from a file of vectors (`features`) and their classes (`labels`)."""
    from gil.extract.importing import import_file

    for store in import_file(file, cache, dataset, backbone, weights, overwrite):
        for line in describe_labels(store):
            say(line)
        say(f"{store.path}: {store.count} clips of {len(store.classes)} classes.")


@app.command(epilog=examples("gil-cache export mine.npz --dataset mine --no-frames"))
def export(
    file: Annotated[Path, typer.Argument(help="The .npz or .h5 file to write.")],
    cache: usage.CacheOption = Path("cache"),
    dataset: _OnlyDataset = None,
    backbone: _OnlyBackbone = None,
    overwrite: _Overwrite = False,
    frames: Annotated[bool, option(usage.OUTPUT, "Include each frame's vector.")] = True,
    half: Annotated[bool, option(usage.OUTPUT, "Round the clips' vectors to float16.", "--half")] = False,
) -> None:
    """Write one store's vectors to a file."""
    from gil.cache_format.fusion import open_only_store
    from gil.cache_format.transfer.exchange import export_store

    store = open_only_store(cache, backbone, dataset)
    count = export_store(store, file, frames=frames, half=half, overwrite=overwrite)
    say(f"{file}: {count} of the {store.count} clips of {store}.")


@app.command(epilog=examples("gil-cache merge", "gil-cache merge other_cache --cache cache"))
def merge(
    sources: Annotated[list[Path] | None, typer.Argument(help="Other caches.", show_default="its own shards")] = None,
    cache: usage.CacheFolderOption = Path("cache"),
    dataset: _OnlyDataset = None,
    backbone: _OnlyBackbone = None,
) -> None:
    """Join the shards that `gil-extract --shard` made, or other caches, into this one."""
    from gil.cache_format.transfer.merge import merge_caches

    for merged in merge_caches(list(map(parse_folder, sources or ())), cache, backbone, dataset):
        store = merged.store
        for line in describe_failures(store):
            say(line)
        if merged.namesakes:
            say(
                f"{len(merged.namesakes)} videos share their names with others, and are kept as "
                f"{some_of(merged.namesakes, 3)}."
            )
        if merged.disputed:
            say(
                f"{len(merged.disputed)} clips keep their labels, though another cache has others for them: "
                f"{some_of(merged.disputed, 3)}."
            )
        say(f"{store.path}: {store.count} clips ({_tally(store.column('status'))}).")


@app.command("add-semantics", epilog=examples("gil-cache add-semantics my_descriptions.json --dataset mine"))
def add_semantics(
    source: Annotated[
        str, typer.Argument(help="A file of descriptions or class vectors; or er, stories, word2vec, sentence, xclip.")
    ],
    cache: usage.CacheFolderOption = Path("cache"),
    dataset: _OnlyDataset = None,
    backbone: _OnlyBackbone = None,
    name: Annotated[str | None, option(COMMON, "What to call it.", show_default="the source's name")] = None,
    sentence_encoder: Annotated[
        bool, option(_ENCODING, "Use a sentence encoder, not the text tower.", "--sentence-encoder")
    ] = False,
    sentence_model: Annotated[str, option(_ENCODING, "Which one: a Hugging Face name or a folder.")] = SENTENCE_MODEL,
    aligned: Annotated[
        bool | None,
        option("Vectors from a file", "Say if they are aligned.", "--aligned/--not-aligned", show_default="found out"),
    ] = None,
    weights: usage.WeightsOption = None,
    published: usage.PublishedOption = None,
) -> None:
    """Add a semantic source to the stores, such as your own descriptions of the classes. No video is read."""
    from gil.extract import semantics

    options = usage.gather(semantics.SemanticOptions, locals())
    if source.lower() == "xclip":
        semantics.add_xclip_classifier(options, say)
    else:
        stored_as = semantics.add_semantics(options, say)
        say(f"Train on it with: gil-train --semantics {stored_as}")


@app.command(epilog=examples("gil-cache describe --server http://localhost:8000/v1 --model my-model"))
def describe(
    server: Annotated[
        str, option(COMMON, "An OpenAI-compatible server. Its key, if any, is read from GIL_API_KEY.", metavar="URL")
    ],
    model: Annotated[str, option(COMMON, "The language model, as the server names it.", metavar="NAME")],
    cache: usage.CacheFolderOption = Path("cache"),
    dataset: Annotated[str | None, option(COMMON, "Whose classes.", show_default="the only one")] = None,
    out: Annotated[
        Path | None, option(COMMON, "The file to write or to complete.", show_default="DATASET_descriptions.json")
    ] = None,
    keep_shipped: Annotated[
        bool, option(COMMON, "Leave out the classes that GIL has descriptions for.", "--keep-shipped")
    ] = False,
    timeout: Annotated[float, option(COMMON, "Seconds to wait for each reply.", min=0.1, max=86400)] = 300,
) -> None:
    """Have a language model describe the classes, into a file that you can edit. Only their names are sent."""
    from gil.extract import describing

    result = describing.describe(usage.gather(describing.DescribeOptions, locals()), say)
    if not result.file.exists():
        say("GIL has descriptions for every class. Nothing was sent.")
        return
    command = ["gil-cache", "add-semantics", str(result.file), "--cache", str(cache), "--dataset", result.dataset]
    say(f"{result.file}: {len(result.added)} classes added. Read it, and correct what is wrong.")
    say(f"Then run: {shlex.join(command)}")


def describe_failures(store: "Store", most: int | None = _FAILURES_SHOWN) -> list[str]:
    from gil.cache_format.schema import FAILED

    rows = store.rows_with(FAILED)
    if not len(rows):
        return []
    clips, errors = store.column("clip")[rows], store.column("error")[rows]
    lines = [f"{len(rows)} clips failed ({_tally(error.partition(':')[0] for error in errors)}):"]
    lines += [f"  {clip}: {error}" for clip, error in zip(clips[:most], errors, strict=False)]
    if most is not None and len(rows) > most:
        lines.append("  `gil-cache info --failed` lists them all.")
    return lines


def describe_labels(store: "Store") -> list[str]:
    """A line each on the clips that have no class, and those that have several."""
    clips, lines = store.column("clip"), []
    kinds = {"no class": store.column("label") == "", "several classes": store.column("other_labels") != ""}
    for kind, is_such in kinds.items():
        if count := is_such.sum():
            lines.append(f"{count} {'clip has' if count == 1 else 'clips have'} {kind}: {some_of(clips[is_such], 3)}.")
    return lines


def _for_each_store(cache: Cache, backbone: str | None, dataset: str | None, act: Callable[["Store"], None]) -> None:
    """One bad store does not hide the others."""
    from gil.cache_format.fusion import locate_stores, open_path

    faults = 0
    for path in locate_stores(cache, backbone, dataset):
        try:
            act(open_path(path))
        except CacheError as error:
            common.complain(error)
            faults += 1
    raise typer.Exit(1 if faults else 0)


def _describe(store: "Store") -> list[str]:
    table, provenance = store.table, store.provenance
    away = table["away"].sum()
    encoder = ", ".join(f"{key} {value}" for key, value in provenance.encoder.items())
    away_note = f"; the files of {away} are away" if away else ""
    shapes = [f"{name} {' x '.join(map(str, shape))}" for name, shape in store.vector_shapes.items()]
    return [
        str(store),
        f"clips      {len(table['clip'])} ({_tally(table['status'])}){away_note}",
        f"classes    {len(store.classes)}",
        f"groups     {len(set(table['group']) - {''})}",
        f"subsets    {_tally(table['subset']) or 'none'}",
        "vectors    " + ", ".join(shapes),
        "texts      " + ", ".join(f"{source} ({store.read_text(source).about['about']})" for source in store.sources),
        f"precision  {_tally(table['precision']) or 'unknown'}",
        f"encoder    {encoder or 'unknown (imported)'}",
        *(f"run        {run['weights']}, {run['precision']}, {run['device']}" for run in provenance.runs),
    ]


def _tally(values: Iterable[str]) -> str:
    return ", ".join(f"{count} {value}" for value, count in Counter(values).most_common() if value)

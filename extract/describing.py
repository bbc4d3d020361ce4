"""Having a language model describe a dataset's classes, into a file that the user can edit."""

import json
from dataclasses import dataclass
from pathlib import Path

from gil.cache_format.callbacks import Note, ignore
from gil.cache_format.errors import InputError
from gil.cache_format.files import parse_json, write_text
from gil.cache_format.names import class_key, some_of
from gil.cache_format.negation import list_negatives
from gil.cache_format.reader import Store, find_stores
from gil.extract.csv_files import read_text
from gil.extract.texts.asking import SENTENCES, ask_for_sentences
from gil.extract.texts.chat_server import ChatServer, UnusableReply
from gil.extract.texts.semantic_files import read_descriptions
from gil.extract.texts.shipped_descriptions import find_descriptions


@dataclass(frozen=True)
class DescribeOptions:
    server: str  # the base URL of an OpenAI-compatible API
    model: str
    cache: Path = Path("cache")
    dataset: str | None = None
    out: Path | None = None  # ./<dataset>_descriptions.json if not given
    keep_shipped: bool = False  # leave out the classes that GIL has descriptions for
    timeout: float = 300  # seconds, for each reply


@dataclass(frozen=True)
class Described:
    dataset: str
    file: Path  # which exists, unless `keep_shipped` left nothing to ask
    added: list[str]  # the classes that this run described


def describe(options: DescribeOptions, note: Note = ignore) -> Described:
    """Add to the file the classes that it lacks, each as soon as it is answered. Only their names are sent."""
    server = ChatServer(options.server, options.model, options.timeout, note)
    dataset, classes = _list_classes(options.cache, options.dataset)
    file = options.out or Path(f"{dataset}_descriptions.json")
    if file.suffix.lower() != ".json":
        raise InputError(f"{file} is not a .json file. Give --out a name that ends in .json.")
    settled = _list_keys(file)
    settled |= {class_key(classes[place]) for place in list_negatives(classes)}  # which have no one look
    if options.keep_shipped:
        settled |= set(map(class_key, find_descriptions(dataset, classes)))
    missing = [name for name in classes if class_key(name) not in settled]

    added: list[str] = []
    failures: list[str] = []
    for number, name in enumerate(missing, 1):
        try:
            sentences = ask_for_sentences(server, name)
        except UnusableReply as reason:
            failures.append(f"{name} ({reason})")
            note(f"{number}/{len(missing)} {name}: {reason}.")
            continue
        except InputError as error:
            if added:
                raise InputError(f"{error} What was finished is in {file}, and is not asked for again.") from None
            raise
        if class_key(name) not in _list_keys(file):  # the user may have written it meanwhile
            _append(file, name, sentences)
            added.append(name)
        shortfall = f", and not {SENTENCES}. Add some yourself" if len(sentences) < SENTENCES else ""
        note(f"{number}/{len(missing)} {name}: {len(sentences)} sentences{shortfall}.")
    if failures:
        raise InputError(
            f"No descriptions came for {some_of(failures)}. Write them in {file} yourself, or run the command again "
            "with another --model: it asks only for the classes that the file lacks."
        )
    return Described(dataset, file, added)


def _list_classes(cache: Path, dataset: str | None) -> tuple[str, list[str]]:
    """Of one dataset, under all its backbones."""
    stores = [Store(path) for path in find_stores(cache, dataset=dataset)]
    if len(datasets := sorted({store.dataset for store in stores})) > 1:
        raise InputError(f"{cache} holds {some_of(datasets)}. Choose with --dataset.")
    return datasets[0], sorted({name for store in stores for name in store.classes if name})


def _list_keys(file: Path) -> set[str]:
    """Of the classes that the file names, also those whose texts the user has taken out."""
    if not file.exists():
        return set()
    read_descriptions(file)  # refuses any other JSON
    return set(map(class_key, parse_json(read_text(file), file)))


def _append(file: Path, name: str, sentences: list[str]) -> None:
    """As text, so that the rest keeps the user's layout."""
    start = read_text(file).rstrip().removesuffix("}").rstrip() if file.exists() else "{"
    comma = "" if start.endswith("{") else ","
    entry = json.dumps({name: sentences}, indent=2, ensure_ascii=False).removeprefix("{")
    write_text(file.resolve(), f"{start}{comma}{entry}\n")

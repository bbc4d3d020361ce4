"""Generated videos and stores, and a way to run the commands."""

import csv
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer
from pathlib import Path

import av
import numpy as np
from typer.testing import CliRunner

from gil.cache_format import schema
from gil.cache_format.pretraining_texts import TEXT_CLASSES
from gil.cache_format.reader import Store
from gil.cache_format.writer import open_writer
from gil.cli import bench, cache, extract, predict, train

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
COMMANDS = {"extract": extract.app, "cache": cache.app, "train": train.app, "predict": predict.app, "bench": bench.app}


# Settings that make gil-paper quick.
SMALL = [
    part
    for change in (
        "hidden=32",
        "encoder_steps=30",
        "generator_steps=2",
        "head_steps=3",
        "test_steps=5",
        "batch_size=32",
    )
    for part in ("--set", change)
]
NAMES = [f"class{index:02}" for index in range(8)]  # of `make_vectors()`


def run(command, *arguments):
    """The output of a command that must succeed."""
    result = CliRunner().invoke(COMMANDS[command], list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def refusal(command, *arguments):
    """The one message of a command that must fail without a traceback."""
    result = CliRunner().invoke(COMMANDS[command], list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 1, result.output
    assert sum(line.startswith("Error: ") for line in result.stderr.splitlines()) == 1, result.output
    return result.stderr


def with_options(arguments, *changes):
    """`arguments`, with the options in `changes` put in the place of those of the same name."""
    return [part for pair in (dict(pairs_of(arguments)) | dict(pairs_of(changes))).items() for part in pair]


def pairs_of(arguments):
    return zip(arguments[::2], arguments[1::2], strict=True)


def train(*arguments, out="out"):
    run("train", *arguments, "--out", out, "--overwrite")
    with Path(out, "predictions.csv").open(encoding="utf-8", newline="") as file:
        return json.loads(Path(out, "results.json").read_text()), list(csv.DictReader(file))


def means(results, method, setting):
    (entry,) = (each for each in results["results"] if (each["method"], each["setting"]) == (method, setting))
    return {name: metric["mean"] for name, metric in entry["metrics"].items()}


def write_split(seen=NAMES[:4], unseen=NAMES[4:]):
    Path("split.json").write_text(json.dumps([{"seen": seen, "unseen": unseen}]))
    return "--splits", "split.json"


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in files}


@contextmanager
def serve(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_video(path, seed=0, frames=12, codec="mpeg4", options=None, prepare=lambda container, stream: None):
    """`frames` is a count of frames of random blocks, or an array [frames, height, width, 3]."""
    if isinstance(frames, int):
        frames = np.random.default_rng(seed).integers(256, size=(frames, 3, 4, 3)).repeat(16, 1).repeat(16, 2)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=30)
        stream.cctx.height, stream.cctx.width = frames.shape[1:3]
        prepare(container, stream)
        for frame in frames.astype(np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return path


def contents(path=Path("cache/xclip-b32/own.zarr")):
    """All that a sound store holds, for comparing two."""
    store = Store(Path(path))
    store.verify()
    vectors = [store.read_vectors(store.rows_with("done"), name) for name in store.vector_shapes]
    vectors += [store.read_text(source).vectors for source in store.sources]
    return {name: column.tolist() for name, column in store.table.items()}, [each.tobytes() for each in vectors]


def start(command, *arguments, **options):
    """A command in a process of its own."""
    # A background job, as CI may be, passes on that Ctrl-C is ignored.
    launch = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    launch += f"from gil.cli.{command} import app; app()"
    return subprocess.Popen([sys.executable, "-c", launch, *map(str, arguments)], text=True, **options)


def kill(process):
    """With all that it has started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def cosines(first, second):
    first, second = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    return (first * second).sum(-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)


def make_vectors(classes=8, clips=15, width=24, seed=0, prefix="class"):
    """Clusters around text vectors, as `make_store` takes them. Three clips share a group."""
    random = np.random.default_rng(seed)
    texts = random.normal(size=(classes, width)) + 3
    labels = np.arange(classes).repeat(clips)
    names = np.array([f"{prefix}{index:02}" for index in range(classes)])
    return {
        "features": (texts + 0.4 * random.normal(size=texts.shape))[labels] + random.normal(size=(len(labels), width)),
        "texts": texts,
        "label": names[labels],
        "group": [f"g{row // 3}" for row in range(len(labels))],
    }


def make_pretraining_texts(width=24, seed=9):
    """Like the texts of `make_vectors`, for `make_store`."""
    return (np.random.default_rng(seed).normal(size=(len(TEXT_CLASSES), 1, width)) + 3).repeat(2, axis=1)


def make_store(
    dataset="toy",
    backbone="xclip-b32",
    *,
    features,
    texts,
    frames=None,
    proposed_splits=None,
    sentences=None,
    pretraining_texts=None,
    **columns,
):
    """In ./cache. `texts` has a row for each class, in sort order."""
    count = len(features)
    table = schema.create_table(
        **({"clip": [f"{row}.mp4" for row in range(count)], "status": ["done"] * count} | columns)
    )
    vectors = {"features": features} | ({} if frames is None else {"frame_features": frames})
    text = schema.TextVectors(texts, {"about": "made up", "aligned": True}, sentences)
    path = schema.store_path(Path("cache"), backbone, dataset)
    with open_writer(path) as writer:
        writer.create(
            table,
            schema.Provenance({}),
            {name: values.shape[1:] for name, values in vectors.items()},
            lambda name, rows: vectors[name][rows],
            {"names": text, "descriptions": text},
            proposed_splits,
            pretraining_texts=pretraining_texts,
        )
    return Store(path)

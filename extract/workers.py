"""Decoding in worker processes, so that a crash or a hang in native code costs one clip."""

import multiprocessing
import queue
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from gil.extract.backbones import Preprocessing
from gil.extract.decode import Decoded, decode_clip

Decode = Callable[[Path, Preprocessing], Decoded]


def deadline_seconds(path: Path) -> float:
    """Far above what a sound file of this size takes on a busy machine."""
    return 120 + 5 * path.stat().st_size / 2**20


class DecoderPool:
    """`decode` may be called from several threads, and blocks until a worker has answered."""

    def __init__(self, size: int, preprocessing: Preprocessing, decode: Decode = decode_clip) -> None:
        self._workers = [_Worker(preprocessing, decode) for _ in range(size)]
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def decode(self, path: Path) -> Decoded:
        worker = self._idle.get()
        try:
            return worker.decode(path)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


class _Worker:
    def __init__(self, preprocessing: Preprocessing, decode: Decode) -> None:
        self._job = (preprocessing, decode)
        self._closed = self._ready = False
        self._start()

    def decode(self, path: Path) -> Decoded:
        try:
            deadline = deadline_seconds(path)
        except OSError as error:
            return Decoded(None, error=f"unreadable: {error.strerror}")
        if not self._ready:
            # A worker that cannot even start is a fault of the program, and no clip is to blame.
            self._ready = self._connection.recv()
        try:
            self._connection.send(path)
            if self._connection.poll(deadline):
                return self._connection.recv()
            reason = f"timed out: not decoded in {deadline:.0f} s"
        except (EOFError, OSError):
            reason = "the decoder crashed"
        self._process.kill()
        self._process.join()
        if not self._closed:
            self._start()
        return Decoded(None, error=reason)

    def close(self) -> None:
        self._closed = True
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        # Not forked: the parent has threads, and may have a GPU context.
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process: BaseProcess = context.Process(target=_serve, args=(theirs, *self._job), daemon=True)
        self._process.start()
        self._ready = False
        theirs.close()


def _serve(connection: Connection, preprocessing: Preprocessing, decode: Decode) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    with suppress(EOFError, ConnectionError):  # the parent is gone
        connection.send(True)
        while True:
            connection.send(decode(connection.recv(), preprocessing))

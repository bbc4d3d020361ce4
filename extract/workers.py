"""Decoding in worker processes, so that a crash or a hang in native code costs one clip.

They are plain subprocesses: multiprocessing cannot start any under a Dask worker or an unguarded script.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, cast

from gil.cache_format.errors import GilError
from gil.extract.decode import Decoded, Request, decode_clip

Decode = Callable[[Request], Decoded]


class DecoderPool:
    """Each thread that calls `decode` gets a worker of its own, and blocks until that has answered."""

    def __init__(self, timeout: float | None = None, decode: Decode = decode_clip) -> None:
        self._timeout, self._decode = timeout, decode
        self._workers: list[_Worker] = []
        self._own, self._lock, self._closed = threading.local(), threading.Lock(), False

    def decode(self, request: Request) -> Decoded:
        # Far above what a sound file of this size takes on a busy machine.
        deadline = self._timeout or 120 + 5 * request.source.stamp()[0] / 2**20
        if not hasattr(self._own, "worker"):
            with self._lock:
                if self._closed:
                    return Decoded(error="the run was stopped")
                self._own.worker = _Worker(self._decode)
                self._workers.append(self._own.worker)
        return self._own.worker.decode(request, deadline)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.close()


class _Worker:
    def __init__(self, decode: Decode) -> None:
        self._decode, self._closed, self._lock = decode, False, threading.Lock()
        self._ready = False
        self._start()

    def decode(self, request: Request, deadline: float) -> Decoded:
        if not self._ready:
            # A worker that cannot even start is a fault of the installation, and no clip is to blame.
            self._ready = bool(self._answers.read(1))
            if not self._ready:
                raise GilError("A decoding process could not start. Check the free memory, and that `av` imports.")
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self._process.kill()

        timer = threading.Timer(deadline, give_up)
        timer.daemon = True
        timer.start()
        try:
            pickle.dump((self._decode, request), self._requests)
            self._requests.flush()
            decoded: Decoded | None = pickle.load(self._answers)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            decoded = None
        timer.cancel()
        timer.join()
        if late.is_set() or not decoded:
            with self._lock:
                self._stop()
                if not self._closed:
                    self._start()
        reason = f"timed out: not decoded in {deadline:.0f} s" if late.is_set() else "the decoder crashed"
        return decoded or Decoded(error=reason)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self._requests, self._answers = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        self._ready = False

    def _stop(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._requests.close()
        self._answers.close()


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing that a library prints gets among the answers
    jobs: queue.SimpleQueue[tuple[Decode, Request]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:  # the parent is gone: end at once, even in the middle of a clip
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    answers.write(b"!")
    while True:
        answers.flush()
        decode, request = jobs.get()
        pickle.dump(decode(request), answers, protocol=5)


if __name__ == "__main__":
    _serve()

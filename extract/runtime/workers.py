"""Decoding in worker processes, so that a crash or a hang in native code costs one clip.

They are plain subprocesses: multiprocessing cannot start any under a Dask worker or an unguarded script.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import av

from gil.cache_format.errors import GilError
from gil.extract.video.decode import Decoded, Request, decode_clip
from gil.extract.video.sources import Source

Decode = Callable[[Request], Decoded]

CRASHED = "the decoder crashed"
_MOST_WORKERS = 32  # about 80 MB each
_REINSTALL = "Reinstall GIL (`make install`), and report this if it stays."


class WorkerLost(Exception):
    """A job crashed its process, or outlasted its deadline. The message is the reason that a store keeps."""


def count_workers(cores: int | None = None) -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores or usable, _MOST_WORKERS)


class DecoderPool:
    """Each thread that calls it gets a worker of its own, and blocks until that has answered."""

    def __init__(self, timeout: float | None = None, decode: Decode = decode_clip) -> None:
        self._timeout, self._decode = timeout, decode
        self._workers: list[_Worker] = []
        self._own, self._lock, self._closed = threading.local(), threading.Lock(), False

    def decode(self, request: Request) -> Decoded:
        try:
            return self.run(partial(self._decode, request), request.source)
        except WorkerLost as lost:
            if str(lost) == CRASHED and not self._closed:
                self._require_working_decoder(request)
            return Decoded(error=str(lost))

    def run[T](self, job: Callable[[], T], source: Source) -> T:
        """A job that reads `source`, and answers for its faults. So whatever it raises is GIL's, and stops the run."""
        if not hasattr(self._own, "worker"):
            with self._lock:
                if self._closed:
                    raise WorkerLost("the run was stopped")
                self._own.worker = _Worker()
                self._workers.append(self._own.worker)
        # Far above what a sound file of this size takes on a busy machine.
        deadline = self._timeout or 120 + 5 * source.stamp().size / 2**20
        answer = self._own.worker.ask(job, deadline)
        if isinstance(answer, GilError):
            raise answer
        if isinstance(answer, RuntimeError):
            raise GilError(f"GIL itself failed while reading {source.path}:\n{answer}{_REINSTALL}")
        return answer

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.close()

    def _require_working_decoder(self, request: Request) -> None:
        """A library that is broken, or built for another CPU, crashes on every clip."""
        try:
            self.run(partial(_decode_own_clip, self._decode, request), request.source)
        except WorkerLost as lost:
            if str(lost) == CRASHED:
                raise GilError(f"The decoder crashes even on a clip of GIL's own making. {_REINSTALL}") from None


class _Worker:
    def __init__(self) -> None:
        self._closed, self._lock = False, threading.Lock()
        self._start()

    def ask(self, job: Callable[[], Any], deadline: float) -> Any:
        self._wait_until_ready()
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self._process.kill()

        timer = threading.Timer(deadline, give_up)
        timer.daemon = True
        timer.start()
        answers = []
        with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
            # Twice, so that the worker can report a job that it cannot load.
            pickle.dump(pickle.dumps(job), self._requests)
            self._requests.flush()
            answers.append(pickle.load(self._answers))
        timer.cancel()
        timer.join()
        if late.is_set() or not answers:
            with self._lock:
                self._stop()
                if not self._closed:
                    self._start()
        if not answers:
            raise WorkerLost(f"timed out: not decoded in {deadline:.0f} s" if late.is_set() else CRASHED)
        return answers[0]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self._requests, self._answers = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        self._complaints = cast(IO[bytes], self._process.stderr)
        self._ready = False

    def _wait_until_ready(self) -> None:
        if not self._ready:
            complaints = self._complaints.read().decode(errors="replace")  # a worker closes it once it has started
            self._ready = bool(self._answers.read(1))
            if not self._ready:
                raise GilError(f"A decoding process could not start.\n{complaints}Check the free memory. {_REINSTALL}")

    def _stop(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._requests.close()
        self._answers.close()
        self._complaints.close()


def _decode_own_clip(decode: Decode, like: Request) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plain.avi")
        with av.open(path, "w") as container:
            stream = container.add_stream("mpeg4")
            container.mux(stream.encode(av.VideoFrame(stream.cctx.width, stream.cctx.height)) + stream.encode())
        decode(replace(like, source=Source(path)))


def serve() -> None:
    """The life of a worker."""
    answers, nowhere = os.fdopen(os.dup(1), "wb"), os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):  # nothing that a library prints gets among the answers
        os.dup2(nowhere, descriptor)
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()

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
        try:
            answer = pickle.loads(jobs.get())()
        except GilError as error:
            answer = error
        except Exception:  # it may not survive pickling itself
            answer = RuntimeError(traceback.format_exc())
        pickle.dump(answer, answers, protocol=5)

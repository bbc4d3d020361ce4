"""Keeping torch's threads from spinning while they wait for one whose core another program has taken.

OpenMP reads its variables as torch loads, which in a user's program is before GIL is called. But GNU's, which Linux
builds use, also stops spinning while it has more threads than there are CPUs, so teams that only sleep will do.
They are kept only while the cores are contended: on a quiet machine, spinning saves a third of a run's time.
"""

import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

_LOOK_SECONDS = 0.1
_CONTENDED_SHARE = 0.3  # of a look, spent by our threads in the queue for a core
_SLEEPY_SECONDS = 1.0  # until the next look


@contextmanager
def sharing_cores() -> Iterator[None]:
    helpers = torch.get_num_threads() - 1  # that a team adds
    if sys.platform != "linux" or not helpers or {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(max((os.cpu_count() or 1) // helpers, 1), done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _watch(teams: int, done: threading.Event) -> None:
    while not done.is_set():
        if _is_contended(done):
            with _sleeping_teams(teams):
                done.wait(_SLEEPY_SECONDS)


def _is_contended(done: threading.Event) -> bool:
    """Also if the kernel does not say."""
    before = _read_queueing_seconds()
    done.wait(_LOOK_SECONDS)
    queued = sum(seconds - before.get(thread, seconds) for thread, seconds in _read_queueing_seconds().items())
    return not any(before.values()) or queued > _CONTENDED_SHARE * _LOOK_SECONDS


def _read_queueing_seconds() -> dict[Path, float]:
    """For each of our threads, how long it has been ready to run but without a core."""
    seconds = {}
    with suppress(OSError):
        for thread in Path("/proc/self/task").iterdir():
            with suppress(OSError):  # it may have ended
                seconds[thread] = int((thread / "schedstat").read_text().split()[1]) / 1e9
    return seconds


@contextmanager
def _sleeping_teams(count: int) -> Iterator[None]:
    all_started = threading.Barrier(count)

    def start_team(_: int) -> None:
        all_started.wait()  # so that each has a thread of its own, with which its team ends
        torch.zeros(2**16).add_(1)

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(start_team, range(count)))
        yield

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from random_weights import save_random_weights
from support import kill, wait_until, write_video

from gil.extract.backbones.registry import BACKBONES
from gil.extract.runtime.cluster import connect

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIL_HOME", str(tmp_path / ".gil"))
    monkeypatch.delenv("GIL_PUBLISHED", raising=False)


@pytest.fixture(autouse=True)
def _ordinary_priority():
    """As root, the AV1 encoder leaves its caller at real-time priority, which starves the other test processes."""
    yield
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A small random model with the interface of xclip-b32."""
    return save_random_weights(BACKBONES["xclip-b32"], tmp_path_factory.mktemp("weights"))


@pytest.fixture
def videos(tmp_path):
    """Four classes of two clips."""
    for index in range(8):
        write_video(tmp_path / "videos" / ("jump", "run", "sit", "wave")[index // 2] / f"{index}.mp4", seed=index)
    return tmp_path / "videos"


@pytest.fixture
def options(videos, weights):
    """For gil-extract. They make cache/xclip-b32/own.zarr."""
    return "--dataset", "own", "--videos", videos, "--weights", weights, "--workers", 1


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("GIL_TEST_DATA", "unset"))
    assert folder.is_absolute() and (folder / "clips").is_dir(), "set GIL_TEST_DATA: see docs/development.md"
    return folder


@pytest.fixture
def cluster():
    """The scheduler's address, and its two workers' processes."""
    with ExitStack() as stack:

        def launch(*arguments):
            local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            command = [sys.executable, "-m", "dask", *arguments, *local]
            process = subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL)
            stack.callback(kill, process)
            return process

        launch("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        wait_until(lambda: Path("scheduler.json").exists() and Path("scheduler.json").read_text().endswith("}"))
        address = json.loads(Path("scheduler.json").read_text())["address"]
        workers = [launch("worker", address, "--nthreads", "1") for _ in range(2)]
        with connect(address) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers

"""Single files from the web, downloaded once."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pooch

from gil.cache_format.files import user_folder


def download(url: str, place: Path, sha256: str | None = None) -> Path:
    """To `place` within the user's folder. If that cannot be written, the file lasts only for this run."""
    file = user_folder() / place
    if not file.is_file():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=file.parent).close()
        except OSError:
            file = _get_temporary_folder() / place
    pooch.get_logger().setLevel("WARNING")
    return Path(pooch.retrieve(url, sha256 and f"sha256:{sha256}", file.name, file.parent))


@cache
def _get_temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="gil-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)

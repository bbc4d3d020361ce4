"""Thumbnails from a process of their own, so that a training run loads no decoder, and no broken file can end it."""

import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from gil.cache_format.fusion import FusedStore
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows

_MOST_SECONDS = 60


def picture_apart(store: Store, rows: Rows) -> dict[int, bytes]:
    """As `make_thumbnails`. Imported clips, and those of a zip or a URL, have no videos at hand."""
    part, places = store.placed[0] if isinstance(store, FusedStore) else (store, None)
    asked = dict(zip((rows if places is None else places[rows]).tolist(), rows.tolist(), strict=True))
    if type(part) is Store and (part.column("origin")[list(asked)] != "").any():
        command = [sys.executable, "-P", "-m", __name__, str(part.path.absolute()), *map(str, asked)]
        with suppress(subprocess.SubprocessError):
            made = subprocess.run(command, capture_output=True, check=True, timeout=_MOST_SECONDS)
            return {asked[row]: jpeg for row, jpeg in pickle.loads(made.stdout).items()}
    return {}


if __name__ == "__main__":
    import numpy as np

    from gil.predict.thumbnails import make_thumbnails

    pickle.dump(make_thumbnails(Store(Path(sys.argv[1])), np.array(sys.argv[2:], dtype=np.intp)), sys.stdout.buffer)

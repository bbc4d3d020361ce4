"""Small facts that are slow to establish, kept in the user's cache folder between runs."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gil.cache_format.files import user_folder, write_text


def remembered[T](key: list[Any], establish: Callable[[], T]) -> T:
    """The JSON value kept under `key`, else that of `establish()`."""
    file = user_folder() / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()}.json"
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    value = establish()
    with suppress(OSError):
        write_text(file, json.dumps(value))
    return value

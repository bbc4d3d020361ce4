"""What is a URL, and how one is shown. Its user, password and query may be secrets."""

import re

# A drive's letter is no scheme. `Path` makes one slash of the two, which is undone for the usual schemes.
_URL = re.compile(r"[a-z][a-z0-9+_-]+(://|::)", re.IGNORECASE)
_THROUGH_PATH = re.compile(r"^(https?|ftp|sftp|ssh|smb|s3|gs|gcs|az|abfs|hf|memory|file):[/\\](?![/\\])", re.IGNORECASE)
# fsspec's layers that are not needed: a zip is known for one, and a copy on the disk could go stale.
_LAYERS = re.compile(r"^((zip|simplecache|filecache|blockcache)(://[^:]*)?::)+")


def mend_url(text: str) -> str:
    if match := _THROUGH_PATH.match(text):
        slashes = "///" if match[1].lower() == "file" else "//"
        return f"{match[1]}:{slashes}" + text[match.end() :].replace("\\", "/")
    return _LAYERS.sub("", text)


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def hide_secrets(text: str) -> str:
    """Not by parsing it: a password may hold a `/` or a `?` that its owner did not escape."""
    if not is_url(url := mend_url(text)):
        return text
    scheme, slashes, rest = url.partition("://")
    secret, at, rest = rest.rpartition("@")
    if re.search("[?#]", secret):  # either the password goes on, or the query has begun
        return f"{scheme}{slashes}***"
    return scheme + slashes + ("***@" if at else "") + re.split("[?#]", rest)[0]

"""A cache on an HTTP server: a folder that the server lists, or a zip.

fsspec's own HTTP reader takes any failure for a file that does not exist, so that a 500 would hide an optional array.
"""

import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from html.parser import HTMLParser
from http import HTTPStatus
from typing import IO, Any
from urllib.parse import quote, unquote, urljoin, urlsplit

import requests

from gil.cache_format.errors import CacheError
from gil.cache_format.shared.shelf import Key, Shelf
from gil.cache_format.shared.urls import hide_secrets
from gil.cache_format.shared.zips import ZipShelf

_PATIENCE_SECONDS = 60  # with a silent server
_ZIP_START = b"PK\x03\x04"
_LEAST_FETCHED = 8192  # bytes. With Python's own 128 KB, the many small members of a store would fetch it all.
_NO_LISTING = "Check the URL. The server must list its folders; if it cannot, share the cache as a zip."
_REMEDIES = {401: "Check the password or token in the URL.", 403: f"Check the password or token. {_NO_LISTING}"}


def open_web(url: str) -> Shelf:
    server, shown = _Server(), hide_secrets(url)
    try:
        with server.get(url, Range=f"bytes=0-{len(_ZIP_START) - 1}") as answer:
            start = next(answer.iter_content(len(_ZIP_START)), b"")
            if start != _ZIP_START and not urlsplit(url).path.lower().endswith(".zip"):
                return _WebFolder(server, url)
        if (size := answer.headers.get("Content-Range", "").rpartition("/")[2]).isdigit():
            ranges = _Ranges(server, url, int(size), _describe_version(answer))
            return ZipShelf(io.BufferedReader(ranges, _LEAST_FETCHED), shown)
        return ZipShelf(_download(server, url), shown)
    except FileNotFoundError:
        raise CacheError(f"There is no cache at {shown}: the server answers 404. {_NO_LISTING}") from None


class _Server:
    def __init__(self) -> None:
        self._session = requests.Session()
        self._session.headers.update({"Cache-Control": "no-cache", "Accept-Encoding": "identity"})

    @contextmanager
    def get(self, url: str, **headers: str) -> Iterator[requests.Response]:
        """The library's own messages are not passed on, because they quote the URL."""
        shown = hide_secrets(url)
        try:
            with self._session.get(url, headers=headers, stream=True, timeout=_PATIENCE_SECONDS) as answer:
                if (status := answer.status_code) == HTTPStatus.NOT_FOUND:
                    raise FileNotFoundError(shown)
                if status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                    remedy = _REMEDIES.get(status, "Run the command again when the server is mended.")
                    raise CacheError(f"{shown} cannot be read: the server answers {status}. {remedy}")
                yield answer
        except requests.exceptions.SSLError:
            raise CacheError(
                f"{shown} has no certificate that is trusted here. Check the URL, or set REQUESTS_CA_BUNDLE."
            ) from None
        except ValueError:
            raise CacheError(f"{shown} is not a valid URL. In a password, write / as %2F and # as %23.") from None
        except requests.RequestException as error:
            raise CacheError(
                f"{shown} cannot be read: the server is down, silent or broke off ({type(error).__name__}). Check the"
                " URL and the network, then run the command again."
            ) from None


class _WebFolder(Shelf):
    def __init__(self, server: _Server, url: str) -> None:
        self._server, self._url = server, urlsplit(url)

    def read(self, key: Key) -> bytes:
        with self._server.get(self._locate(key)) as answer:
            return answer.content

    def list_names(self, key: Key) -> list[str]:
        return list({name.rstrip("/") for name in self._list(key)})

    def list_folders(self) -> list[str]:
        return [name.rstrip("/") for name in self._list(()) if name.endswith("/")]

    def stamp(self, key: Key) -> object:
        with self._server.get(self._locate(key)) as answer:
            return answer.content, *_describe_version(answer)

    def _list(self, key: Key) -> set[str]:
        """The links on a folder's page that lead to its own files and folders. A folder's ends in a slash."""
        url, page = self._locate((*key, "")), _Links()
        try:
            with self._server.get(url) as answer:
                text = answer.content.decode(errors="replace")
        except FileNotFoundError:
            raise CacheError(f"{hide_secrets(url)} cannot be listed: the server answers 404. {_NO_LISTING}") from None
        page.feed(text)
        folder = unquote(urlsplit(answer.url).path).rstrip("/") + "/"
        paths = (unquote(urlsplit(urljoin(answer.url, link)).path) for link in page.links)
        names = {path.removeprefix(folder) for path in paths if path.startswith(folder)}
        return {name for name in names if re.fullmatch("[^/]+/?", name)}

    def _locate(self, key: Key) -> str:
        """The query goes with each file, since it may hold a token."""
        return self._url._replace(path="/".join([self._url.path.rstrip("/"), *map(quote, key)])).geturl()


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.links.append(link)


class _Ranges(io.RawIOBase):
    """A file of which only the parts that are read are fetched."""

    def __init__(self, server: _Server, url: str, size: int, version: object) -> None:
        self._server, self._url, self._size, self._version = server, url, size, version
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0))

    def readinto(self, buffer: Any) -> int:
        if (end := min(self._position + len(buffer), self._size)) <= self._position:
            return 0
        with self._server.get(self._url, Range=f"bytes={self._position}-{end - 1}") as answer:
            if answer.status_code != HTTPStatus.PARTIAL_CONTENT or _describe_version(answer) != self._version:
                shown = hide_secrets(self._url)
                raise CacheError(f"{shown} was rewritten while it was being read. Run the command again.")
            content = answer.content
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def _download(server: _Server, url: str) -> IO[bytes]:
    """From a server that gives no parts of files, as `python -m http.server` does not."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  (the zip closes it)
    with server.get(url) as answer:
        file.writelines(answer.iter_content(2**20))
    return file


def _describe_version(answer: requests.Response) -> tuple[str | None, ...]:
    return answer.headers.get("ETag"), answer.headers.get("Last-Modified")

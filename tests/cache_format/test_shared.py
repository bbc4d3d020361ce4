"""`--cache` as a zip or a URL."""

import base64
import io
import os
import pickle
import re
import shutil
import traceback
import zipfile
from contextlib import chdir, contextmanager
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_store, make_vectors, refusal, run, serve, snapshot, train

from gil import api
from gil.cache_format.fusion import open_store
from gil.cache_format.shared.place import parse_cache
from gil.cache_format.shared.urls import hide_secrets

SECRET = "hunter2"
TOY = "cache/xclip-b32/toy.zarr"
QUICK = "--method", "text-names", "--seeds", 1


@pytest.fixture(scope="module")
def _made(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("shared")):
        make_store(**make_vectors(), frames=np.random.default_rng(0).normal(size=(120, 128, 24)))
        return Path("cache").absolute()


@pytest.fixture(autouse=True)
def _cache(_isolated, _made):
    shutil.copytree(_made, "cache")


def make_zip(name="cache.zip", rename=lambda name: name, others=()):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in sorted(Path("cache").rglob("*")):
            is_file = path.is_file()
            archive.writestr(rename(path.as_posix()) + ("" if is_file else "/"), path.read_bytes() if is_file else b"")
        for other in others:
            archive.writestr(other, b"other")
    return name


@contextmanager
def serve_folder(ranges=False, fail=lambda request: None):
    """Python's own server, on the working directory. Yields its URL, and the path and size of what it has sent."""
    sent = []

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if status := fail(self):
                return self.send_error(status)
            file, span = (
                Path(self.translate_path(self.path)),
                re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""),
            )
            if not (ranges and span and file.is_file()):
                sent.append((self.path, file.stat().st_size if file.is_file() else 0))
                return super().send_head()
            part = file.read_bytes()[int(span[1]) : int(span[2]) + 1]
            sent.append((self.path, len(part)))
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {span[1]}-{span[2]}/{file.stat().st_size}")
            self.send_header("ETag", str(file.stat().st_mtime_ns))
            self.end_headers()
            return io.BytesIO(part)

        def log_message(self, *_):
            pass

    with serve(Handler) as url:
        yield url, sent


def read(cache):
    clips = api.open_cache(cache)
    return clips.features.tobytes(), clips.labels.tolist(), clips.store.sources, clips.store.dataset


@pytest.mark.parametrize(
    ("rename", "others"),
    [
        (lambda name: name.removeprefix("cache/"), ["shards/0-of-2/xclip-b32/toy.zarr/zarr.json", "README"]),
        (lambda name: f"./home/me/{name}", []),
        (lambda name: name, ["__MACOSX/cache/xclip-b32/toy.zarr/._zarr.json", "cache/xclip-b32/._toy.zarr"]),
        (lambda name: name.replace("/", "\\").replace("toy.zarr", "toy.zarr.previous"), []),
    ],
)
def test_zips_as_people_make_them(rename, others):
    assert read(make_zip("Lab.ZIP", rename, others)) == read("cache")


def test_every_kind_of_address_gives_the_same_vectors():
    Path(TOY).rename(Path(TOY).with_name("mes vidéos.zarr"))
    Path("cache/notes.txt").write_text("")
    shutil.copy(make_zip(), "download")
    memory = fsspec.filesystem("memory")
    memory.put("cache", "/lab", recursive=True)
    expected = read("cache")
    with serve_folder() as (url, _):
        web = f"{url}/cache/", f"{url}/cache.zip?a=b", f"zip::{url}/download", Path(f"{url}/cache")
        for cache in (*web, "memory://lab", Path("cache").absolute().as_uri(), Path("cache.zip").absolute().as_uri()):
            assert read(cache) == expected, cache
    memory.rm("/lab", recursive=True)


def test_the_commands_that_read_give_what_they_give_for_the_folder_and_show_no_secret():
    def check_password(request):
        basic = base64.b64encode(f"me:{SECRET}".encode()).decode()
        return None if request.headers["Authorization"] == f"Basic {basic}" and SECRET in request.path else 401

    make_store(backbone="clip-b32", **make_vectors(seed=1))
    fused, ours = ("--backbone", "xclip-b32+clip-b32"), ("--backbone", "xclip-b32")
    with serve_folder(fail=check_password) as (url, sent):
        cache = "--cache", f"{url.replace('//', f'//me:{SECRET}@')}/cache?token={SECRET}"
        assert train(*QUICK, *fused, *cache, out="shared") == train(*QUICK, *fused)
        assert run("cache", "info", *cache, *ours) == run("cache", "info", *ours)
        assert not [path for path, _ in sent if "frame_features/c" in path]
        assert "ok (120 done)" in run("cache", "verify", *cache, *ours)
        run("cache", "export", "shared.npz", *cache, *ours)
        run("cache", "export", "folder.npz", *ours)
        with np.load("shared.npz") as shared, np.load("folder.npz") as folder:
            np.testing.assert_equal(dict(shared), dict(folder))
        said = [
            run("bench", "tables", *cache, *ours, "--method", "gil", "--only", 2, "--seeds", 1),
            refusal("train", *cache, "--dataset", "absent"),
            refusal("train", *cache, "--cache", "cache"),
            refusal("train", *cache, *ours, "--semantics", "absent"),
            refusal("train", "--cache", cache[1].replace("me:", "you:")),
        ]
    assert "401" in said[-1]
    assert SECRET not in "".join(said) and SECRET.encode() not in b"".join(snapshot(".").values())


def test_search(options, weights):
    run("extract", *options)
    search = "--search", "a jump", "--dataset", "own", "--weights", weights, "--json"
    assert run("predict", *search, "--cache", make_zip()) == run("predict", *search)


def test_only_the_parts_of_a_zip_that_are_needed_are_fetched():
    size = Path(make_zip()).stat().st_size
    with serve_folder(ranges=True) as (url, sent):
        clips = api.open_cache(f"{url}/cache.zip")
        assert clips.features.tobytes() == read("cache")[0]
        assert sum(count for _, count in sent) < size / 3
        os.utime("cache.zip", (0, 0))
        with pytest.raises(api.GilError, match="rewritten"):
            clips.store.verify()


def test_each_job_reads_afresh_and_a_store_that_is_rebuilt_meanwhile_is_refused():
    with serve_folder() as (url, _):
        caches = f"{url}/cache", f"{url}/cache.zip", make_zip()
        stores = [api.open_cache(cache).store for cache in caches]
        make_store(**make_vectors(classes=6, clips=20, seed=1))
        make_zip()
        assert all(read(cache) == read("cache") for cache in caches)
        for store in (stores[0], stores[2]):
            with pytest.raises(api.GilError, match="while it was being read"):
                store.read_vectors(np.arange(3))


def test_a_worker_is_sent_the_address_and_opens_it_itself():
    cache = parse_cache(make_zip())
    assert open_store(cache, "xclip-b32", "toy").count == 120
    sent = pickle.dumps(cache.absolute())
    os.chdir("cache")
    assert open_store(pickle.loads(sent), "xclip-b32", "toy").count == 120


@pytest.mark.parametrize("chunk", ["features/c.0.0", "label/c.0", "text_names/c.0.0"])
def test_a_missing_chunk_is_an_error_even_if_the_server_lists_it(chunk):
    message = f"toy.zarr: {chunk.partition('/')[0]} is missing or damaged"
    with serve_folder(fail=lambda request: request.path.endswith(chunk) and 404) as (url, _):
        assert message in refusal("train", *QUICK, "--cache", f"{url}/cache")
    Path(TOY, chunk).unlink()
    assert message in refusal("train", *QUICK, "--cache", make_zip())


@pytest.mark.parametrize(
    ("end", "status"),
    [("/cache", 404), ("/cache", 500), ("xclip-b32/", 404), ("toy.zarr/", 500), ("features/c.0.0", 503)],
)
def test_a_failing_server_is_never_taken_for_a_gap(end, status):
    with serve_folder(fail=lambda request: request.path.endswith(end) and status) as (url, _):
        assert f"the server answers {status}" in refusal("train", *QUICK, "--cache", f"{url}/cache")


def test_a_server_that_is_down():
    with serve_folder() as (url, _):
        cache = f"{url.replace('//', f'//me:{SECRET}@')}/cache?token={SECRET}"
    with pytest.raises(api.GilError, match="the server is down") as caught:
        api.train(cache)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_bad_zips_and_addresses():
    whole = Path(make_zip()).read_bytes()
    Path("cut.zip").write_bytes(whole[:-200])
    Path("altered.zip").write_bytes(whole[:400_000] + b"altered" + whole[400_007:])
    make_zip("two.zip", others=["second/xclip-b32/toy.zarr/zarr.json"])
    make_zip("bare.zip", lambda name: name.removeprefix("cache/xclip-b32/"))
    for cache, message in {
        "cut.zip": "cut.zip is not a whole zip",
        "altered.zip": "altered.zip is not a whole zip",
        "two.zip": "several caches (cache, second)",
        "bare.zip": "holds no stores",
        "absent.zip": "There is no file absent.zip",
        "memory://absent": "There is no cache at memory://absent",
        "unheard-of://cache": "Check how the URL begins",
    }.items():
        assert message in refusal("cache", "verify", "--cache", cache)


@pytest.mark.parametrize("cache", ["new.zip", f"memory://me:{SECRET}@lab"])
def test_whatever_writes_refuses_it(cache):
    before = set(Path().rglob("*"))
    for command in (
        ("extract", "--dataset", "own", "--cache"),
        ("cache", "import", "a.npz", "--dataset", "own", "--backbone", "xclip-b32", "--cache"),
        ("cache", "add-semantics", "er", "--cache"),
        ("cache", "merge", "--cache"),
        ("cache", "merge"),
    ):
        message = refusal(*command, cache)
        assert "read-only" in message and SECRET not in message
    with pytest.raises(api.GilError, match="read-only"):
        api.extract("own", cache=cache)
    with pytest.raises(api.GilError, match="read-only"):
        api.run_extraction(api.ExtractSettings("own", cache=Path(cache)))
    assert set(Path().rglob("*")) == before


def test_a_folder_that_is_named_like_a_zip_is_a_folder():
    Path("cache").rename("cache.zip")
    assert parse_cache("cache.zip") == Path("cache.zip")


@given(st.text("/:?#@&=%a", max_size=4), st.text("/:?#@&=%a", max_size=4))
def test_no_spelling_of_a_secret_is_shown(before, after):
    secret = before + SECRET + after
    for url in (f"https://me:{secret}@host/cache", f"s3://host/cache?token={secret}", f"zip::ftp://{secret}@host/a"):
        assert SECRET not in hide_secrets(url)

import json
import re
import shlex
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from support import kill, make_store, make_vectors, refusal, run, serve, snapshot, wait_until

from gil.cache_format.reader import Store
from gil.extract.texts import chat_server

CLASSES = ["OilChange", "fight", "tag_sheep"]
FILE = Path("toy_descriptions.json")
KEY = "sk-made-up-key"


def completion(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}, {}


def failure(status, message="No.", kind="invalid_request_error", **headers):
    return status, {"error": {"message": message, "type": kind, "param": None, "code": None}}, headers


def sentences_on(action, count=8):
    return [f"View {number} shows {action}." for number in range(count)]


def read_file():
    return json.loads(FILE.read_bytes())


@pytest.fixture(autouse=True)
def store(_isolated, monkeypatch):
    monkeypatch.delenv("GIL_API_KEY", raising=False)
    return make_store(**make_vectors(3, width=512) | {"label": np.repeat(CLASSES, 15)})


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(chat_server, "time", SimpleNamespace(sleep=taken.append))
    return taken


@pytest.fixture
def server():
    """`replies` has, for an action, what to answer in turn; the last stays. A function is called for its answer."""
    mock = SimpleNamespace(replies={}, asked=[], requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            action = re.search('"(.+)"', body["messages"][-1]["content"])[1]
            mock.asked.append(action)
            mock.requests.append((self.path, self.headers["Authorization"], body))
            queue = mock.replies.get(action, [completion("\n".join(sentences_on(action, 10)))])
            reply = queue.pop(0) if len(queue) > 1 else queue[0]
            if not (reply := reply() if callable(reply) else reply):
                return
            status, content, headers = reply
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

        def log_message(self, *arguments):
            pass

    with serve(Handler) as mock.url:
        mock.command = "cache", "describe", "--server", f"{mock.url}/v1", "--model", "tiny"
        yield mock


def test_the_file_is_written_and_the_printed_command_adds_it(server, store, weights):
    before = snapshot("cache")
    output = run(*server.command)
    assert read_file() == dict(zip(CLASSES, map(sentences_on, ["oil change", "fight", "tag sheep"]), strict=True))
    assert snapshot("cache") == before
    _, *next_command = shlex.split(output.partition("Then run: ")[2])
    run("cache", *next_command, "--weights", weights)
    assert list(map(len, Store(store.path).read_text("toy_descriptions").sentences)) == [12] * 3


def test_only_the_names_are_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run(*server.command)
    pairs = zip(server.asked, server.requests, strict=True)
    (rest,) = {json.dumps(request).replace(action, "") for action, request in pairs}
    assert not re.search(f"toy|mp4|xclip|{KEY}", rest)


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/chat/completions"])
def test_the_url_as_people_give_it(server, path):
    run("cache", "describe", "--server", server.url + path, "--model", "tiny")
    assert {path for path, _, _ in server.requests} == {"/v1/chat/completions"}


def test_the_key_is_sent_and_never_shown(server, monkeypatch):
    monkeypatch.setenv("GIL_API_KEY", f"{KEY}\n")
    server.replies["fight"] = [failure(401, f"Incorrect API key provided: {KEY}.")]
    assert "401 (Incorrect API key provided: ***). Set GIL_API_KEY" in refusal(*server.command)
    assert server.requests[0][1] == f"Bearer {KEY}"
    assert not any(KEY.encode() in content for content in snapshot(".").values())
    monkeypatch.setenv("GIL_API_KEY", f"{KEY}\n{KEY}")
    assert KEY not in refusal(*server.command)


def test_a_rerun_keeps_the_edits_and_asks_for_the_rest(server):
    edited = '{ "oil change":   "Ölwechsel, as we do it.",\n\n"fight": [], "spare": ["Not a class."]'
    FILE.write_text(edited + "}\n", encoding="utf-8-sig")
    run(*server.command)
    assert server.asked == ["tag sheep"]
    assert FILE.read_text(encoding="utf-8").startswith(edited)
    assert read_file()["tag_sheep"] == sentences_on("tag sheep")
    assert "0 classes added" in run(*server.command)
    assert server.asked == ["tag sheep"]


def test_an_edit_during_the_run_stays(server):
    def edit():
        FILE.write_text('{"OilChange": "Mine.", "fight": "Mine too."}')
        return completion("\n".join(sentences_on("fight")))

    server.replies["fight"] = [edit]
    run(*server.command)
    assert read_file() == {"OilChange": "Mine.", "fight": "Mine too.", "tag_sheep": sentences_on("tag sheep")}


@pytest.mark.parametrize("content", ['{"fight": ["A slip"', '["fight"]', '{"fight": 3}'])
def test_a_file_that_cannot_be_read_is_left_alone(server, content):
    FILE.write_text(content)
    assert str(FILE) in refusal(*server.command)
    assert (FILE.read_text(), server.asked) == (content, [])


def test_keep_shipped(server):
    run(*server.command, "--keep-shipped")
    assert list(read_file()) == ["OilChange", "tag_sheep"]
    make_store("known", **make_vectors(2) | {"label": np.repeat(["fall", "walk"], 15)})
    assert "Nothing was sent" in run(*server.command, "--keep-shipped", "--dataset", "known")
    assert "known, toy. Choose with --dataset" in refusal(*server.command)
    assert len(server.asked) == 2


def test_sentences_are_gathered_from_untidy_replies(server):
    server.replies["fight"] = [
        completion(
            "<think>\nThe user wants a list.\n</think>\nSure! Here they are.\n## Eight views of it\nFor a fight:\n"
            '1. **Two men** trade blows.\n2) Two men trade blows.\n- "A brawl fills a bar."\n'
            "Two people launch a kite from a grassy hill.\nI hope that this helps."
        ),
        completion(""),
        completion("People wrestle outside. A fist hits a jaw.\nA crowd gathers around the", "length"),
        completion('```json\n["Boys scuffle at school.", "Fans brawl in a stand."]\n```'),
    ]
    assert "fight: 6 sentences, and not 8" in run(*server.command)
    assert read_file()["fight"] == [
        "Two men trade blows.",
        "A brawl fills a bar.",
        "People wrestle outside.",
        "A fist hits a jaw.",
        "Boys scuffle at school.",
        "Fans brawl in a stand.",
    ]
    assert len({json.dumps(body) for _, _, body in server.requests}) == len(server.requests)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (completion(None, refusal="I cannot help with violence."), "the model refused: I cannot help with violence"),
        (completion("Two men trade blows.\nOne", "content_filter"), "the server's content filter"),
        (completion("I'm sorry, but I can't help with that."), "the replies held no description"),
        (completion("<think>\nLet us see what to say.\nFirst", "length"), "the replies held no description"),
        (completion("", "length"), "the reply reached the server's limit of tokens"),
        (completion(None), "the replies were empty"),
        (completion(" \n"), "the replies were empty"),
    ],
)
def test_a_class_without_an_answer_does_not_stop_the_others(server, reply, reason):
    server.replies["fight"] = [reply]
    message = refusal(*server.command)
    assert f"fight ({reason}" in message
    assert "another --model" in message
    assert list(read_file()) == ["OilChange", "tag_sheep"]


@pytest.mark.parametrize(
    ("reply", "words", "waits"),
    [
        (failure(404, "No such model."), "404 (No such model). Check --model", []),
        ((400, {"detail": "Pinned to another."}, {}), "400 (Pinned to another). Check --model", []),
        (failure(429, kind="insufficient_quota"), "credit", []),
        (failure(429, Retry_After="3600"), "or wait", []),
        (failure(429), "or wait", [2, 8, 30]),
        ((502, "<html>Bad gateway</html>", {}), "502. Check --model and the server's log", [2, 8, 30]),
        ((307, "", {"Location": "/v2/chat/completions"}), "points to /v2/chat/completions", []),
        ((200, "<html>Welcome</html>", {}), "no chat completion", []),
        ((200, {"choices": []}, {}), "no chat completion", []),
        (None, "broke off", []),
    ],
)
def test_a_failing_server_stops_the_run_and_what_was_finished_stays(server, pauses, reply, words, waits):
    server.replies["fight"] = [reply]
    message = refusal(*server.command)
    assert words in message
    assert f"What was finished is in {FILE}" in message
    assert (list(read_file()), pauses) == (["OilChange"], waits)


def test_a_busy_server_is_waited_for(server, pauses):
    server.replies["fight"] = [failure(429, Retry_After="7"), failure(503), completion("\n".join(sentences_on("it")))]
    run(*server.command)
    assert (list(read_file()), pauses) == (CLASSES, [7, 8])


def test_a_silent_server(server):
    over = threading.Event()
    server.replies["oil change"] = [lambda: over.wait() and None]
    try:
        assert "no answer in 0.2 s. Raise --timeout" in refusal(*server.command, "--timeout", 0.2)
    finally:
        over.set()
    assert not FILE.exists()


def test_bad_options_send_nothing(server):
    assert "is not a URL" in refusal(
        "cache", "describe", "--model", "m", "--server", server.url.removeprefix("http://")
    )
    assert "ends in .json" in refusal(*server.command, "--out", "texts.csv")
    assert server.asked == []


@pytest.mark.chat
def test_a_real_server(weights):
    model = "HuggingFaceTB/SmolLM2-360M-Instruct"
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", model, "--host", "127.0.0.1"]
    process = subprocess.Popen([*command, "--port", str(port)], start_new_session=True)

    def is_up():
        assert process.poll() is None, "pip install 'transformers[serving]'"
        try:
            return requests.get(f"{url}/health", timeout=60).ok
        except requests.ConnectionError:
            return False

    try:
        wait_until(is_up, 600)
        assert "Check --model" in refusal("cache", "describe", "--server", url, "--model", "another")
        run("cache", "describe", "--server", url, "--model", model)
    finally:
        kill(process)
    written = read_file()
    assert list(written) == CLASSES
    for word, sentences in zip(("oil", "fight", "sheep"), written.values(), strict=True):
        assert len(set(sentences)) == len(sentences) >= 4
        assert any(word in sentence for sentence in sentences)
    assert "for 3 of 3 classes" in run("cache", "add-semantics", FILE, "--weights", weights)

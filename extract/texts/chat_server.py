"""Questions to a language model, through OpenAI's chat completions API on a server that the user names."""

import os
import time
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
from pydantic import BaseModel, Field, ValidationError

from gil.cache_format.callbacks import Note
from gil.cache_format.errors import InputError
from gil.cache_format.shared.urls import hide_secrets

# Not OPENAI_API_KEY, which would go to whichever server is named.
KEY_VARIABLE = "GIL_API_KEY"
_PAUSES_SECONDS = (2, 8, 30)  # before each further try, unless a busy server names its own
_LONGEST_PAUSE_SECONDS = 60
_BUSY = (429, 500, 502, 503, 504)
_MOST_QUOTED = 300  # characters of a server's own words
_REMEDIES = {
    401: f"Set {KEY_VARIABLE} to a key that it accepts.",
    402: "Check the account's credit and limits.",
    403: f"Check that the key in {KEY_VARIABLE} may use this --model.",
    429: "Check the account's credit and limits, or wait, then run the command again.",
}


class UnusableReply(Exception):
    """The model gave nothing for this question, though it may answer others."""


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class ChatServer:
    def __init__(self, url: str, model: str, timeout: float, note: Note) -> None:
        self._endpoint, self._shown = _find_endpoint(url), hide_secrets(url)
        self._model, self._timeout, self._note = model, timeout, note
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")

    def ask(self, messages: list[dict[str, str]]) -> str:
        """The reply's text. Of one that was cut short, only the whole lines."""
        answer = self._post_patiently(messages)
        if answer.status_code != HTTPStatus.OK:
            raise self._explain(answer)
        try:
            choice = _Completion.model_validate_json(answer.content).choices[0]
        except ValidationError:
            raise InputError(
                f"{self._shown} answers with no chat completion{self._quote_error(answer)}. "
                "Check --server, which usually ends in /v1."
            ) from None
        if choice.message.refusal:
            raise UnusableReply(f"the model refused: {self._quote(choice.message.refusal)}")
        if choice.finish_reason == "content_filter":
            raise UnusableReply("the server's content filter stopped the reply")
        text = choice.message.content or ""
        if choice.finish_reason == "length" and not (text := text.rpartition("\n")[0].strip()):
            raise UnusableReply("the reply reached the server's limit of tokens")
        return text

    def _post_patiently(self, messages: list[dict[str, str]]) -> requests.Response:
        answer = self._post(messages)
        for usual_pause in _PAUSES_SECONDS:
            is_out_of_credit = _read_error(answer).get("type") == "insufficient_quota"  # a 429 that no wait mends
            wanted = answer.headers.get("Retry-After", "")
            pause = int(wanted) if wanted.isdecimal() else usual_pause
            if answer.status_code not in _BUSY or is_out_of_credit or pause > _LONGEST_PAUSE_SECONDS:
                break
            self._note(f"{self._shown} answers {answer.status_code}. Trying again in {pause} s.")
            time.sleep(pause)
            answer = self._post(messages)
        return answer

    def _post(self, messages: list[dict[str, str]]) -> requests.Response:
        """The library's own messages are not passed on, because they quote the URL."""
        try:
            return requests.post(
                self._endpoint,
                # No temperature or limit of tokens: servers differ in which they refuse.
                json={"model": self._model, "messages": messages},
                auth=self._sign if self._key else None,
                timeout=self._timeout,
                allow_redirects=False,  # the names go to the server that was named, and no other
            )
        except requests.ReadTimeout:
            raise InputError(
                f"{self._shown} gave no answer in {self._timeout:g} s. Raise --timeout, or choose a quicker --model."
            ) from None
        except requests.exceptions.SSLError:
            raise InputError(
                f"{self._shown} has no certificate that is trusted here. Check --server, or set REQUESTS_CA_BUNDLE."
            ) from None
        except requests.RequestException as error:
            raise InputError(
                f"{self._shown} cannot be reached, or broke off ({type(error).__name__}). "
                "Check --server, and that the server is running."
            ) from None

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As `auth`, because a plain header would give way to the user's .netrc."""
        request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _explain(self, answer: requests.Response) -> InputError:
        status = answer.status_code
        if answer.is_redirect:
            remedy = f"It points to {self._quote(hide_secrets(answer.headers['Location']))}. Correct --server."
        elif status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            remedy = "Check --model and the server's log, then run the command again."
        else:
            remedy = _REMEDIES.get(status, "Check --model, and --server, which usually ends in /v1.")
        return InputError(f"{self._shown} answers {status}{self._quote_error(answer)}. {remedy}")

    def _quote_error(self, answer: requests.Response) -> str:
        message = _read_error(answer).get("message")
        return f" ({self._quote(str(message))})" if message else ""

    def _quote(self, text: str) -> str:
        """A server may repeat the key that it refuses."""
        without_key = text.replace(self._key, "***") if self._key else text
        return " ".join(without_key.split())[:_MOST_QUOTED].rstrip(".")


def _find_endpoint(url: str) -> str:
    refusal = InputError(f"--server {hide_secrets(url)} is not a URL. Write it as http://localhost:8000/v1.")
    try:
        parts = urlsplit(url)
    except ValueError:
        raise refusal from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise refusal
    base = parts.path.rstrip("/") or "/v1"
    return parts._replace(path=base.removesuffix("/chat/completions") + "/chat/completions").geturl()


def _read_error(answer: requests.Response) -> dict[str, Any]:
    """OpenAI's `error` object. Other servers give a bare text there, or under `detail`."""
    try:
        body = answer.json()
    except ValueError:
        return {}
    error = (body.get("error") or body.get("detail")) if isinstance(body, dict) else None
    return error if isinstance(error, dict) else {"message": error}

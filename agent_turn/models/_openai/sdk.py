"""Chat and embeddings through the openai SDK's raw request. Slow to import, so loaded at first use.

The SDK's typed methods walk every message and build every reply in Python, at several times the
cost of the request itself.
"""

import asyncio
import atexit
import functools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import openai

from agent_turn.models._http.wire import Completion, Wire, keep_digits
from agent_turn.models._openai.reply import Body, Price, from_chunks, from_whole

_JSON = {"Accept": "application/json", "Content-Type": "application/json"}
# The turn retries, sets the deadline and brings the key. The SDK deep-copies each option left out.
_OPTIONS: openai.RequestOptions = {"max_retries": 0, "timeout": None, "security": {}, "params": {}}
_CLOSING_TIME = 1.0


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, Any]:
        """The SDK would add an organization, a project and headers from the environment."""
        return {**_JSON, "User-Agent": self.user_agent}


class _Failure(Exception):
    """An error in the form that `provider_error` reads."""

    def __init__(self, said: object, status: int | None = None, response: object = None) -> None:
        code, self.body = None, said
        if isinstance(said, Mapping):
            code, said = said.get("code"), said.get("message") or json.dumps(said)
        super().__init__(f"{said} [{code}]" if isinstance(code, str) else str(said))
        self.status_code = status or (code if isinstance(code, int) else 500)
        self.response = response


class _FailureInReply(_Failure):
    """An error that came under the status 200."""

    @property
    def in_reply(self) -> bool:
        return not 400 <= self.status_code < 500


@functools.cache
def _client(loop: asyncio.AbstractEventLoop) -> _Client:
    """One pool for all servers. Each request brings its own URL and key."""
    client = _Client(
        base_url="http://unused.invalid",  # Or the SDK takes these three from the environment.
        api_key="unused",
        admin_api_key="unused",
        http_client=openai.DefaultAioHttpClient(),
    )
    atexit.register(_close, client, loop, os.getpid())
    return client


def _close(client: _Client, loop: asyncio.AbstractEventLoop, owner: int) -> None:
    if owner == os.getpid():  # After a fork, no thread runs the parent's loop.
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(client.close(), loop).result(_CLOSING_TIME)


def _poster(url: str, headers: Mapping[str, str], body: Mapping[str, Any]) -> Any:
    return functools.partial(
        _client(asyncio.get_running_loop()).post,
        url,
        content=json.dumps(body).encode(),
        options={**_OPTIONS, "headers": {"Authorization": openai.omit, **headers}},
    )


@contextmanager
def _failures(expected: str) -> Iterator[None]:
    try:
        yield
    except openai.APIStatusError as error:
        raise _Failure(error.body or error, error.status_code, error.response) from None
    except openai.APIConnectionError as error:
        raise _Failure(f"Connection error: {error.__cause__ or error}") from None
    except openai.APIError as error:  # An event in a stream.
        raise _FailureInReply(error.body) from None
    except ValueError:
        raise _FailureInReply(f"the reply is not {expected}", 200) from None


async def complete(
    url: str, headers: Mapping[str, str], body: Mapping[str, Any], wire: Wire, price: Price
) -> Completion:
    post = _poster(url, headers, body)
    with _failures("a chat completion"):
        if wire.request.stream:
            stream = await post(cast_to=object, stream=True, stream_cls=openai.AsyncStream[object])
            async with stream:
                return await from_chunks(stream, wire, wire.request.stream, price)
        reply = Body.model_validate_json(raw := await post(cast_to=bytes))
    if reply.error:
        raise _FailureInReply(reply.error)
    whole = from_whole(reply, price)
    keep_digits(whole.message or {}, raw)
    return whole


async def embeddings(url: str, headers: Mapping[str, str], body: Mapping[str, Any]) -> Any:
    with _failures("a list of embeddings"):
        match json.loads(await _poster(url, headers, body)(cast_to=bytes)):
            case {"data": list()} as reply:
                return reply
            case {"error": error}:
                raise _FailureInReply(error)
        raise ValueError

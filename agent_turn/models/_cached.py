"""The cache as a wrapper around one turn's model."""

import asyncio
import hashlib
import json
from concurrent.futures import Future
from typing import Self

from agent_turn._background import signal
from agent_turn._cache import Cache
from agent_turn._errors import OutputError, UsageError
from agent_turn._run import progress
from agent_turn.models._protocol import Model, ModelBase, Reply, Request


def request_key(model: ModelBase, request: Request) -> bytes:
    """A hash of all that decides a reply. Changing it needs a new format of the cache."""
    tools = [[tool.name, tool.description, tool.parameters] for tool in request.tools]
    options = {
        "max_output_tokens": request.max_output_tokens,
        "reasoning": request.reasoning,
        "rerun": request.rerun,
        "may_use_tools": request.may_use_tools,
    }
    # Unset options are left out, so that adding one keeps the keys that are already stored.
    chosen = {name: value for name, value in options.items() if value}
    parts = [model.identity(), request.messages, tools, request.output_tool, chosen]
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).digest()


class Cached:
    """A context manager for one turn: its replies are stored only if it ends without an error."""

    def __init__(self, sender: Model, model: ModelBase, cache: Cache) -> None:
        self._sender, self._model, self._cache, self._store = sender, model, cache, cache.store
        self._fresh: dict[bytes, Reply] = {}
        self._hits: list[bytes] = []
        self._led: list[bytes] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and self._fresh:
                self._store.put(self._fresh)
            elif kind is OutputError and self._hits and self._cache.mode == "record":
                # A stricter validator now rejects them, and would on every later run.
                self._store.forget(self._hits)
        finally:
            for key in self._led:
                del self._store.in_flight[key]

    async def request(self, request: Request) -> Reply:
        key = request_key(self._model, request)
        while not (reply := self._store.get(key)):
            if self._cache.mode == "replay":
                raise UsageError(
                    f"This request is not in {self._cache.path}: its prompt, schema or model has "
                    "changed since the recording. Record it again."
                )
            mine: Future[Reply | None] = signal()
            if (leader := self._store.in_flight.setdefault(key, mine)) is mine:
                return await self._lead(key, request, mine)
            if reply := await asyncio.wrap_future(leader):
                self._fresh[key] = reply
                break
        self._hits.append(key)
        progress().hit_cache()
        return reply

    async def _lead(self, key: bytes, request: Request, shared: Future[Reply | None]) -> Reply:
        """Send the request for everyone who asks the same. If it fails, the next one sends."""
        try:
            reply = await self._sender.request(request)
        except BaseException:
            del self._store.in_flight[key]
            shared.set_result(None)
            raise
        self._fresh[key] = reply
        self._led.append(key)
        shared.set_result(reply)
        return reply


class Recorded:
    """What the cache alone can answer, for plans. A miss raises LookupError."""

    def __init__(self, model: ModelBase, cache: Cache) -> None:
        self._model, self._cache = model, cache

    async def request(self, request: Request) -> Reply:
        if reply := self._cache.store.get(request_key(self._model, request)):
            return reply
        raise LookupError

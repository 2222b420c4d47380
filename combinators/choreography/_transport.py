"""The mailbox that roles share, and the one that lives in memory."""

import asyncio
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Protocol

from agent_turn._threads import signal


class Transport(Protocol):
    """A durable, write-once mailbox. `combinators.choreography.testing` holds its contract.

    `run` and `box` are safe names (letters, digits, _ and -); `path` is any text.
    """

    async def put(self, run: str, box: str, path: str, data: bytes) -> bytes:
        """Store `data` unless something is there already. Returns what is there."""

    async def get(self, run: str, box: str, path: str) -> bytes | None: ...

    async def wait(self, run: str, box: str, path: str) -> bytes:
        """Like `get`, once there is something."""

    async def set_status(self, run: str, role: str, status: bytes) -> None:
        """Replace a role's heartbeat: the one thing that can be overwritten."""

    async def status(self, run: str, role: str) -> bytes | None: ...

    async def finish(self, run: str) -> None:
        """Every role has ended. The run must stay readable for a while, and may then be purged."""

    async def purge(self, run: str) -> None:
        """Delete all of a run."""


class MemoryTransport:
    """For roles in one process, on any loops or threads. It keeps a run until that is purged."""

    def __init__(self) -> None:
        self._mail: dict[str, dict[tuple[str, str], Future[bytes]]] = {}
        self._statuses: dict[str, dict[str, bytes]] = {}

    async def put(self, run: str, box: str, path: str, data: bytes) -> bytes:
        slot = self._slot(run, box, path)
        with suppress(InvalidStateError):
            slot.set_result(data)
        return slot.result()

    async def get(self, run: str, box: str, path: str) -> bytes | None:
        slot = self._slot(run, box, path)
        return slot.result() if slot.done() else None

    async def wait(self, run: str, box: str, path: str) -> bytes:
        return await asyncio.wrap_future(self._slot(run, box, path))

    async def set_status(self, run: str, role: str, status: bytes) -> None:
        self._statuses.setdefault(run, {})[role] = status

    async def status(self, run: str, role: str) -> bytes | None:
        return self._statuses.get(run, {}).get(role)

    async def finish(self, run: str) -> None:
        pass

    async def purge(self, run: str) -> None:
        self._mail.pop(run, None)
        self._statuses.pop(run, None)

    def _slot(self, run: str, box: str, path: str) -> Future[bytes]:
        return self._mail.setdefault(run, {}).setdefault((box, path), signal())

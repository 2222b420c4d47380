"""One role's use of the transport: envelopes, and a count of what it is waiting for."""

import json
from dataclasses import dataclass
from typing import Any

from combinators.choreography._errors import ProtocolError
from combinators.choreography._transport import Transport

FORMAT = 1
"""Of the journal: an envelope is one line of JSON, then the value's JSON, under its step's path."""

EVERYONE = "_all"
"""The box for what all roles share. No role can have this name."""


@dataclass
class Mailbox:
    transport: Transport
    run: str
    me: str
    waiting: int = 0
    """How many of this role's steps wait for a message."""
    working: int = 0
    """How many are running a function or writing."""
    moves: int = 0

    async def put(self, box: str, path: str, operator: str, data: bytes, sender: str = "") -> bytes:
        """Write once. Returns the value that is there, perhaps from an earlier attempt."""
        header = {"format": FORMAT, "operator": operator, "sender": sender or self.me}
        envelope = json.dumps(header).encode() + b"\n" + data
        self.working += 1
        try:
            stored = await self.transport.put(self.run, box, path, envelope)
        finally:
            self.working -= 1
            self.moves += 1
        return self._opened(stored, path, operator, sender or self.me)

    async def recall(self, path: str, operator: str) -> bytes | None:
        """What this role wrote for itself at `path`, before a restart."""
        stored = await self.transport.get(self.run, self.me, path)
        return stored and self._opened(stored, path, operator, self.me)

    async def receive(self, box: str, path: str, operator: str, sender: str) -> bytes:
        self.waiting += 1
        try:
            stored = await self.transport.wait(self.run, box, path)
        finally:
            self.waiting -= 1
            self.moves += 1
        return self._opened(stored, path, operator, sender)

    def _opened(self, envelope: bytes, path: str, operator: str, sender: str) -> bytes:
        line, _, data = envelope.partition(b"\n")
        where = f"Step {path} of run {self.run}"
        try:
            header: Any = json.loads(line)
            version, found = header["format"], (header.get("operator"), header.get("sender"))
        except (ValueError, KeyError, TypeError):
            raise ProtocolError(f"{where} holds something that is not a message.") from None
        if version != FORMAT:
            raise ProtocolError(
                f"{where} has format {version!r}, not {FORMAT}. Upgrade agent-turn."
            )
        if found != (operator, sender):
            raise ProtocolError(
                f"{where} holds {found[0]!r} by {found[1]!r}, where {self.me} expects {operator!r} "
                f"by {sender!r}. The roles run different code, or it changed during the run."
            )
        return data

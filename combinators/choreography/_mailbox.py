"""One role's use of the transport: envelopes, and a count of what it is waiting for."""

import json
from dataclasses import dataclass
from typing import Any

from combinators.choreography._errors import ProtocolError
from combinators.choreography._transport import Transport

FORMAT = 1
"""The version of the journal's format. Under each step's path is an envelope: one line of JSON
with the format, the operator and the sender, and then the value's JSON."""

EVERYONE = "_all"
"""The box for what all roles share. No role can have this name."""


@dataclass
class Mailbox:
    """The journal of the run with the id `run`, as the role named `me` reads and writes it.

    Each entry names its operator and its sender. Reading one that names others than expected
    raises ProtocolError, which is how roles find out that they run different code.
    """

    transport: Transport
    run: str
    me: str
    waiting: int = 0
    """How many of this role's steps wait for a message."""
    working: int = 0
    """How many are running a function or writing."""
    moves: int = 0
    """How many writes and waits have ended. While it grows, the role is not stuck."""

    async def put(self, box: str, path: str, operator: str, data: bytes, sender: str = "") -> bytes:
        """Write an entry unless there is one. Returns the value that stands, new or old.

        Args:
            box: The name of the role that will read it, or EVERYONE.
            path: The entry's key within the box.
            operator: What made the value, such as "send".
            data: The value.
            sender: Who is named as its writer. The default is this role.
        """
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
        """What this role's `operator` wrote at `path` of its own box before a restart, or None."""
        stored = await self.transport.get(self.run, self.me, path)
        return stored and self._opened(stored, path, operator, self.me)

    async def receive(self, box: str, path: str, operator: str, sender: str) -> bytes:
        """Wait for the value that `sender` writes with `operator` at `path` of `box`."""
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

"""Heartbeats: telling a slow peer from a dead one, and both from a deadlock."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from pydantic import BaseModel

from combinators.choreography._errors import PeerFailed, ProtocolError, TransportError
from combinators.choreography._mailbox import Mailbox

_FAREWELL_SECONDS = 2


class Status(BaseModel):
    """A heartbeat: what a role last told its peers about itself."""

    life: str = ""
    """A random id that is new at each start of the role, and empty if it never started."""
    deadline: float = 0
    """The role's own deadline. It sets the pace of its beats, which its peers must allow for."""
    beat: int = 0
    """How many heartbeats it has sent, so that each differs from the last."""
    moves: int = 0
    """How many writes and waits it has ended."""
    blocked: bool = False
    """Whether it can do nothing until a message arrives."""
    done: bool = False
    """Whether it has ended in success."""
    culprit: str | None = None
    """If it has failed, the role at fault: itself, or a peer that failed first."""
    cause: str = ""
    """What the culprit did, such as "raised KeyError"."""


class Liveness:
    """Sends one role's heartbeats and reads those of its peers.

    Args:
        mailbox: The role's mailbox, whose counts show whether the role can make progress.
        peers: The names of the other roles.
        deadline: How many seconds a peer may be silent before it counts as failed.
    """

    def __init__(self, mailbox: Mailbox, peers: Sequence[str], deadline: float) -> None:
        self._mailbox, self._peers, self._deadline = mailbox, peers, deadline
        self._mine = Status(life=secrets.token_hex(8), deadline=deadline)
        self._seen: dict[str, Status] = {}

    async def begin(self) -> None:
        """Send the first heartbeat, and remember the peers' last ones.

        A failure that is already there is not raised, because that peer may be about to restart.
        """
        self._seen = await self._read()
        await self._write()

    async def watch(self) -> NoReturn:
        """Exchange heartbeats until a peer fails (PeerFailed) or all are stuck (ProtocolError)."""
        pause = _pace(self._deadline)
        silence, stalled = dict.fromkeys(self._peers, 0.0), 0.0
        while True:
            # Silence is counted in pauses and not by the clock, so that no peer is blamed for
            # time in which the server was away or this process was stalled.
            await asyncio.sleep(pause)
            moves, before = self._mine.moves, self._seen
            await self._write()
            self._seen = await self._read()
            for peer, status in self._seen.items():
                is_news = status != before[peer]
                silence[peer] = 0 if is_news or status.done else silence[peer] + pause
                is_silent = silence[peer] >= max(
                    self._deadline - 2 * pause, 3 * _pace(status.deadline)
                )
                if is_silent or (is_news and status.culprit not in (None, self._mailbox.me)):
                    raise self._failure(peer, status)
            is_stuck = (
                self._mine.blocked
                and self._mine.moves == moves
                and all(
                    now.done or (now.blocked and now.moves == before[peer].moves)
                    for peer, now in self._seen.items()
                )
            )
            stalled = stalled + pause if is_stuck else 0
            # A dead peer can look stuck. Waiting past the deadline lets it be named instead.
            if stalled > 1.5 * self._deadline:
                raise ProtocolError(
                    "Every role is waiting for another. They run different code, or branched on "
                    "something that was not broadcast."
                )

    async def end(self, error: BaseException | None) -> None:
        """Tell the peers that this role has ended, with `error` or, if that is None, in success.

        Only the error's class is shared, because its message may hold private data.
        """
        if isinstance(error, PeerFailed) and error.role in self._peers:
            self._mine.culprit, self._mine.cause = error.role, self._cause(error.role)
        elif error:
            is_cancel = isinstance(error, asyncio.CancelledError)
            cause = "was cancelled" if is_cancel else f"raised {type(error).__name__}"
            self._mine.culprit, self._mine.cause = self._mailbox.me, cause
        self._mine.done = error is None
        # If this write fails, the peers find out when the heartbeats stop.
        with suppress(TimeoutError, TransportError):
            async with asyncio.timeout(_FAREWELL_SECONDS):
                await self._write()

    def _failure(self, peer: str, status: Status) -> PeerFailed:
        culprit = next((name for name in self._peers if name == status.culprit), peer)
        return PeerFailed(
            f"{culprit} {self._cause(culprit)}. Start the roles again with the run id "
            f"{self._mailbox.run} to resume.",
            role=culprit,
        )

    def _cause(self, culprit: str) -> str:
        causes = (status.cause for status in self._seen.values() if status.culprit == culprit)
        silent = "fell silent" if self._seen[culprit].life else "never started"
        return next(causes, f"{silent} (deadline={self._deadline:g})")

    async def _write(self) -> None:
        box, mine = self._mailbox, self._mine
        mine.beat, mine.moves = mine.beat + 1, box.moves
        mine.blocked = box.waiting > 0 and box.working == 0
        await box.transport.set_status(box.run, box.me, mine.model_dump_json().encode())

    async def _read(self) -> dict[str, Status]:
        box = self._mailbox
        found = {peer: await box.transport.status(box.run, peer) for peer in self._peers}
        return {peer: Status.model_validate_json(data or "{}") for peer, data in found.items()}


def _pace(deadline: float) -> float:
    """The seconds between two heartbeats of a role with this deadline."""
    return min(deadline / 10, 1.0)

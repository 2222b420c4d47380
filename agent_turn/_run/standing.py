"""When one model of a `Fallback` is left alone, and when it is tried again."""

import asyncio
import logging
import math

from agent_turn._errors import ProviderError
from agent_turn._run.outage import FAILURES_IN_A_ROW, FIRST_PROBE, SLOWEST_PROBE, Health

LONGEST_REST = 120.0
"""The most seconds between two probes of a model, while others answer in its place."""

log = logging.getLogger("agent_turn")


class Resting(Exception):
    """The request was not sent, because its model is being left alone."""


class Standing(Health):
    """The health of a model that others can stand in for.

    A request does not wait for such a model, but moves on. So it can be down without ever having
    answered, or for want of credit, and it stays down until a probe is answered.
    """

    def __init__(self) -> None:
        super().__init__()
        self.error = ProviderError("It has not been asked.")
        """Its latest failure."""
        self._failed_at = self._asked_until = -math.inf
        self._probe: asyncio.Task[object] | None = None
        self._has_warned = False

    @property
    def is_out(self) -> bool:
        return self._down_since < math.inf

    def failed(self, error: ProviderError, first_failed: float, now: float) -> None:
        with self._lock:
            self.error, self._failed_at = error, now
            self._asked_until = max(self._asked_until, now + (error.retry_after or 0))
            self._failures += self._is_at_fault(error, first_failed)
            if not self.is_out and (error.fatal or self._failures >= FAILURES_IN_A_ROW):
                self._down_since = now
                self._interval = SLOWEST_PROBE if error.fatal else FIRST_PROBE

    def warn_once(self, model: str) -> None:
        """If it is down, say so: a wrong name or key would otherwise never show."""
        if self.is_out and (self.error.fatal or self._is_blamed) and not self._has_warned:
            self._has_warned = True
            log.warning("%s is down, so others answer in its place: %r", model, str(self.error))

    def rest(self, now: float) -> float:
        """The seconds until its next probe is due, or until the server's Retry-After ends."""
        probe = self._failed_at + self._interval if self.is_out else now
        return max(probe, self._asked_until, now) - now

    def hurry(self) -> None:
        """No other model could answer, so probe as often as for a model that stands alone."""
        self._interval = min(self._interval, SLOWEST_PROBE)

    def wait(self, now: float) -> float:
        """Raises Resting where a `Health` would hold the request back.

        There is one probe at a time, or a server that hangs would come to hold every slot.
        """
        probe = self._probe if self.is_out else None
        if self.rest(now) or (probe and not probe.done() and probe is not asyncio.current_task()):
            raise Resting
        return 0.0

    def enter(self, now: float) -> None:
        with self._lock:
            if self.is_out:
                self._probe = asyncio.current_task()
                self._interval = min(2 * self._interval, LONGEST_REST)

    def end_probe(self) -> None:
        """This task's request is over, however it ended."""
        if self._probe is asyncio.current_task():
            self._probe = None

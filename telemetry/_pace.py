"""Time spent and time left, from snapshots taken now and then."""

import math
from collections import deque

from agent_turn import Snapshot

WINDOW = 30.0
"""The seconds over which the rate is measured."""


class Pace:
    def __init__(self) -> None:
        self._began = math.inf
        self._recent: deque[tuple[float, Snapshot]] = deque()

    def read(self, snapshot: Snapshot, now: float) -> tuple[float, float | None]:
        """Seconds spent, and seconds left or None where there is nothing to go by."""
        if snapshot.status != "running":
            return snapshot.elapsed, None
        # `elapsed` is as of the run's last change, so the earliest start that it implies is best.
        self._began = min(self._began, now - snapshot.elapsed)
        spent, recent = now - self._began, self._recent
        if recent and snapshot.cache_hits > recent[-1][1].cache_hits:
            recent.clear()  # A resumed run races through its cached part, and then slows down.
        recent.append((now, snapshot))
        while now - recent[0][0] > WINDOW:
            recent.popleft()
        since, then = recent[0]
        calls, seconds = snapshot.done - then.done, now - since
        if not calls:
            calls, seconds = snapshot.done - snapshot.cache_hits, spent
        remaining = snapshot.total - snapshot.done
        return spent, remaining * seconds / calls if calls > 0 and remaining > 0 else None

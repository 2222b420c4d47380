"""What `watch` says of a run, on a terminal and in a notebook alike."""

import math
import time
from collections import deque

from agent_turn import Snapshot
from agent_turn._display.format import clock, counted, dollars, printable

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


def state(now: Snapshot) -> str:
    return f"{now.status}, {now.skipped:,} skipped" if now.skipped else now.status


def steps_and_time(now: Snapshot, pace: Pace) -> list[str]:
    spent, left = pace.read(now, time.monotonic())
    steps = f"{now.done:,}/{now.total:,}" if now.total else now.status
    if left is None or now.waiting_for:
        return [steps, clock(spent)]
    return [steps, f"{clock(spent)}, about {clock(left + 0.5)} left"]


def spending(now: Snapshot) -> list[str]:
    usage = now.usage
    parts = [
        counted(usage.requests, "request"),
        "cost unknown" if usage.cost is None else dollars(usage.cost),
        f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out",
    ]
    if now.cache_hits:
        parts.append(f"{now.cache_hits:,} cached")
    if now.drift is not None:
        parts.append(f"drift {now.drift:.2f}")
    if now.retention is not None:
        parts.append(f"retention {now.retention:.0%}")
    return parts


def notices(now: Snapshot) -> list[str]:
    return [f"Waiting for {printable(model)}, which is busy or down." for model in now.waiting_for]

"""What `watch` says of a run, on a terminal and in a notebook alike."""

import time

from agent_turn import Snapshot
from agent_turn._display.format import clock, counted, dollars, printable
from telemetry._pace import Pace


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

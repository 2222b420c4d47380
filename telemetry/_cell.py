"""`watch` in a notebook. A thread polls the run, since `wait()` blocks the kernel's own loop."""

import contextvars
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agent_turn import Run, Snapshot
from agent_turn._display import html
from agent_turn._display.format import printable
from agent_turn._threads import load
from telemetry._status import Pace, notices, spending, state, steps_and_time

INTERVAL = 0.25
"""The seconds between two looks at the run."""
LONGEST_PREVIEW = 200

_ENDINGS: dict[str, html.Tone] = {"succeeded": "good", "failed": "bad"}
_ENDINGS |= {"incomplete": "unsure", "cancelled": "unsure"}


@contextmanager
def updating(run: Run[Any]) -> Iterator[None]:
    """Add an output to the current cell, and keep it up to date while the block lasts."""
    pace, left = Pace(), threading.Event()
    shown = _view(run.name, run.snapshot(), pace)
    output = load("IPython.display").display(shown, raw=True, display_id=True)

    def update() -> None:
        nonlocal shown
        if (view := _view(run.name, run.snapshot(), pace)) != shown:
            output.update(shown := view, raw=True)

    def follow() -> None:
        while not left.wait(INTERVAL):
            update()

    context = contextvars.copy_context()  # By which the kernel knows the cell.
    thread = threading.Thread(target=context.run, args=[follow], name="watch", daemon=True)
    thread.start()
    try:
        yield
    finally:
        left.set()
        thread.join()
        update()


def _view(name: str, now: Snapshot, pace: Pace) -> dict[str, str]:
    """The output in each of its media types."""
    steps, times = steps_and_time(now, pace)
    ending = _ENDINGS.get(now.status)
    # With no calls to count, `steps` is the status, which the badge of an ended run repeats.
    status = times if ending and not now.total else f"{steps} · {times}"
    spent = " · ".join(spending(now))
    top: list[str] = [html.bar(now.done / (now.total or 1), width=240), f" {status} "]
    if ending:
        top.append(html.badge(state(now), ending))
        status += f" · {state(now)}"
    blocks = [html.heading(name), html.paragraph(*top), html.note(spent)]
    blocks += (html.paragraph(html.badge(notice, "unsure")) for notice in notices(now))
    # The preview of a class has the fields that its dump hides, and a notebook is saved.
    if isinstance(now.partial, str) and not ending:
        blocks.append(html.note(now.partial[-LONGEST_PREVIEW:]))
    return {"text/html": html.output(blocks), "text/plain": f"{printable(name)}: {status}\n{spent}"}

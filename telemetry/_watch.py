"""A run's progress, on the terminal or in a notebook."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO, TypeVar

from agent_turn import Run, UsageError

R = TypeVar("R", bound=Run[Any])

_terminal = threading.Lock()  # Two views would draw over each other.


@contextmanager
def watch(run: R) -> Iterator[R]:
    """Show a run's progress and cost while the block lasts.

        with watch(fold(tickets, Report, leaf=read)) as run:
            report = await run

    On a terminal, the view is on standard error and is erased however the block ends. What the
    program prints appears above it. Nothing is shown if standard error is not a terminal, under
    TERM=dumb, or while another run is being watched: to watch several, make them one `workflow`.

    In a notebook, the view is an output of the cell that updates in place, and its last state
    stays. It needs no widgets.

    The time left comes from the rate of the last 30 seconds. It is too low near the top of a fold,
    where few calls can run at once, and while calls are still being discovered. A turn that has
    `stream=True` also shows the end of its answer so far; in a notebook, only if that is a string.

    Args:
        run: The run to show. Watching neither starts nor changes it, so await it, or call its
            `wait()`, inside the block.
    """
    if not isinstance(run, Run):
        raise UsageError(f"watch takes a Run, before it is awaited, not {type(run).__name__}.")
    if _is_notebook():
        from telemetry._cell import updating

        with updating(run):
            yield run
        return
    if not is_terminal(sys.stderr) or not _terminal.acquire(blocking=False):
        yield run
        return
    try:
        from telemetry._view import live  # Rich is slow to import.

        with live(run, lift_stdout=is_terminal(sys.stdout)):
            yield run
    finally:
        _terminal.release()


def _is_notebook() -> bool:
    """IPython on a terminal has no kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def is_terminal(stream: TextIO | None) -> bool:
    usable = stream is not None and not stream.closed and stream.isatty()
    return usable and os.environ.get("TERM") not in ("dumb", "unknown")

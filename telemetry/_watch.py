"""A run's progress on the terminal."""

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
    """Show a run's progress and cost on standard error while the block lasts, then erase them.

        with watch(fold(tickets, Report, leaf=read)) as run:
            report = await run

    Nothing is shown if standard error is not a terminal, or while another run is being watched.

    Args:
        run: The run to show. Watching neither starts nor changes it, so await it, or call its
            `wait()`, inside the block.
    """
    if not isinstance(run, Run):
        raise UsageError(f"watch takes a Run, before it is awaited, not {type(run).__name__}.")
    if not _is_terminal(sys.stderr) or not _terminal.acquire(blocking=False):
        yield run
        return
    try:
        from telemetry._view import live  # Rich is slow to import.

        with live(run, lift_stdout=_is_terminal(sys.stdout)):
            yield run
    finally:
        _terminal.release()


def _is_terminal(stream: TextIO | None) -> bool:
    usable = stream is not None and not stream.closed and stream.isatty()
    return usable and os.environ.get("TERM") not in ("dumb", "unknown")

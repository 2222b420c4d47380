"""An ended run as one HTML page."""

import os
from pathlib import Path
from typing import Any

from agent_turn import Run, UsageError
from agent_turn.extend import account


def report(run: Run[Any], path: str | os.PathLike[str], *, messages: bool = False) -> Path:
    """Write one self-contained page on a run that has succeeded, failed or been cancelled.

    The page holds names, times, counts and the classes of errors. `messages=True` adds the
    messages of the run's error and of its skipped items, which can quote the data.
    """
    if not isinstance(run, Run):
        raise UsageError(f"report takes the Run itself, not its {type(run).__name__} result.")
    from telemetry._page import render  # Jinja is slow to import.

    page, target = render(account(run), messages), Path(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(page, encoding="utf-8", newline="\n")
    except OSError as error:
        raise UsageError(f"The report cannot be written to {target}: {error.strerror}.") from error
    return target

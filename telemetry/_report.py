"""An ended run as one HTML page."""

import os
from pathlib import Path
from typing import Any

from agent_turn import Run, UsageError
from agent_turn.extend import account


def report(
    run: Run[Any], path: str | os.PathLike[str], *, messages: bool = False, content: bool = False
) -> Path:
    """Write one self-contained HTML page that shows what a run did, how long it took and its cost.

        run = fold(tickets, Report, leaf=read)
        await run
        report(run, "run.html")

    Args:
        run: A run that has succeeded, failed or been cancelled: the `Run` itself, not its value.
        path: The file to write. It is replaced if it exists, and missing folders are made.
        messages: Whether to add the messages of the run's error and of its skipped items, which
            can quote the data. By default the page holds only names, times, counts and the
            classes of errors.
        content: Whether to add the values of a fold that had `keep=True`: each merge beside its
            parts, what was lost or made up, and the source of each sentence. The page then holds
            your data. If the run kept no tree, the page says so instead.

    Returns:
        The path of the page.
    """
    if not isinstance(run, Run):
        raise UsageError(f"report takes the Run itself, not its {type(run).__name__} result.")
    from telemetry._page import render  # Jinja is slow to import.

    page, target = render(account(run), messages, run.parts if content else None), Path(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(page, encoding="utf-8", newline="\n")
    except OSError as error:
        raise UsageError(f"The report cannot be written to {target}: {error.strerror}.") from error
    return target

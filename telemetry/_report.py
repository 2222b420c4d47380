"""An ended run as one HTML page."""

import html
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, overload

from agent_turn import Run, UsageError
from agent_turn.extend import account


@dataclass(frozen=True)
class ReportPage:
    """A report that was written to no file. A notebook shows it inline."""

    html: str = field(repr=False)
    """The whole page, such as a web handler would send."""

    def _repr_html_(self) -> str:
        """The sandbox lets the page run its script, but not reach the notebook around it."""
        return (
            '<iframe title="agent-turn report" sandbox="allow-scripts" '
            f'style="width:100%;height:720px;border:0" srcdoc="{html.escape(self.html)}"></iframe>'
        )


@overload
def report(
    run: Run[Any], path: None = None, *, messages: bool = False, content: bool = False
) -> ReportPage: ...
@overload
def report(
    run: Run[Any], path: str | os.PathLike[str], *, messages: bool = False, content: bool = False
) -> Path: ...
def report(
    run: Run[Any],
    path: str | os.PathLike[str] | None = None,
    *,
    messages: bool = False,
    content: bool = False,
) -> Path | ReportPage:
    """Make one HTML page that shows what a run did, how long it took and what it cost.

        run = fold(tickets, Report, leaf=read)
        await run
        report(run, "run.html")  # In a notebook, report(run) shows it inline.

    The page fetches nothing, runs only its own script, and follows the light or dark theme. Its
    lists have at most 200 rows, and its tree at most 12,000 runs. Of the content, it holds about
    2,000 nodes or 3 MB, and 200 sentences of each value. It says where it leaves something out, and
    its totals are always of the whole run.

    Args:
        run: A run that has ended, in whatever way: the `Run` itself, not its value.
        path: The file to write. It is replaced if it exists, and missing folders are made. Without
            a path, nothing is written.
        messages: Whether to add the messages of the run's error and of its skipped items, which
            can quote the data. By default the page holds only names, times, counts and the
            classes of errors.
        content: Whether to add the values of a fold or a recipe that had `keep=True`: each merge
            beside its parts, what was lost or made up, and the source of each sentence. The page
            then holds your data, but for the fields that a value's dump excludes or masks. After a
            failure it has `run.parts`. If the run kept no tree, the page says so instead. A
            `workflow` keeps none, so report on the fold inside it.

    Returns:
        The path of the file, or without one a `ReportPage`.

    Raises:
        UsageError: If the run has not ended, or the file cannot be written.
    """
    if not isinstance(run, Run):
        raise UsageError(f"report takes the Run itself, not its {type(run).__name__} result.")
    from telemetry._page import render  # Jinja is slow to import.

    page = render(account(run), messages, run.parts if content else None)
    if path is None:
        return ReportPage(page)
    target = Path(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(page, encoding="utf-8", newline="\n")
    except OSError as error:
        raise UsageError(f"The report cannot be written to {target}: {error.strerror}.") from error
    return target

"""What `watch` draws. Rich's thread polls the run, so a busy run pays nothing for each change."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from agent_turn import Run, Snapshot
from telemetry._format import clock, counted, dollars, printable
from telemetry._pace import Pace


@contextmanager
def live(run: Run[Any], *, lift_stdout: bool) -> Iterator[None]:
    """What the program prints meanwhile goes above the view; piped output is left alone."""
    console = Console(
        file=sys.stderr, force_terminal=True, markup=False, emoji=False, highlight=False
    )
    view = _Display(run)
    with Live(
        view, console=console, transient=True, refresh_per_second=8, redirect_stdout=lift_stdout
    ):
        console.show_cursor()  # So that a process that is killed or suspended leaves it showing.
        yield


class _Display:
    def __init__(self, run: Run[Any]) -> None:
        self._run, self._pace = run, Pace()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        now, width = self._run.snapshot(), options.max_width
        spent, left = self._pace.read(now, time.monotonic())
        left = None if now.waiting_for else left
        steps = f"{now.done:,}/{now.total:,}" if now.total else now.status
        times = clock(spent) if left is None else f"{clock(spent)}, about {clock(left + 0.5)} left"
        name = _line(printable(self._run.name), options, "bold")
        name.truncate(max(8, width // 4), overflow="crop" if options.ascii_only else "ellipsis")
        status = _line(f"{steps}  {times}", options)
        room = min(40, width - name.cell_len - status.cell_len - 4)
        bar = ProgressBar(now.total or None, now.done, room, complete_style="cyan")
        cells: list[Text | ProgressBar] = [name, bar, status] if room > 4 else [name, status]
        top = Table.grid(padding=(0, 2))
        top.add_row(*cells)
        yield top
        yield _line(_spending(now), options, "dim")
        for model in now.waiting_for:
            notice = f"Waiting for {printable(model)}, which is busy or down."
            yield _line(notice, options, "yellow")
        if now.partial is not None:
            yield _line(printable(str(now.partial)[-width:], width), options, "italic")


def _spending(now: Snapshot) -> str:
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
    return "  ".join(parts)


def _line(text: str, options: ConsoleOptions, style: str = "") -> Text:
    """A Text is never read as markup."""
    text = text.encode(options.encoding, "replace").decode(options.encoding)
    return Text(text, style, no_wrap=True, overflow="crop")

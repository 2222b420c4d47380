"""Everything that the command prints. Text from a file or a model cannot steer the terminal."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel

from agent_turn import Run, Snapshot

# Control characters but the newline, and the marks that reorder the text around them.
_UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def show(text: str) -> None:
    """Print a result, with escapes for what the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(_safe(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def show_json(result: BaseModel) -> None:
    """Print a result exactly: JSON's escapes leave only printable ASCII."""
    print(json.dumps(result.model_dump(mode="json"), indent=2), flush=True)


def note(text: str) -> None:
    """Print to standard error."""
    print(_safe(text), file=sys.stderr)


@contextmanager
def progress_line(run: Run[Any]) -> Iterator[None]:
    """On a terminal, keep one line up to date. After success, say what the run used."""
    drawn = ""

    def draw(line: str) -> None:
        nonlocal drawn
        if line != drawn and sys.stderr.isatty():
            print(f"\r{' ' * len(drawn)}\r{line}", end="", file=sys.stderr, flush=True)
            drawn = line

    unsubscribe = run.subscribe(lambda now: draw(f"{now.done} of {now.total or '?'} steps done"))
    try:
        yield
    finally:
        unsubscribe()
        draw("")
    note(_usage(run.snapshot()))


def _usage(snapshot: Snapshot) -> str:
    usage = snapshot.usage
    cost = "cost unknown" if usage.cost is None else f"${usage.cost:.4f}"
    return (
        f"{usage.requests:,} request{'s' * (usage.requests != 1)}, {usage.input_tokens:,} tokens "
        f"in, {usage.output_tokens:,} out, {cost}, {snapshot.elapsed:.1f} s"
    )


def _safe(text: str) -> str:
    return _UNSAFE.sub("\N{REPLACEMENT CHARACTER}", text)

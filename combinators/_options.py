"""Checking the options that the combinators share."""

from typing import Literal

from agent_turn import UsageError

OnError = Literal["raise", "skip"]


def skips(on_error: OnError) -> bool:
    if on_error not in ("raise", "skip"):
        raise UsageError(f'on_error must be "raise" or "skip", not {on_error!r}.')
    return on_error == "skip"

"""The SAMPLES argument of `laws` and `tune`."""

from pathlib import Path
from typing import Any

from combinators._crossing.user_code import REFERENCE, load
from combinators.cli._input import EachOption, Reader
from combinators.cli._runner import Runner


def read_samples(
    name: str, each: EachOption, reader: Reader, runner: Runner
) -> tuple[Any, list[str]]:
    """The samples, and where each stands in its file. Those from Python code have no places."""
    if REFERENCE.fullmatch(name) or name.endswith(".py"):
        named = load(name)
        return named() if callable(named) else named, []
    items = reader.items([Path(name)], runner, each)
    return [item.value for item in items], [item.place for item in items]

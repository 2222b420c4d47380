"""The options that every subcommand shares, and running a recipe under them."""

import os
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

import telemetry
from agent_turn import LiteLLM, Run, UsageError, scope
from combinators.cli._terminal import progress_line

T = TypeVar("T")

ModelName = Annotated[
    str,
    typer.Option(
        "--model",
        envvar="AGENT_TURN_MODEL",
        help="A litellm name such as anthropic/claude-haiku-4-5, or local/REPO.",
    ),
]
ApiBase = Annotated[
    str | None, typer.Option("--api-base", help="The address of the model's server.")
]
Concurrency = Annotated[
    int, typer.Option("--concurrency", min=1, help="The most requests under way at once.")
]
Encoding = Annotated[
    str | None, typer.Option("--encoding", help="Of files that are not Unicode, such as cp1252.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def execute(recipe: Callable[[], Run[T]], model: str, api_base: str | None, concurrency: int) -> T:
    """The value of `recipe()`, with progress on standard error and telemetry as OTEL_* asks."""
    model = model.strip()
    if api_base and model.startswith("local/"):
        raise UsageError("A local/ model runs in this process: leave out --api-base.")
    chosen = LiteLLM(model, api_base=api_base) if model and api_base else model
    telemetry.setup()  # It flushes when the process exits.
    with scope(model=chosen, concurrency=concurrency):
        run = recipe()
    try:
        with progress_line(run):
            return run.wait()
    except KeyboardInterrupt:
        # The run has ended, but a normal exit would wait for a download in another thread.
        telemetry.flush()
        os._exit(130)

"""The `agent-turn` command. Each subcommand is one module, registered here."""

import typer

from agent_turn import AgentTurnError
from combinators.cli._summarize import summarize
from combinators.cli._terminal import note

__all__ = ["main"]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(summarize)


@app.callback()
def _root() -> None:
    """Put a language model to work on more text than its context holds."""


def main() -> None:
    """Run the command. Exits with 1 on an error, 2 on wrong usage and 130 after Ctrl-C."""
    try:
        app(prog_name="agent-turn")
    except AgentTurnError as error:
        note(f"agent-turn: {error}")
        raise SystemExit(1) from None

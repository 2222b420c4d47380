"""A second model, named beside --model."""

from dataclasses import replace

from agent_turn import LiteLLM, UsageError
from combinators.cli._runner import ModelFlags


def other_model(flags: ModelFlags, name: str) -> LiteLLM | str:
    """It shares --api-base and --mode if it has the provider of --model, and never its --prices.

    So text that is meant for the user's own server stays there, and no provider's key goes to
    another's address.
    """
    name, first = name.strip(), flags.model.strip()
    if not name:
        raise UsageError("A model's name is empty. Give one such as anthropic/claude-haiku-4-5.")
    if name == first:
        return flags.chosen_model()
    providers = {one.partition("/")[0] if "/" in one else "openai" for one in (name, first or name)}
    shared = replace(flags, prices=None) if len(providers) == 1 else ModelFlags()
    return replace(shared, model=name).chosen_model()

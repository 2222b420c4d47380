"""What a request has cost, where it failed or the server says so itself.

A reply that is empty, malformed or from a cut prompt is still paid for. `max_cost` is charged its
cost, or its whole reservation if it has no usage, as for a gateway's timeout.
"""

import math
from typing import Any

from agent_turn._errors import ProviderError
from agent_turn._snapshot import Usage

_GATEWAY_TIMEOUTS = (504, 524)  # The model behind the gateway may have gone on to answer.


def billed(error: ProviderError, usage: Usage | None) -> ProviderError:
    """`error`, with what the provider charges for the failed request. None is an unknown amount."""
    vars(error)["_billed"] = usage or Usage(cost=None)
    return error


def usage_of(error: ProviderError) -> Usage:
    """What the request is known to have used."""
    usage: Usage = vars(error).get("_billed", Usage())
    return usage


def cost_of(error: ProviderError) -> float | None:
    """None where the request may have been billed, for an amount that is not known."""
    refused = error.status and error.status >= 400 and error.status not in _GATEWAY_TIMEOUTS
    return usage_of(error).cost if refused or "_billed" in vars(error) else None


def read_usage(usage: Any, cost: float | None) -> Usage:
    """From a reply's `usage` in OpenAI's format."""
    return Usage(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens or 0,
        cached_tokens=getattr(usage.prompt_tokens_details, "cached_tokens", 0) or 0,
        cache_write_tokens=getattr(usage.prompt_tokens_details, "cache_write_tokens", 0) or 0,
        reasoning_tokens=getattr(usage.completion_tokens_details, "reasoning_tokens", 0) or 0,
        cost=cost,
    )


def reported_cost(usage: object) -> float | None:
    """What OpenRouter says that it charged, with the provider's charge to a user's own key.

    It replaces the cost that we would work out, even from the user's own prices.
    """
    cost, parts = getattr(usage, "cost", None), getattr(usage, "cost_details", None)
    is_own_key = getattr(usage, "is_byok", None)
    # Only these two fields show that the unit is OpenRouter's, the dollar.
    if parts is None and is_own_key is None:
        return None
    amounts = [cost]
    if is_own_key:
        amounts.append(parts.get("upstream_inference_cost") if isinstance(parts, dict) else None)
    known = [each for each in amounts if isinstance(each, int | float) and 0 <= each < math.inf]
    return float(sum(known)) if known == amounts else None

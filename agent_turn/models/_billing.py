"""What a request that failed has cost."""

from contextlib import suppress

from agent_turn._errors import ProviderError, UsageError
from agent_turn._run import progress
from agent_turn._snapshot import Usage

_GATEWAY_TIMEOUTS = (504, 524)  # The model behind the gateway may have gone on to answer.


def billed(error: ProviderError, usage: Usage | None) -> ProviderError:
    """`error`, for a reply that came and cannot be used. The provider charges for it."""
    vars(error)["_billed"] = usage = usage or Usage(cost=None)
    with suppress(UsageError):  # Outside a run there is nothing to count it in.
        progress().spend(usage)
    return error


def usage_of(error: ProviderError) -> Usage:
    """Its cost is None where the request may have been billed, for an amount that is not known."""
    if isinstance(usage := vars(error).get("_billed"), Usage):
        return usage
    refused = error.status and error.status >= 400 and error.status not in _GATEWAY_TIMEOUTS
    return Usage() if refused else Usage(cost=None)

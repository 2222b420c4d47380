"""Which failures pass a request on to the next model, and the error when none is left."""

from collections.abc import Sequence

from agent_turn._errors import ContextOverflow, ProviderError


def moves_on(error: ProviderError) -> bool:
    """Whether the model is at fault. A request that is rejected is for its sender to mend."""
    return error.transient or error.fatal or isinstance(error, ContextOverflow)


def all_failed(errors: Sequence[ProviderError]) -> ProviderError:
    """One error of the most hopeful kind: a wait may help, or else a shorter prompt."""
    message = " ".join(["No model answered.", *(f"({n}) {e}" for n, e in enumerate(errors, 1))])
    if passing := [error for error in errors if error.transient]:
        soonest = min(passing, key=lambda error: error.retry_after or 0)
        return ProviderError(
            message, status=soonest.status, transient=True, retry_after=soonest.retry_after
        )
    if overflows := [error for error in errors if isinstance(error, ContextOverflow)]:
        return ContextOverflow(message, status=overflows[0].status)
    return ProviderError(message, status=errors[0].status, fatal=True)

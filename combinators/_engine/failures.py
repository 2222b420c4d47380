"""Telling the failure of one item from one that every item would meet."""

from agent_turn import LimitExceeded, ProviderError, UsageError


def affects_every_item(error: BaseException) -> bool:
    """A limit, a bad key or a misuse, also when the leaf has wrapped it."""
    if isinstance(error, LimitExceeded | UsageError):
        return True
    if isinstance(error, ProviderError):
        return error.fatal or error.status in (401, 403)
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return any(affects_every_item(cause) for cause in inner if cause and cause is not error)

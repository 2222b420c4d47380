"""What extract and fold share: the extractor that a name stands for, and --batch."""

from typing import Annotated, Any

from pydantic import BaseModel

from agent_turn import UsageError
from combinators import Extractor, extractor
from combinators.cli._flags import flag

BatchOption = Annotated[
    int | None,
    flag(
        None,
        "--batch N",
        "Have the model read up to N items in one request. That costs less, but items in "
        "one request can sway each other's answers. By default it is the extractor's own "
        "batch size, or 1.",
        min=1,
    ),
]


def is_model(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseModel)


def as_extractor(named: Any, batch: int | None, what: str) -> Extractor[Any]:
    """Without `batch`, an extractor keeps its own."""
    found = extractor(named) if is_model(named) else named
    if not isinstance(found, Extractor):
        raise UsageError(f"{what} must name a Pydantic model or an extractor.")
    return found if batch is None else found.with_batch(batch)

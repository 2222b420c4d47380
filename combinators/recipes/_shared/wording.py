"""The pieces from which a model writes cited prose."""

from typing import Annotated, Any

from pydantic import Field, StringConstraints

MAX_SPANS = 8

# Far above what instructions ask for: models count characters badly, and a re-ask costs a request.
Statement = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Overview = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1200)]


def one_line(text: str) -> str:
    """The form that a prompt shows, in which the wrapping of lines makes no difference."""
    return " ".join(text.split())


def numbers(shown: int) -> Any:
    """A type under which an answer can cite neither nothing, nor something that was not shown."""
    number = Annotated[int, Field(ge=1, le=shown)]
    return Annotated[list[number], Field(min_length=1, max_length=max(shown, MAX_SPANS))]

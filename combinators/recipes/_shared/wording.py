"""The pieces from which a model writes cited prose."""

from typing import Annotated

from pydantic import StringConstraints

# Far above what instructions ask for: models count characters badly, and a re-ask costs a request.
Statement = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Overview = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1200)]


def one_line(text: str) -> str:
    """The form that a prompt shows, in which the wrapping of lines makes no difference."""
    return " ".join(text.split())

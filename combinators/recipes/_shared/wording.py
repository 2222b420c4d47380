"""The pieces from which a model writes cited prose."""

from typing import Annotated, Literal

from pydantic import StringConstraints

# Far above what instructions ask for: models count characters badly, and a re-ask costs a request.
Statement = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Overview = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1200)]

YesOrNo = Literal["no", "yes"]


def asking_about(focus: str) -> dict[str, str]:
    """What follows a text in a request. A small model forgets a focus in its instructions."""
    return {"question": f'Does this passage say anything about "{focus}"?'}

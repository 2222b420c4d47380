"""The pieces from which a model writes cited prose."""

from typing import Annotated

from pydantic import StringConstraints

# Far above what instructions ask for: models count characters badly, and a re-ask costs a request.
Statement = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Overview = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1200)]

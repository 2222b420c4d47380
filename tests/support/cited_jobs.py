"""A jobs file whose values cite. It imports Excerpt, since workers find the items' class here."""

from typing import Annotated

from pydantic import BaseModel

from agent_turn.testing import RandomModel
from combinators import Cited, Concat, extractor
from combinators.documents import Excerpt  # noqa: F401


class Claim(BaseModel):
    text: str
    evidence: Cited


class Claims(BaseModel):
    claims: Annotated[list[Claim], Concat]


read = extractor(Claims, model=RandomModel())

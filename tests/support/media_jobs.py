"""A jobs file whose items are images. Its model answers with the name of the one that it saw."""

from typing import Annotated

from pydantic import BaseModel

from agent_turn import Image
from agent_turn.testing import FunctionModel
from combinators import Concat, extractor


class Album(BaseModel):
    names: Annotated[list[str], Concat]
    photos: Annotated[list[Image], Concat]


model = FunctionModel(lambda request: {"names": [each.name for each in request.media]})
read = extractor(Album, given=lambda photo: {"photos": [photo]}, model=model)

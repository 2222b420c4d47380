"""What `summarize` returns."""

from pydantic import BaseModel, Field

from combinators.documents._document import Span


class Point(BaseModel):
    """One statement, and the sentences of the source that it rests on."""

    text: str
    spans: list[Span] = Field(min_length=1)


class Summary(BaseModel):
    """The gist of a text, and its main points in the text's order."""

    overview: str
    points: list[Point] = Field(min_length=1)

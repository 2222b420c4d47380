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
    points: list[Point]
    """Empty only if the text has nothing on the focus. Code then writes the overview."""
    minor: list[Point] = []
    """What the merges set aside as trivia, or as beside the focus."""


def nothing_found() -> Summary:
    overview = "Nothing was found: no part of the text was judged to bear on the focus."
    return Summary(overview=overview, points=[])

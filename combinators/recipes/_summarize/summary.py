"""What `summarize` returns."""

from collections.abc import Iterator

from pydantic import BaseModel, Field

from agent_turn._display import Displayed, html
from agent_turn._display.format import counted
from combinators.documents._document import Span


class Point(BaseModel):
    """One statement, and the sentences of the source that it rests on."""

    text: str
    """The statement, in the model's words."""
    spans: list[Span] = Field(min_length=1)
    """One to eight places in the documents. `document.quote(span)` gives the text of each."""


class Summary(BaseModel, Displayed):
    """The gist of a text, and its main points in the text's order."""

    overview: str
    """The whole in a few sentences. Unlike the points, it cites nothing."""
    points: list[Point]
    """Empty only if the text has nothing on the focus. Code then writes the overview."""
    minor: list[Point] = []
    """What the merges set aside as trivia, or as beside the focus."""

    def _blocks(self) -> Iterator[str]:
        yield html.heading("Summary", counted(len(self.points), "point"))
        yield html.paragraph(self.overview)
        if self.points:
            yield _table(self.points)
        if self.minor:
            yield html.folded(counted(len(self.minor), "minor point"), _table(self.minor))


def _table(points: list[Point]) -> str:
    def cells(point: Point) -> list[str]:
        places: dict[str, list[str]] = {}
        for span in point.spans:
            places.setdefault(span.source, []).append(f"{span.start}\N{EN DASH}{span.end}")
        cited = "; ".join(f"{source}: {', '.join(ranges)}" for source, ranges in places.items())
        return [point.text, html.dim(cited)]

    return html.table(["point", "source and characters"], points, cells)


def nothing_found() -> Summary:
    overview = "Nothing was found: no part of the text was judged to bear on the focus."
    return Summary(overview=overview, points=[])

"""Support tickets to a report. Merges only gather, the model words once, and numbers are exact.

Pass a CSV file with the columns text and category, or nothing for a few built-in tickets.
"""

import csv
import sys
from typing import Annotated

from pydantic import BaseModel, Field

from combinators import Count, Distinct, Group, Once, Sum, Top, extractor, fold


class Ticket(BaseModel):
    id: int
    text: str
    category: str


class Theme(BaseModel):
    name: Annotated[str, Field(max_length=40, description="The problem, in a few words.")]
    ids: Annotated[set[int], Distinct]
    count: Annotated[int, Count("ids")]


class Report(BaseModel):
    """Report on support tickets. A theme is one problem that customers have."""

    total: Annotated[int, Sum]
    by_category: Annotated[dict[str, int], Sum]
    longest: Annotated[list[Ticket], Top(2, by=lambda ticket: len(ticket.text))]
    themes: Annotated[list[Theme], Group(max=30)]
    overview: Annotated[str, Once, Field(description="At most two sentences.")] = ""


def known(ticket: Ticket) -> dict[str, object]:
    return {
        "total": 1,
        "by_category": {ticket.category: 1},
        "longest": [ticket],
        "themes.ids": {ticket.id},
    }


read = extractor(Report, given=known, batch=25)

ROWS = [
    {"category": "card", "text": "My new card has not arrived after two weeks."},
    {"category": "transfer", "text": "I sent rent on Monday and it is still pending."},
    {"category": "card", "text": "Where is the card that I ordered?"},
    {"category": "fees", "text": "Why was I charged for taking out cash abroad?"},
    {"category": "transfer", "text": "My transfer has been stuck for three days."},
]


def load(path: str | None) -> list[Ticket]:
    if path is None:
        return [Ticket(id=id, **row) for id, row in enumerate(ROWS)]
    with open(path, newline="", encoding="utf-8-sig") as file:
        return [Ticket(id=id, **row) for id, row in enumerate(csv.DictReader(file))]


if __name__ == "__main__":
    run = fold(load(sys.argv[1] if sys.argv[1:] else None), Report, leaf=read)
    print(run.plan(), file=sys.stderr)
    print(run.wait().model_dump_json(indent=2))

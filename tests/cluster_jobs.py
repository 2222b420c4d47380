"""The jobs file of the cluster's tests and benchmark. As a script, it coordinates one fold."""

import sys
from typing import Annotated

from pydantic import BaseModel

import telemetry
from combinators import Concat, Sum, extractor, fold
from combinators.cluster import Cluster


class Ticket(BaseModel):
    id: int


class Report(BaseModel):
    """Merge the reports."""

    ids: Annotated[list[int], Concat]
    total: Annotated[int, Sum]
    text: str


read = extractor(Report, given=lambda ticket: {"ids": [ticket.id], "total": 1})


def tickets(count):
    return [Ticket(id=id) for id in range(count)]


def bracket(*parts: str) -> str:
    return f"({' '.join(parts)})"


def spell(number: int) -> str:
    return str(number // (number % 10 != 7))


if __name__ == "__main__":
    url, run_id, count = sys.argv[1:]
    telemetry.setup()
    on = Cluster(url, run_id=run_id, unit=8)
    run = fold(tickets(int(count)), f"{__file__}:Report", leaf=f"{__file__}:read", on=on)
    print(run.wait().model_dump_json())

"""Are fold_by and scan exact on a real table, and does their time grow in line with its rows?

    python benchmarks/keyed.py FILE.csv

The file has the columns text and category. Each row gets a random user and date, and the model is
a fake that answers from the file's categories. A scan of n items should make at most 2n merges, at
a depth of at most 2 log2(n).
"""

import csv
import math
import operator
import random
import sys
from collections import Counter
from datetime import date, timedelta
from functools import partial
from itertools import accumulate
from typing import Annotated

from pydantic import BaseModel
from scale import growth

from agent_turn import scope
from agent_turn.testing import FunctionModel
from combinators import ByKey, Sum, extractor, fold_by, scan


class Label(BaseModel):
    name: str
    count: Annotated[int, Sum]


class Tally(BaseModel):
    labels: Annotated[list[Label], ByKey("name")]


read = extractor(Tally, given=lambda row: {"labels.count": 1}, batch=25)


def with_users_and_dates(labelled):
    """The rows, which do not show their labels, and a model that knows them."""
    rng = random.Random(0)
    rows = [
        {
            "id": id,
            "text": row["text"],
            "user": f"user {rng.randrange(200)}",
            "date": str(date(2025, 1, 1) + timedelta(rng.randrange(365))),
        }
        for id, row in enumerate(labelled)
    ]

    def answer(row):
        return {"labels": {"name": labelled[row["id"]]["category"]}}

    def respond(request):
        if "items" not in request.input:
            return answer(request.input)
        items = request.input["items"].items()
        return {"answers": [{"item": int(number), **answer(row)} for number, row in items]}

    return rows, FunctionModel(respond)


def user_and_month(row):
    return row["user"], row["date"][:7]


def counted(labelled):
    rows, model = with_users_and_dates(labelled)
    with scope(model=model):
        run = fold_by(rows, Tally, key=user_and_month, leaf=read)
    plan, tallies = run.plan(), run.wait()
    found = {(*key, one.name): one.count for key, tally in tallies.items() for one in tally.labels}
    truth = Counter((*user_and_month(row), labelled[row["id"]]["category"]) for row in rows)
    return {
        "rows": len(rows),
        "keys of user and month": len(tallies),
        "counts by label, user and month": len(truth),
        "of those, exact": sum(found.get(cell) == count for cell, count in truth.items()),
        "counts that should not be there": len(found.keys() - truth.keys()),
        "requests, planned": plan.requests,
        "requests, made": len(model.requests),
    }


def scanned(labelled):
    lengths = [len(row["text"]) for row in labelled]
    # Joining spans is not commutative, and fails for any two that are not neighbours.
    spans = [(n, n + 1, length) for n, length in enumerate(lengths)]

    def join(left, right):
        assert left[1] == right[0]
        return left[0], right[1], left[2] + right[2]

    prefixes = (run := scan(spans, join)).wait()
    return {
        "scan: merges": run.snapshot().done,
        "  at most": 2 * len(spans),
        "scan: depth": run.snapshot().depth,
        "  at most ": math.ceil(2 * math.log2(len(spans))),
        "scan: equal to the sequential": prefixes == list(accumulate(spans, join)),
    }


JOBS = {
    "fold_by, extractor": lambda rows: fold_by(rows, Tally, key=user_and_month, leaf=read),
    "fold_by, plain, a key for 5 rows": lambda rows: fold_by(
        rows, operator.add, key=lambda row: row["id"] % (len(rows) // 5), leaf=len
    ),
    "scan, plain": lambda rows: scan(rows, operator.add, leaf=len),
}


def prepared(job, labelled, count):
    rows, model = with_users_and_dates(labelled * (count // len(labelled)))

    def work():
        with scope(model=model):
            job(rows).wait()

    return work


if __name__ == "__main__":
    with open(sys.argv[1], newline="", encoding="utf-8") as file:
        labelled = list(csv.DictReader(file))
    for name, figure in (counted(labelled) | scanned(labelled)).items():
        print(f"{name:34}{figure!s:>8}")
    for name, job in JOBS.items():
        growth(name, partial(prepared, job, labelled), len(labelled))

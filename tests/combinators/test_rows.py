"""pmap, fold_by and scan over a table, with an extractor that reads in batches."""

import operator
import random
import sys
from collections import Counter
from itertools import accumulate
from typing import Annotated

import pytest
from pydantic import BaseModel

from agent_turn import ProviderError, scope
from agent_turn.testing import FunctionModel
from combinators import ByKey, Sum, extractor, fold_by, pmap, scan


class Label(BaseModel):
    name: str
    count: Annotated[int, Sum]


class Tally(BaseModel):
    labels: Annotated[list[Label], ByKey("name")]

    def counts(self):
        return Counter({label.name: label.count for label in self.labels})


read = extractor(Tally, given=lambda row: {"labels.count": 1}, batch=25)


def table(count):
    rng = random.Random(0)
    return [
        {
            "id": id,
            "text": rng.choice("abcde"),
            "user": rng.randrange(20),
            "month": rng.randrange(12),
        }
        for id in range(count)
    ]


def ids_in(request):
    return [row["id"] for row in request.input.get("items", {1: request.input}).values()]


def labeller(refused=()):
    """Its label for a row is the row's text."""

    def respond(request):
        if set(refused).intersection(ids_in(request)):
            raise ProviderError("Refused.", status=400)
        if "items" not in request.input:
            return {"labels": {"name": request.input["text"]}}
        items = request.input["items"].items()
        return {"answers": [{"item": int(n), "labels": {"name": row["text"]}} for n, row in items]}

    return FunctionModel(respond)


user_and_month = operator.itemgetter("user", "month")
JOBS = {
    "pmap": lambda rows, **options: pmap(rows, read, **options),
    "fold_by": lambda rows, **options: fold_by(
        rows, Tally, key=user_and_month, leaf=read, **options
    ),
    "scan": lambda rows, **options: scan(rows, Tally, leaf=read, **options),
}
every_job = pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)


@pytest.mark.parametrize("refused", [(), (3, 170, 399)])
async def test_counts_by_label_user_and_month_are_exact(refused):
    rows = table(400)
    with scope(model=labeller(refused)):
        result = await JOBS["fold_by"](rows, on_error="skip").result()
    found = {(*key, one.name): one.count for key, t in result.value.items() for one in t.labels}
    kept = (row for row in rows if row["id"] not in refused)
    assert found == Counter((*user_and_month(row), row["text"]) for row in kept)
    assert tuple(result.missing) == refused


async def test_running_counts_are_exact():
    rows = table(60)
    with scope(model=labeller()):
        so_far = await JOBS["scan"](rows)
    assert [t.counts() for t in so_far] == list(accumulate(Counter(row["text"]) for row in rows))


@every_job
async def test_batches_are_full_and_in_input_order_and_hold_only_new_rows(job, tmp_path):
    rows = table(110)
    with scope(model=(model := labeller()), cache=tmp_path / "cache.db"):
        plan = (run := job(rows[::2])).plan()
        await run
        assert (plan.requests, plan.calls) == (3, run.snapshot().done)
        plan = (run := job(rows)).plan()
        await run
    assert (plan.requests, plan.cached_calls) == (3, 55)
    batches = [
        ids[at : at + 25] for ids in (range(0, 110, 2), range(1, 110, 2)) for at in (0, 25, 50)
    ]
    assert list(map(ids_in, model.requests)) == list(map(list, batches))


@every_job
async def test_a_resumed_run_sends_only_the_rows_that_are_left(job):
    rows = table(60)
    with scope(model=labeller([30]), concurrency=1), pytest.raises(ProviderError):
        await (run := job(rows))
    finished = {index for part in run.parts for index in part.items}
    with scope(model=(model := labeller())):
        value = await run.resume()
        sent = [id for request in model.requests for id in ids_in(request)]
        assert value == await job(rows)
    assert finished >= set(range(25))
    assert sent == [id for id in range(60) if id not in finished]


@pytest.mark.parametrize(
    "job",
    [
        lambda count: fold_by(range(count), operator.add, key=lambda n: n % 3, shape="left"),
        lambda count: fold_by(range(count), operator.add, key=lambda n: n // 5, leaf=abs),
        lambda count: scan(range(count), operator.add, leaf=abs),
    ],
    ids=["few keys", "many keys", "scan"],
)
async def test_ten_times_the_rows_take_about_ten_times_the_calls(job):
    async def calls(count):
        events = Counter()
        sys.setprofile(lambda frame, event, argument: events.update([event]))
        try:
            (run := job(count)).plan()
            await run
        finally:
            sys.setprofile(None)
        return events["call"]

    await calls(10)  # The first run imports modules.
    assert await calls(1000) <= 13 * await calls(100)

"""What does a table of short texts cost in batches: at first, the next night, and with bad rows?

Usage: python benchmarks/rows.py FILE.csv, with the columns text and category.
"""

import random
import sys
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel
from tickets import characters, example

from agent_turn import ProviderError, scope
from agent_turn.testing import FunctionModel, RandomModel
from combinators import extractor, fold, pmap

Topic = Literal[
    "card delivery",
    "card payment",
    "cash withdrawal",
    "transfer",
    "top-up",
    "exchange rate",
    "fees",
    "identity check",
    "account",
    "other",
]


class Label(BaseModel):
    topic: Topic


label = extractor(Label, instructions="Label this message from a bank's customer.", batch=25)


def topic_of(text):
    return get_args(Topic)[zlib.crc32(text.encode()) % 10]


def labeller(refused=frozenset()):
    def respond(request):
        is_batch = isinstance(request.input, dict)
        items = request.input["items"] if is_batch else {"1": request.input}
        if refused.intersection(items.values()):
            raise ProviderError("The request was rejected.", status=400)
        answers = [{"item": int(n), "topic": topic_of(text)} for n, text in items.items()]
        return {"answers": answers} if is_batch else {"topic": topic_of(request.input)}

    return FunctionModel(respond)


def labelled(texts, model):
    with scope(model=model):
        run = pmap(texts, label, on_error="skip")
    return run.plan(), run.wait_result()


def ten_labels(texts):
    plan, result = labelled(texts, model := labeller())
    counts = Counter(each.topic for each in result.value)
    return {
        "counts exact": counts == Counter(map(topic_of, texts)),
        "requests, planned": plan.requests,
        "requests, made": len(model.requests),
        "characters for each of text": round(characters(model.requests) / sum(map(len, texts)), 2),
    }


def refused_rows(texts):
    once = [text for text, count in Counter(texts).items() if count == 1]
    refused = frozenset(random.Random(0).sample(once, 10))
    plan, result = labelled(texts, model := labeller(refused))
    return {
        "kept": sum(each is not None for each in result.value),
        "named": len(result.missing),
        "the right ones named": {texts[index] for index in result.missing} == refused,
        "requests beyond the plan": len(model.requests) - plan.requests,
    }


def changed(tickets, added, edited, removed):
    rng, tickets = random.Random(0), list(tickets)
    first_id = len(tickets)
    for _ in range(removed):
        del tickets[rng.randrange(len(tickets))]
    for at in rng.sample(range(len(tickets)), edited):
        tickets[at] = tickets[at].model_copy(update={"text": f"{tickets[at].text} Any news?"})
    for id in range(first_id, first_id + added):
        like = rng.choice(tickets)
        new = like.model_copy(update={"id": id, "text": f"Hello. {like.text}"})
        tickets.insert(rng.randint(0, len(tickets)), new)
    return tickets


def next_night(tickets, added=300, edited=20, removed=5):
    """The tickets example, in the tree whose boundaries follow the content."""

    def night(tickets, cache):
        with scope(model=(model := RandomModel()), cache=cache):
            run = fold(tickets, example["Report"], leaf=example["read"], fan_in=25, shape="stable")
            plan, report = run.plan(), run.wait()
        merges = sum(bool(each.input.keys() & {"parts", "groups"}) for each in model.requests)
        return plan, report, len(model.requests) - merges, merges

    def ruled(report):
        ids = sorted(id for theme in report.themes for id in theme.ids)
        return report.total, report.by_category, report.longest, ids

    tonight = changed(tickets, added, edited, removed)
    with tempfile.TemporaryDirectory() as folder:
        night(tickets, cache := Path(folder, "cache"))
        plan, report, reads, merges = night(tonight, cache)
    _, fresh, fresh_reads, fresh_merges = night(tonight, False)
    return {
        "requests, planned": plan.requests,
        "requests that read rows": reads,
        "requests that merge": merges,
        "the same, with no cache": (fresh_reads, fresh_merges),
        "ruled fields as with no cache": ruled(report) == ruled(fresh),
    }


def ten_times(texts):
    def seconds(copies):
        items = [f"{text} ({copy})" for copy in range(copies) for text in texts]
        with tempfile.TemporaryDirectory() as folder:
            began = time.process_time()
            with scope(model=labeller(), cache=Path(folder, "cache")):
                fold(items, lambda first, _: first, leaf=label).wait()
            return time.process_time() - began

    # Short runs stand on both sides of the long one, since a machine's speed drifts.
    before, large, after = seconds(1), seconds(10), seconds(1)
    small = (before + after) / 2
    return {"CPU seconds": (round(small, 1), round(large, 1)), "ratio": round(large / small, 1)}


if __name__ == "__main__":
    tickets = example["load"](sys.argv[1])
    texts = [ticket.text for ticket in tickets]
    for title, measure, data in [
        (f"Ten labels for {len(texts):,} rows", ten_labels, texts),
        ("Ten rows are always refused", refused_rows, texts),
        ("The next night", next_night, tickets),
        ("Ten times the rows, with a cache", ten_times, texts),
    ]:
        print(title)
        for name, figure in measure(data).items():
            print(f"  {name:32}{figure}", flush=True)

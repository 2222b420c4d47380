"""What does a table of short texts cost in batches, and is every row accounted for?

    python benchmarks/rows.py FILE.csv

The file has the columns text and category. The labels come from a fake that hashes each text. The
report is that of the tickets example, on a fake that answers at random within the schema, and so
leaves some groups without wording, which costs follow-up requests. The report is made at two sizes
to show that its longest prompt does not grow with the number of tickets.
"""

import json
import random
import runpy
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel
from scale import growth

from agent_turn import ProviderError, scope
from agent_turn.testing import FunctionModel, RandomModel
from combinators import extractor, fold, pmap
from combinators.recipes import themes

example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "tickets.py"))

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


def characters(requests):
    """All that the requests send: their messages, and their schemas as JSON."""
    return sum(
        request.characters() + sum(len(json.dumps(vars(tool))) for tool in request.tools)
        for request in requests
    )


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

    return FunctionModel(respond, identity=["labeller", sorted(refused)])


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


def report_on(tickets):
    model = RandomModel()
    with scope(model=model):
        run = fold(tickets, example["Report"], leaf=example["read"], fan_in=25)
    plan = run.plan()
    report, seen = run.wait(), run.snapshot()
    ids = sorted(id for theme in report.themes for id in theme.ids)
    text = sum(len(ticket.text) for ticket in tickets)
    return {
        "total exact": report.total == len(tickets),
        "category counts exact": report.by_category == Counter(t.category for t in tickets),
        "each id in one theme": ids == [ticket.id for ticket in tickets],
        "theme counts exact": all(theme.count == len(theme.ids) for theme in report.themes),
        "requests, planned": plan.requests,
        "requests, made": seen.usage.requests,
        "of those, to word groups": sum("groups" in request.input for request in model.requests),
        "characters for each of text": round(characters(model.requests) / text, 2),
        "depth, planned": plan.depth,
        "depth, reached": seen.depth,
        "longest prompt, characters": max(request.characters() for request in model.requests),
    }


def planned_themes(texts):
    return {"requests, planned": themes(texts, model=RandomModel()).plan().requests}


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


def cached_labels(texts, count):
    items = [f"{text} ({copy})" for copy in range(count // len(texts)) for text in texts]

    def work():
        with (
            tempfile.TemporaryDirectory() as folder,
            scope(model=labeller(), cache=Path(folder, "cache")),
        ):
            fold(items, lambda first, _: first, leaf=label).wait()

    return work


if __name__ == "__main__":
    tickets = example["load"](sys.argv[1])
    texts = [ticket.text for ticket in tickets]
    for title, measure, data in [
        (f"Ten labels for {len(texts):,} rows", ten_labels, texts),
        ("Ten rows are always refused", refused_rows, texts),
        ("Themes", planned_themes, texts),
        ("A report on 512 tickets", report_on, tickets[:512]),
        ("A report on all the tickets", report_on, tickets),
        ("The next night", next_night, tickets),
    ]:
        print(title)
        for name, figure in measure(data).items():
            print(f"  {name:32}{figure}", flush=True)
    growth("Ten labels, with a cache", lambda count: cached_labels(texts, count), len(texts))

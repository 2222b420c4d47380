"""What does a table of short texts cost in batches, and is every row accounted for?

    python benchmarks/rows.py FILE.csv [--no-timing]

The file has the columns text and category. The labels come from a fake that hashes each text. The
report is that of the tickets example, on two fakes. One answers at random within the schema. The
other knows each ticket's category and names it in one of several wordings, which the text decides.
The report is made at two sizes to show that its longest prompt does not grow with the tickets.
"""

import json
import random
import runpy
import sys
import tempfile
import zlib
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel
from scale import growth

from agent_turn import ProviderError, scope
from agent_turn.testing import FunctionModel, RandomModel
from combinators import extractor, fold, pmap
from combinators.recipes import themes

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from known_groups import kind_of, knowing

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


def wordings_of(tickets, each):
    """So many names for each category: some of its own words, and one from its tickets."""
    rng, words, taken = random.Random(0), {}, set()
    for ticket in tickets:
        words.setdefault(ticket.category, []).extend(ticket.text.split())
    found = {category: [] for category in words}
    for category, names in found.items():
        own = category.split("_")
        for _ in range(100 * each):
            chosen = [*rng.sample(own, min(len(own), 3)), rng.choice(words[category])]
            name = " ".join(rng.sample(chosen, len(chosen)))[:40].strip()
            if len(names) < each and name not in taken:
                names.append(name)
                taken.add(name)
    return found


def knower(tickets, each):
    names = wordings_of(tickets, each)
    categories = {name: category for category, own in names.items() for name in own}

    def named(ticket):
        name = random.Random(ticket["text"]).choice(names[ticket["category"]])
        return {"themes": {"name": name}}

    def read(request):
        if "items" not in request.input:
            return named(request.input)
        items = request.input["items"].items()
        return {"answers": [{"item": int(n), **named(ticket)} for n, ticket in items]}

    return knowing(categories.get, other=read, identity=["knower", each])


def fake(tickets, wordings):
    return knower(tickets, wordings) if wordings else RandomModel()


def report_on(tickets, wordings=None):
    model = fake(tickets, wordings)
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
        "of those, in the finish": dict(Counter(filter(None, map(kind_of, model.requests)))),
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


def next_night(tickets, wordings=None, added=300, edited=20, removed=5):
    """The tickets example, in the tree whose boundaries follow the content."""

    def night(rows, cache):
        with scope(model=(model := fake(tickets, wordings)), cache=cache):
            run = fold(rows, example["Report"], leaf=example["read"], fan_in=25, shape="stable")
            plan, report = run.plan(), run.wait()
        finishing = sum(bool(kind_of(request)) for request in model.requests)
        return plan, report, len(model.requests) - finishing, finishing

    def ruled(report):
        ids = sorted(id for theme in report.themes for id in theme.ids)
        return report.total, report.by_category, report.longest, ids

    tonight = changed(tickets, added, edited, removed)
    with tempfile.TemporaryDirectory() as folder:
        night(tickets, cache := Path(folder, "cache"))
        plan, report, reads, finishing = night(tonight, cache)
    _, fresh, fresh_reads, fresh_finishing = night(tonight, False)
    return {
        "requests, planned": plan.requests,
        "requests that read rows": reads,
        "requests of the finish": finishing,
        "the same, with no cache": (fresh_reads, fresh_finishing),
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
        ("A report on 512 tickets, at random", report_on, tickets[:512]),
        ("A report on all the tickets, at random", report_on, tickets),
        ("The same, in 5 wordings of each category", partial(report_on, wordings=5), tickets),
        ("The same, in 42 wordings of each", partial(report_on, wordings=42), tickets),
        ("The next night, at random", next_night, tickets),
        ("The next night, in 5 wordings", partial(next_night, wordings=5), tickets),
        ("The next night, in 42 wordings", partial(next_night, wordings=42), tickets),
    ]:
        print(title)
        for name, figure in measure(data).items():
            print(f"  {name:32}{figure}", flush=True)
    if "--no-timing" not in sys.argv:
        growth("Ten labels, with a cache", lambda count: cached_labels(texts, count), len(texts))

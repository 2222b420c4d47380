"""Fake models that lose facts, or mislabel rows, at known rates."""

import random
from typing import Annotated, Literal

from planted import Notes, unrelated_facts
from pydantic import BaseModel, Field

from agent_turn.testing import FunctionModel


class ShortNotes(BaseModel):
    """Merge the notes."""

    facts: Annotated[list[str], Field(max_length=1000)]


def notes(count, cls=Notes, seed=0):
    """Parts with two facts each."""
    facts = unrelated_facts(2 * count, random.Random(seed))
    return [cls(facts=facts[n : n + 2]) for n in range(0, len(facts), 2)]


class Lossy(FunctionModel):
    """`keep(parts, rng)` gives the facts that survive. One request always gets one answer."""

    def __init__(self, keep, name="lossy", dollars=1e-6):
        def respond(request):
            parts = [part.get("facts", []) for part in request.input["parts"]]
            return {"facts": keep(parts, random.Random(f"{request.rerun} {parts}"))}

        super().__init__(respond)
        self.name, self.dollars = name, dollars

    def identity(self):
        return self.name

    def price(self, input_tokens, output_tokens):
        return self.dollars and self.dollars * (input_tokens + 4 * output_tokens)


def joined(parts):
    return [fact for part in parts for fact in part]


def each_fact(rate):
    return lambda parts, rng: [fact for fact in joined(parts) if rng.random() >= rate]


def more_with_more_parts(parts, rng):
    return each_fact(0.001 * len(parts) ** 2)(parts, rng)


def first_merge_only(parts, rng):
    return each_fact(0.3 if max(map(len, parts)) <= 2 and min(map(len, parts)) == 2 else 0)(
        parts, rng
    )


def long_input(parts, rng):
    return each_fact(0.1 if len(joined(parts)) > 20 else 0)(parts, rng)


def whole_parts(parts, rng):
    return joined(part for part in parts if rng.random() >= 0.03)


def at_most(count):
    return lambda parts, rng: rng.sample(joined(parts), min(count, len(joined(parts))))


FAKES = {
    "loses nothing": (Notes, each_fact(0)),
    "loses 2% in each merge": (Notes, each_fact(0.02)),
    "loses 5% in each merge": (Notes, each_fact(0.05)),
    "loses 20% in each merge": (Notes, each_fact(0.2)),
    "loses more with more parts": (Notes, more_with_more_parts),
    "loses 30% of the leaves' facts": (Notes, first_merge_only),
    "loses 10% of a long input": (Notes, long_input),
    "keeps 40 facts": (Notes, at_most(40)),
    "fills a max_length of 1,000": (ShortNotes, at_most(1000)),
}
HARD_FAKES = {
    "drops 3% of whole parts": (Notes, whole_parts),
    "keeps 1,000 facts, undeclared": (Notes, at_most(1000)),
}


class Topic(BaseModel):
    topic: Literal["card", "transfer", "other"]
    urgent: bool


TOPICS = ["card", "transfer", "other"]


def tickets(count):
    return [f"{TOPICS[n % 2]} trouble, number {n}" for n in range(count)]


def labeller(good_rows=25, noise=0.0):
    """Past `good_rows` in a batch, every topic is "other". `noise` of all are, at random."""

    def respond(request):
        def answer(text, place):
            is_wrong = place > good_rows or random.Random(f"{request.rerun}{text}").random() < noise
            return {"topic": "other" if is_wrong else text.split()[0], "urgent": False}

        if "answers" not in request.output_schema["properties"]:
            return answer(request.input, 1)
        items = request.input["items"].items()
        return {"answers": [{"item": int(n), **answer(text, int(n))} for n, text in items]}

    return FunctionModel(respond)

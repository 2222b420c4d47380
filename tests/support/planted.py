"""A fold of known facts, on a fake model that drops some and makes others up, and says which."""

import random

from pydantic import BaseModel

from agent_turn import scope
from agent_turn.testing import FunctionModel
from combinators import combiner, fold


class Notes(BaseModel):
    """Merge the notes."""

    facts: list[str]


def unrelated_facts(count, rng):
    """Sentences of made-up words, of which no two share one."""
    letters = "bcdfghjklmnpqrtvwxz"
    numbers = iter(rng.sample(range(len(letters) ** 5), 4 * count))

    def word():
        number = next(numbers)
        return "".join(letters[number // len(letters) ** n % len(letters)] for n in range(5))

    return [f"The {word()} of {word()} is {word()} and {word()}." for _ in range(count)]


def reworded(fact, rng):
    """The same words in another order."""
    words = fact.rstrip(".?!").split()
    turn = rng.randrange(len(words))
    return " ".join(words[turn:] + words[:turn]) + "."


class Planted:
    """`dropped` and `invented` map each fact to the items of the merge that did it."""

    def __init__(self, facts, spare, seed=0, drop=0.05, invent=0.3, reword=reworded):
        self.dropped, self.invented, self.original = {}, {}, {fact: fact for fact in facts}
        rng, spare, covers = random.Random(seed), iter(spare), {}

        def respond(request):
            parts = [tuple(part["facts"]) for part in request.input["parts"]]
            items = range(covers[parts[0]].start, covers[parts[-1]].stop)
            kept = []
            for number, fact in enumerate(fact for part in parts for fact in part):
                if number and rng.random() < drop:
                    self.dropped[self.original[fact]] = items
                else:
                    kept.append(reword(fact, rng))
                    self.original[kept[-1]] = self.original[fact]
            if rng.random() < invent:
                kept.append(new := next(spare))
                self.original[new], self.invented[new] = new, items
            covers[tuple(kept)] = items
            return {"facts": kept}

        covers.update({(fact,): range(n, n + 1) for n, fact in enumerate(facts)})
        merge = combiner(Notes, model=FunctionModel(respond))
        leaves = [Notes(facts=[fact]) for fact in facts]
        with scope(concurrency=1):  # So that a seed gives the same choices in every run.
            self.tree = fold(leaves, merge, keep=True).wait_result().tree
        self.true_losses = {
            (f, items) for f, items in self.dropped.items() if f not in self.invented
        }
        self.true_inventions = {
            pair for pair in self.invented.items() if pair[0] not in self.dropped
        }

    def losses(self):
        return {(loss.text, loss.node.items) for loss in self.tree.lost()}

    def inventions(self):
        unsourced = (origin for origin in self.tree.why() if not origin.items)
        return {(self.original[origin.text], origin.node.items) for origin in unsourced}

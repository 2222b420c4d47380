"""For writing a recipe: leaves and merges that `run.plan()` can count and look up in the cache."""

from combinators._engine.steps import ABSENT, Merge, Step
from combinators._items.cuts import runs
from combinators._items.listing import listed
from combinators._typed.questions import Ask, Asking, Question

__all__ = ["ABSENT", "Ask", "Asking", "Merge", "Question", "Step", "listed", "runs"]

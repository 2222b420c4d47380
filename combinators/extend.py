"""For writing a recipe: leaves and merges that `run.plan()` can count and look up in the cache."""

from combinators._items import listed
from combinators._runs import runs
from combinators._steps import ABSENT, Merge, Step
from combinators._typed.questions import Ask, Asking, Question

__all__ = ["ABSENT", "Ask", "Asking", "Merge", "Question", "Step", "listed", "runs"]

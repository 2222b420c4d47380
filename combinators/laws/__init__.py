"""Property tests for combiners that give different answers to the same question."""

from combinators._typed.distance import distance
from combinators.laws._check import assert_laws, check_laws
from combinators.laws._report import Counterexample, LawReport, LawResult

__all__ = ["Counterexample", "LawReport", "LawResult", "assert_laws", "check_laws", "distance"]

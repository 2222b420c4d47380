"""Where a full stop ends no sentence in a text that is not English."""

import functools
import re
from typing import TYPE_CHECKING

import regex

if TYPE_CHECKING:
    from tantivy import TextAnalyzer

_ENGLISH = """
    a about above after again all also am an and any are as at be because been before being below
    between both but by can could did do does doing down during each few for from further had has
    have having he her here hers him his how i if in into is it its just may me might more most much
    must my of off on once only or other our out over own same shall she should so some such than
    that the their them then there these they this those through to too under until up upon us very
    was we were what when where which while who whom why will with would yet you your"""
ENGLISH_STOP_WORDS = frozenset(_ENGLISH.split())

_WITH_STOP_WORDS = """
    danish dutch finnish french german hungarian italian norwegian portuguese spanish swedish"""
_WITH_ABBREVIATIONS = "bg da de el es fi fr it nl pl pt ru sk uk"
_SAMPLE = 2000
_WORD = regex.compile(r"[\p{L}\p{M}']+")
_LEADS_ON = regex.compile(r"(?<=(?<![\w.,])\d{1,2}|(?<![\w'])\p{L}\p{M}*)\.|\.\s+\p{Ll}")
"""The full stop of an ordinal or an initial, or one before a small letter."""


def is_foreign(text: str) -> bool:
    """Whether more of its words point to another language than to English, and at least two."""
    words = set(_WORD.findall(text[:_SAMPLE].lower()))
    others = words - ENGLISH_STOP_WORDS
    unmarked = _without_stop_words().analyze(" ".join(filter(str.isascii, others)))
    return len(others) - len(unmarked) > max(len(words) - len(others), 1)


def false_stops(text: str) -> set[int]:
    """The positions of the full stops that some language's rules do not take for an end.

    Which language it is need not be known, since two sentences that are quoted as one mislead
    nobody, and half of one can.
    """
    from sentencex import get_sentence_boundaries  # type: ignore[import-untyped]

    stops = {stop.start() for stop in re.finditer(r"\.", text)}
    ends = stops - {stop.start() for stop in _LEADS_ON.finditer(text)}
    for language in _WITH_ABBREVIATIONS.split():
        found = get_sentence_boundaries(language, text) if ends else []
        ends &= {one["start_index"] + len(one["text"].rstrip()) - 1 for one in found}
    return stops - ends


@functools.cache
def _without_stop_words() -> "TextAnalyzer":
    from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

    steps = TextAnalyzerBuilder(Tokenizer.whitespace())
    for language in _WITH_STOP_WORDS.split():
        steps = steps.filter(Filter.stopword(language))
    return steps.build()

"""Where a full stop ends no sentence in a text that is not English.

A paragraph counts as another language if its common words and its letters say so. There, a full
stop ends nothing before a small letter, or after an initial, a number of up to two digits, or an
abbreviation of a language in `_WITH_ABBREVIATIONS`. A paragraph of a few words may not show its
language, and is then cut as English.
"""

import functools
from collections.abc import Iterator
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
_WITH_ABBREVIATIONS = "bg de el es fi fr it nl pl pt ru sk uk"
_SAMPLE = 2000
_WORD = regex.compile(r"[\p{L}\p{M}']+")
_STOP = regex.compile(r"(?<=(?<![\w.])(?P<word>[\w.]{1,8})|)\.(?=\s*(?P<small>\p{Ll})|)")
"""A full stop, with the word before it if that is short, and any small letter after it."""
_ORDINAL_OR_INITIAL = regex.compile(r"\d{1,2}(?:\.\d{1,2})?|(?:\p{L}\.)*\p{L}\p{M}*")


def is_foreign(text: str) -> bool:
    """Whether more of its words point to another language than to English, and more than a few."""
    words = set(_WORD.findall(text[:_SAMPLE].lower()))
    others = words - ENGLISH_STOP_WORDS
    unmarked = _without_stop_words().analyze(" ".join(filter(str.isascii, others)))
    return len(others) - len(unmarked) > max(len(words) - len(others), len(words) / 10, 1)


def false_stops(paragraph: str) -> Iterator[int]:
    """The end of each full stop that may belong to an ordinal, an initial or an abbreviation.

    Which language it is need not be known, since two sentences that are quoted as one mislead
    nobody, and half of one can.
    """
    for stop in _STOP.finditer(paragraph):
        word = stop["word"]
        numbers_a_list = word and word.isdecimal() and stop.start("word") == 0
        if stop["small"] or (word and not numbers_a_list and _leads_on(word)):
            yield stop.end()


@functools.lru_cache(maxsize=2**14)
def _leads_on(word: str) -> bool:
    from sentencex import segment  # type: ignore[import-untyped]

    return bool(_ORDINAL_OR_INITIAL.fullmatch(word)) or any(
        len(segment(language, f"Xxx {word}. Xxx")) == 1 for language in _WITH_ABBREVIATIONS.split()
    )


@functools.cache
def _without_stop_words() -> "TextAnalyzer":
    from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

    steps = TextAnalyzerBuilder(Tokenizer.whitespace())
    for language in _WITH_STOP_WORDS.split():
        steps = steps.filter(Filter.stopword(language))
    return steps.build()

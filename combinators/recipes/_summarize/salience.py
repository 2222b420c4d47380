"""What code can tell about a sentence's worth as a quote, which a small model cannot."""

import re
from collections import Counter
from collections.abc import Sequence
from math import fsum, log, sqrt

from combinators._facts.words import words
from combinators.documents._lines import one_line
from combinators.recipes._summarize.summary import Point

_STOPS = ".!\u0964\u0965\u06d4\u0589\u1362\u17d4\u104b"
"""With the full stops of Hindi, Urdu, Armenian, Amharic, Khmer and Burmese."""
_STATEMENT = re.compile(rf"[^a-z].{{39,500}}[{_STOPS}]\W{{0,2}}|.{{15,250}}。\W?")
_REFERS_BACK = re.compile(r"(It|Its|This|That|These|Those|They|Their|He|His|She|Her|Such)\b")
_WORD = re.compile(r"\w{5,}")  # Shorter words are mostly grammar.


def stands_alone(sentence: Point) -> bool:
    """False for a heading, a question, a fragment, or English that opens with a pronoun."""
    text = one_line(sentence.text)
    return bool(_STATEMENT.fullmatch(text)) and not _REFERS_BACK.match(text)


def by_centrality(candidates: Sequence[Point], context: Sequence[Point]) -> list[Point]:
    """Some sentences of `context`, beginning with those that share most words with the rest."""
    uses = Counter(stem for sentence in context for stem in _stems(sentence.text))

    def centrality(sentence: Point) -> float:
        stems = _stems(sentence.text)
        return fsum(log(uses[stem]) for stem in stems) / sqrt(len(stems) + 1)

    return sorted(candidates, key=centrality, reverse=True)


def by_overlap(sentences: Sequence[Point], subject: str) -> list[Point]:
    """The sentences, beginning with those that share most words with `subject`."""
    wanted = words(subject).content
    return sorted(sentences, key=lambda one: len(words(one.text).content & wanted), reverse=True)


def _stems(text: str) -> set[str]:
    return {word[:6] for word in _WORD.findall(text.lower())}

"""Whether a text carries a fact. Lineage, the laws and audits all ask here.

The test counts shared words, so it misses a thorough paraphrase and can be fooled by a near miss.
It flags and compares, and never certifies. docs/evidence.md has its measured error rates.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from decimal import Decimal

from combinators._facts.words import words

THRESHOLD = 0.4
"""The share of a fact's words that one sentence must have. See benchmarks/fact_test.py."""
MOST_CANDIDATES = 100
"""So many sentences are compared with one fact: those that have its rarest words."""


def share(fact: str, sentence: str) -> float:
    """How much of `fact` the sentence has: none, if a figure or a negation is at odds with it."""
    return (
        0.0 if is_flipped(fact, sentence) or _differs(fact, sentence) else overlap(fact, sentence)
    )


def overlap(fact: str, sentence: str) -> float:
    return _part(words(fact).content, words(sentence).content)


def is_flipped(fact: str, sentence: str) -> bool:
    return words(fact).contradicts(words(sentence))


def _differs(fact: str, sentence: str) -> bool:
    ours, theirs = words(fact).figures, words(sentence).figures
    return bool(ours and theirs and ours.isdisjoint(theirs))


def _part(wanted: Set[str], found: Set[str]) -> float:
    return len(wanted & found) / len(wanted) if wanted else 1.0


def carriers(facts: Iterable[str], sentences: Iterable[str]) -> dict[str, str]:
    """For each of the facts that the text carries, the sentence that carries it best.

    Pass all the facts that went into the text together, since they are told apart by what they do
    not share: "We saw puffins" does not carry "We saw terns" if it has a better source.
    """
    text = Sentences(sentences)
    found: dict[str, str] = {}
    reworded = []
    for fact in dict.fromkeys(facts):
        if fact in text:
            found[fact] = fact
        else:
            reworded.append(fact)
    claims: defaultdict[str, list[str]] = defaultdict(list)
    miscounted: defaultdict[str, list[str]] = defaultdict(list)
    for fact in reworded:
        near = [one for one in text.near(fact) if overlap(fact, one) >= THRESHOLD]
        if best := max(near, key=lambda one: share(fact, one), default=None):
            if share(fact, best):
                claims[best].append(fact)
            elif not is_flipped(fact, best):
                miscounted[best].append(fact)
    for sentence, claimants in claims.items():
        source = sentence if sentence in found else _likeliest(claimants, sentence)
        found |= {fact: sentence for fact in claimants if _adds_to(source, fact, sentence)}
    for sentence, counts in miscounted.items():
        if _total(counts) in words(sentence).figures:
            found |= dict.fromkeys(counts, sentence)
    return found


def _likeliest(facts: Sequence[str], sentence: str) -> str:
    return max(facts, key=lambda fact: (overlap(fact, sentence), overlap(sentence, fact)))


def _adds_to(source: str, fact: str, sentence: str) -> bool:
    """Whether the sentence has the words that tell `fact` from its likeliest source."""
    own = words(fact).content - words(source).content
    return _part(own, words(sentence).content) >= THRESHOLD


def _total(facts: Sequence[str]) -> Decimal:
    return sum((number for fact in facts for number in words(fact).figures), Decimal(0))


class Sentences:
    """A text in which the sentences that resemble a fact are found without reading them all."""

    def __init__(self, sentences: Iterable[str]) -> None:
        self._sentences = dict.fromkeys(sentences)
        self._by_word: dict[str, list[str]] | None = None

    def __contains__(self, sentence: str) -> bool:
        return sentence in self._sentences

    def near(self, fact: str) -> Iterator[str]:
        """Those that share a word with `fact`, the rarest words first."""
        if self._by_word is None:
            self._by_word = {}
            for sentence in self._sentences:
                for word in words(sentence).content:
                    self._by_word.setdefault(word, []).append(sentence)
        lists = [self._by_word.get(word, []) for word in sorted(words(fact).content)]
        found: dict[str, None] = {}
        for holders in sorted(lists, key=len):
            found.update(dict.fromkeys(holders[: MOST_CANDIDATES - len(found)]))
        return iter(found)

    def nearest(self, fact: str) -> str | None:
        """The sentence with most of the fact's words, however few."""
        return max(self.near(fact), key=lambda one: overlap(fact, one), default=None)

"""Whether a text carries a fact. Lineage, the laws and audits all ask here.

The test counts shared words, so it misses a thorough paraphrase and can be fooled by a near miss.
It flags and compares, and never certifies. docs/evidence.md has its measured error rates.

- One sentence must have THRESHOLD of the fact's words. Words are compared by their stems, without
  the stop words of English, German, French and Spanish. Sentences are found by English rules, and
  text with no spaces is compared by pairs of characters.
- A sentence that lacks one of the fact's figures and has another does not carry the fact, unless it
  gives the total of such facts.
- Nor does a sentence that denies what the fact affirms, or the reverse. Negations are found by
  their words, so "failed to sail" is taken for the opposite of "did not sail".
- Where several facts resemble one sentence, each needs the words that set it apart from the closest
  of them.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set

from combinators._facts.words import Words, words

THRESHOLD = 0.4
"""The share of a fact's words that one sentence must have. See benchmarks/fact_test.py."""
MOST_CANDIDATES = 100
"""So many sentences are compared with one fact: those that have its rarest words."""


def share(fact: str, sentence: str) -> float:
    """How much of `fact` the sentence has: none, if a figure or a negation is at odds with it."""
    return _share(words(fact), words(sentence))


def overlap(fact: str, sentence: str) -> float:
    return _part(words(fact).content, words(sentence).content)


def is_flipped(fact: str, sentence: str) -> bool:
    return words(fact).contradicts(words(sentence))


def _share(fact: Words, sentence: Words) -> float:
    ours, theirs = set(fact.figures), set(sentence.figures)
    differs = ours - theirs and theirs - ours  # One is gone, and another stands there.
    return 0.0 if differs or fact.contradicts(sentence) else _part(fact.content, sentence.content)


def _part(wanted: Set[str], found: Set[str]) -> float:
    return len(wanted & found) / len(wanted) if wanted else 1.0


def carriers(facts: Iterable[str], sentences: Iterable[str]) -> dict[str, str]:
    """For each of the facts that the text carries, the sentence that carries it best.

    Pass all the facts that went into the text together, since they are told apart by what they do
    not share: "We saw puffins" does not carry "We saw terns" if it has a better source.
    """
    text, facts = Sentences(sentences), dict.fromkeys(facts)
    found, read = {fact: fact for fact in facts if fact in text}, text.words
    claims: defaultdict[str, list[str]] = defaultdict(list)
    miscounted: defaultdict[str, list[str]] = defaultdict(list)
    for fact in (fact for fact in facts if fact not in text):
        ours = read(fact)
        near = {s: read(s) for s in text.near(fact) if text.fit(fact, s)[0] >= THRESHOLD}
        if agreeing := [sentence for sentence, theirs in near.items() if _share(ours, theirs)]:
            claims[max(agreeing, key=functools.partial(text.fit, fact))].append(fact)
        elif others := [s for s, theirs in near.items() if not ours.contradicts(theirs)]:
            miscounted[max(others, key=functools.partial(text.fit, fact))].append(fact)
    for sentence, claimants in claims.items():
        likeliest = max(claimants, key=functools.partial(text.fit, sentence=sentence))
        source = read(sentence if sentence in facts else likeliest).content
        for fact in claimants:  # It must have the words that tell the fact from that source.
            if _part(read(fact).content - source, read(sentence).content) >= THRESHOLD:
                found[fact] = sentence
    for sentence, counts in miscounted.items():
        stated = read(sentence).figures
        if sum(n for fact in counts for n in read(fact).figures if n not in stated) in stated:
            found |= dict.fromkeys(counts, sentence)
    return found


class Sentences:
    """A text in which the sentences that resemble a fact are found without reading them all."""

    def __init__(self, sentences: Iterable[str]) -> None:
        self._sentences = dict.fromkeys(sentences)
        self._by_word: dict[str, tuple[str, ...]] | None = None
        self.words = functools.cache(words)
        """Reads each sentence or fact once, however long the text."""

    def __contains__(self, sentence: str) -> bool:
        return sentence in self._sentences

    def near(self, fact: str) -> Iterator[str]:
        """Those that share a word with `fact`, the rarest words first."""
        if self._by_word is None:
            self._by_word = {}
            for sentence in self._sentences:
                for word in self.words(sentence).content:
                    if len(holders := self._by_word.get(word, ())) < MOST_CANDIDATES:
                        self._by_word[word] = (*holders, sentence)
        lists = [self._by_word.get(word, ()) for word in sorted(self.words(fact).content)]
        found: dict[str, None] = {}
        for holders in sorted(lists, key=len):
            found.update(dict.fromkeys(holders[: MOST_CANDIDATES - len(found)]))
        return iter(found)

    def fit(self, fact: str, sentence: str) -> tuple[float, float]:
        """The share of the fact that is in the sentence and, to break a tie, the reverse."""
        ours, theirs = self.words(fact).content, self.words(sentence).content
        return _part(ours, theirs), _part(theirs, ours)

    def nearest(self, fact: str) -> str | None:
        """The sentence with most of the fact's words, however few."""
        return max(self.near(fact), key=functools.partial(self.fit, fact), default=None)

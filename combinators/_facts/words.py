"""A sentence as the things that can be compared without a model: words, figures and negations."""

import functools
import itertools
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import regex

from combinators._facts.figures import FIGURE, NUMBER_WORDS, figure_of, normal
from combinators.documents._language import ENGLISH_STOP_WORDS

_GERMAN = """
    aber als am an auch auf aus bei bis das dass dem den der des die doch durch ein eine einem einen
    einer eines er es für hat haben hatte ich ihr im in ist mit nach noch oder sehr sein sich sie
    sind so über um und uns vom von vor war waren wie wir wird werden wurde zu zum zur"""
_FRENCH = """
    à a au aux avec c ce ces cette d dans de des du elle en est et été être il ils j je l la le les
    leur mais n ne nous on ont ou par pour qu que qui s sa se ses son sont sur un une vous y"""
_SPANISH = """
    a al como con de del el ella en es esta está este fue ha han la las lo los más muy o para pero
    por que se ser son su sus un una y"""
_NEGATIONS = """
    not no never none nobody nothing nowhere neither nor cannot without
    nicht kein keine keinen keiner keinem nie niemals ohne pas jamais aucun aucune sans
    nunca não niet geen inte ikke не нет ни 안 못 않 नहीं لا لم لن ليس"""
_STOP_WORDS = [
    ENGLISH_STOP_WORDS,
    *(frozenset(one.split()) for one in (_GERMAN, _FRENCH, _SPANISH)),
]
NEGATIONS = frozenset(_NEGATIONS.split())

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_UNSPACED_NEGATION = "没有|沒有|[不没沒未]|ません|なかった|ない|ไม่"
_TOKEN = regex.compile(
    rf"(?V1)(?P<negation>{_UNSPACED_NEGATION}|\w+n't\b)"
    rf"|(?P<run>(?:(?!{_UNSPACED_NEGATION})[{_UNSPACED}])+)"
    rf"|(?P<word>[\w--[{_UNSPACED}_]]+)(?:'\w{{1,2}}\b)?"
    r"|(?P<pause>[,;:()、。]|\.\s)"
)
_REFERENCE = regex.compile(r"\[[\d, ]+\]")  # As in [3], which is no figure.
_ENDING = regex.compile(r"(?<=\w{3})(?:ies|ied|ing|ed|es|ly|(?<!s)s|e|y)$")
_STEM = 6
"""Longer words are cut, which serves any language whose words change at their ends."""


class Words(NamedTuple):
    content: frozenset[str]
    """Its stems without stop words, and its figures."""
    figures: tuple[Decimal, ...]
    denied: tuple[str, ...]
    """The word beside each negation."""
    affirmed: tuple[str, ...]
    """The words of the clauses that have no negation."""

    def contradicts(self, other: "Words") -> bool:
        """Whether one of the two denies a word that the other only affirms."""
        return any(
            word not in one.affirmed and word in two.affirmed and word not in two.denied
            for one, two in ((self, other), (other, self))
            for word in one.denied
        )


@functools.lru_cache(maxsize=128)
def words(sentence: str) -> Words:
    numbers: set[Decimal] = set()
    content: set[str] = set()
    denied: set[str] = set()
    affirmed: set[str] = set()
    for clause in _clauses(_REFERENCE.sub(" ", normal(sentence)), numbers):
        stems = [stem for stem in clause if stem]
        content.update(stems)
        if len(stems) == len(clause):
            affirmed.update(stems)
        for at in (at for at, stem in enumerate(clause) if not stem):
            beside = filter(None, [*clause[at:], *clause[at::-1]])  # The next, or else the last.
            denied.update(itertools.islice(beside, 1))
    whole = frozenset(content or {" ".join(normal(sentence).split())})  # Or only stop words.
    # Tuples of strings cost the garbage collector nothing, and a large merge holds many thousands.
    return Words(whole, tuple(numbers), tuple(denied), tuple(affirmed))


def _clauses(text: str, numbers: set[Decimal]) -> Iterator[list[str]]:
    """Each clause's stems, with an empty one for a negation. Its figures are added to `numbers`."""

    def as_word(match: re.Match[str]) -> str:
        values = figure_of(match).values
        numbers.update(values[:1])
        return f" {values[0].normalize():f} ".replace(".", "p") if values else match[0]

    clause: list[str] = []
    spaced = text.split()  # One language's stop word is another's noun, as "war" and "son" are.
    stop_words = max(_STOP_WORDS, key=lambda known: len(known.intersection(spaced)))
    for token in _TOKEN.finditer(FIGURE.sub(as_word, text)):
        word = token["word"]
        if token["pause"] or word in ("but", "and", "while"):
            yield clause
            clause = []
        elif token["negation"] or word in NEGATIONS:
            clause.append("")
        elif run := token["run"]:  # Text with no spaces is compared by pairs of characters.
            clause += [a + b for a, b in itertools.pairwise(run)] or [run]
        elif word in NUMBER_WORDS:
            clause.append(str(NUMBER_WORDS[word]))
        elif word not in stop_words and word not in ENGLISH_STOP_WORDS:
            clause.append(_ENDING.sub("", word)[:_STEM] if word.isalpha() else word)
    yield clause

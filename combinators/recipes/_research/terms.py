"""From a text to the terms by which it is indexed and searched."""

import unicodedata
from typing import TYPE_CHECKING

import regex

from agent_turn import UsageError

if TYPE_CHECKING:
    from tantivy import TextAnalyzer

_BY_CHARACTER = r"\p{Han}\p{Hiragana}\p{Katakana}"
_TERM = rf"[{_BY_CHARACTER}]|[\w--[{_BY_CHARACTER}_]]+"

_WORD = regex.compile(r"[\p{L}\p{M}\p{Nd}]+")
_UNWRITTEN = regex.compile(r"[\u00ad\u0640]|(?<=[\p{Arabic}\p{Hebrew}])\p{M}+")
"""Soft hyphens, and the stretches and vowel marks that Arabic and Hebrew mostly leave out."""
_ALEFS = str.maketrans("أإآ", "\N{ARABIC LETTER ALEF}" * 3)
_COMPOUND = regex.compile(
    r"(?V1)(?P<korean>\p{Hangul}+)|(?P<semitic>[[\p{Arabic}\p{Hebrew}]&&\p{L}]+)"
    r"|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]+"
)


def analyzer(language: str | None) -> "TextAnalyzer":
    from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

    steps = TextAnalyzerBuilder(Tokenizer.regex(_TERM)).filter(Filter.lowercase())
    try:
        if language is not None:
            steps = steps.filter(Filter.stopword(language)).filter(Filter.stemmer(language))
    except ValueError:
        raise UsageError(
            f'There are no rules for the language {language!r}. Name one such as "german", or '
            "pass language=None."
        ) from None
    return steps.filter(Filter.ascii_fold()).build()


def searchable(text: str) -> str:
    """The text for an analyzer: each word in one spelling, and joined words in short pieces."""
    if text.isascii():
        return text
    # Only words are normalized, or else a trade mark sign would become two more letters of one.
    text = _WORD.sub(lambda word: unicodedata.normalize("NFKC", word[0]), text)
    return _COMPOUND.sub(_pieces, _UNWRITTEN.sub("", text).translate(_ALEFS))


def _pieces(match: regex.Match[str]) -> str:
    """These scripts join words to each other, or to their particles, without a space."""
    run, size = match[0], 3 if match["semitic"] else 2
    pieces = [run[at : at + size] for at in range(max(len(run) - size, 0) + 1)]
    if match["korean"] and len(run) > 1:
        pieces.append(run[0])  # A noun may be one syllable.
    return f" {' '.join(pieces)} "

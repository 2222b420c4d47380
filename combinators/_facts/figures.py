"""The figures in a text, as numbers, so that `1,200`, `1200` and `1.2 thousand` are the same."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALES |= {"k": 3, "m": 6, "mn": 6, "b": 9, "bn": 9, "百": 2, "千": 3, "万": 4, "亿": 8, "億": 8}
_SCALES |= {"tausend": 3, "mio": 6, "millionen": 6, "millions": 6, "millones": 6}
_SCALES |= {"mrd": 9, "milliarde": 9, "milliarden": 9, "milliard": 9, "milliards": 9}
_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: number for number, word in enumerate(_UNITS.split())}
NUMBER_WORDS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}

_SCALE_WORDS = "|".join(word for word in _SCALES if len(word) > 1)
_SCALE = rf"(?: ?({_SCALE_WORDS})\b|([kmb])\b|([百千万亿億]))"
_DIGITS = r"\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?(?!\d)|\d+(?:[.,]\d+)*"
FIGURE = re.compile(rf"({_DIGITS}){_SCALE}?")
_SPELLED = re.compile(
    rf"\b({'|'.join(NUMBER_WORDS)}|a(?= (?:hundred|thousand|million)))\b"
    rf"(?:[- ]({'|'.join(_UNITS.split()[1:10])})\b)?(?: (hundred|thousand|million|billion)\b)?"
)
_LONGEST = 40
"""More digits than this are a code, which only has to be the same."""


class Figure(NamedTuple):
    text: str
    values: tuple[Decimal, ...]
    """Every way to read it, the likeliest first: `1.200` is 1.2 in English and 1200 in German."""
    rounding: Decimal = Decimal(0)
    """How far off it may be, as `1.2 million` may from 1,234,567."""

    @property
    def may_be_several(self) -> bool:
        """As the date 24.12.2026 is, or as "3 100" may be."""
        return not self.values or bool(re.search(r"\d \d", self.text))

    def fits(self, numbers: Iterable[Decimal]) -> bool:
        return any(abs(a - b) <= self.rounding for a in numbers for b in self.values)


def normal(text: str) -> str:
    """In lower case, and with one form for each letter, digit and space."""
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")


def figures(text: str) -> list[Figure]:
    """Those that are written in digits. Signs and units are no part of a figure."""
    return [figure_of(match) for match in FIGURE.finditer(normal(text))]


def figure_of(match: re.Match[str]) -> Figure:
    digits, scale = match[1], match[2] or match[3] or match[4]
    plain = _readings(digits)
    if not (scale and plain):
        return Figure(match[0], plain)
    scaled = tuple(value.scaleb(_SCALES[scale]) for value in plain)
    last_digit = Decimal(1).scaleb(int(scaled[0].as_tuple().exponent))
    # A letter may be a unit instead, as in 5m of rope.
    return Figure(match[0], plain + scaled if match[3] else scaled, last_digit / 2)


def _readings(digits: str) -> tuple[Decimal, ...]:
    digits = re.sub("[ ']", "", digits)
    found = []
    for group, point in (",.", ".,"):
        whole = rf"\d+|[1-9]\d{{0,2}}(?:\{group}\d{{2,3}})*\{group}\d{{3}}"
        if len(digits) <= _LONGEST and re.fullmatch(rf"(?:{whole})(?:\{point}\d+)?", digits):
            found.append(Decimal(digits.replace(group, "").replace(point, ".")))
    return tuple(dict.fromkeys(found))


def numbers_in(text: str) -> set[Decimal]:
    """Every number that a text can be said to hold, in digits or in English words."""
    found: set[Decimal] = set()
    for figure in figures(text):
        found.update(figure.values)
        if figure.may_be_several:
            found.update(map(Decimal, re.findall(rf"\d{{1,{_LONGEST}}}", figure.text)))
    for first, second, scale in _SPELLED.findall(normal(text)):
        number = Decimal(NUMBER_WORDS.get(first, 1) + NUMBER_WORDS.get(second, 0))
        found.add(number.scaleb(_SCALES.get(scale, 0)))
    return found


def unsupported(text: str, sources: Iterable[str], also: Iterable[Decimal] = ()) -> list[str]:
    """The figures of `text` that stand in none of `sources`, and are none of the numbers `also`."""
    if not (written := figures(text)):
        return []
    source = "\n".join(sources)
    known, verbatim = numbers_in(source) | set(also), {figure.text for figure in figures(source)}

    def is_known(figure: Figure) -> bool:
        if figure.text in verbatim or not known.isdisjoint(figure.values):
            return True
        if figure.rounding:
            return figure.fits(known)
        pieces = map(Decimal, re.findall(r"\d+", figure.text))
        return figure.may_be_several and known.issuperset(pieces)

    return list(dict.fromkeys(figure.text for figure in written if not is_known(figure)))

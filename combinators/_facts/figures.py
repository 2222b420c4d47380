"""The figures in a text, as numbers, so that `1,200`, `1200` and `1.2 thousand` are the same.

A figure is whole: -40 is not 40, and the 17 of a date, a time or an id is not the number 17. It
supports only a 17 that is written as the same kind of part. A year is a plain number.
"""

import re
import unicodedata
from collections.abc import Iterable, Set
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

_MONTHS = "january february march april may june july august september october november december"
_MONTH = rf"\b(?:{'|'.join(f'{name}|{name[:3]}' for name in _MONTHS.split())}|sept)\b"
_PART = re.compile(
    r"""(?<![\d.])\d{4}(?:[-/.]|年)(?P<month>[01]?\d)(?:[-/.]|月)(?P<day>[0-3]?\d)(?!\.?\d)
    | (?<![\d./-])(?P<day_month>[0-3]?\d[-/.][0-3]?\d(?=[-/.]\d{4}|/\d\d)|\d\d\.\d\d(?=\.\d\d))
      [-/.](?:(?P<year>\d\d)(?![-/.]?\d)|(?=\d{4}(?![-/.]?\d)))
    | (?:(?<![\d:])t)?(?<![\d:])(?P<hour>[0-2]?\d):(?P<minute>[0-5]\d)(?!\d)
      (?::(?P<second>\d\d(?:[.,]\d+)?))?""",
    re.VERBOSE,
)
_NAMED_DAY = re.compile(
    rf"(?<!\bin ){_MONTH}\.? (?P<day>[0-3]?\d)(?![.,:]?\d| ?%)"
    rf"|(?<![\w.,])(?P<day_>[0-3]?\d)(?= (?!may [a-z]){_MONTH})"
)
_ID = re.compile(
    r"""(?<![a-z\d_-])(?!(?:usd|eur|gbp|chf|jpy|inr|rs|x|top|under|over|sub|mid|pre|post)-?\d)
    (?P<id>[a-z][a-z_-]*+\d(?:[a-z\d_]|[-.]\d|-[a-z]+\d)*
    | \d+(?:-\d+){2,} | (?=\d+[a-f])[\da-f]{7,}(?:-[\da-f]{4,})*\b)""",
    re.VERBOSE,
)
"""A group's name says what its digits are. In 3/4/2024, each may be the day or the month."""
_YEAR = re.compile(r"(?:19|20)\d\d")

# These are matched in the words around a figure, in which "¤" stands for the figure.
_AS_A_PART = {
    "day": rf"{_MONTH}\.? (?:the )?(?:\d+\w* ?(?:\W|to|and|or) ?)?¤|¤(?:st|nd|rd|th|er|日|\.? "
    rf"(?:de )?\w{{3,}} (?:de )?\d{{4}}| ?(?:\W|to|and|or) ?\d+\w* {_MONTH})",
    "month": r"¤月|\d{4}[-/]¤|¤/\d{4}",
    "hour": r"¤(?:\.\d\d)? ?(?:[ap]\.?m\b|o'clock|uhr|h\b|h\d|[時时点])",
    "minute": r"\d ?[h時时点]¤",
    "id": r"¤\w\w quarter|(?:#|\b(?:no|nr|number|id|version|release|build|ticket|issue|bug|case"
    r"|order|invoice|item|model|room|flight|server|node|host|user|customer|account|error|code"
    r"|quarter)s?\W{1,2})¤",
}
"""Where a plain figure may repeat a part, as "the 17th" does. A source's stays a plain number."""
_MINUS = re.compile(r"(?:^|[\s(\[|:=,;~*\"'$€£])[-\u2212\u2013][$€£]?¤")
_FALL = (
    r"minus|negative|down|fell|fall\w*|drop\w*|los[est]\w*|declin\w*"
    r"|decreas\w*|reduc\w*|shr[aiu]nk\w*|cut|deficit|shortfall|ow[ei]\w*|refund\w*|overdra\w*|debit\w*"
)
_EITHER_SIGN = re.compile(
    rf"\b(?:{_FALL})\b(?: (?!to |from )[a-z]+){{0,3}}:? [$€£]?¤"
    rf"|¤\S*(?: [^\s,.;]+)? (?:{_FALL}|below|under|less|lower|fewer|short)\b|\([$€£]?¤%?\)"
)
"""The words carry the sign: "fell by 40", "a 40% drop", or an accountant's "(40)"."""
_AROUND = 40

Known = Set[Decimal | str]
"""Numbers, and the names of parts such as "day 17", which are no numbers of their own."""


class Figure(NamedTuple):
    text: str
    values: tuple[Decimal, ...]
    """Every way to read it, the likeliest first: `1.200` is 1.2 in English and 1200 in German."""
    rounding: Decimal = Decimal(0)
    """How far off it may be, as `1.2 million` may from 1,234,567."""
    parts: tuple[str, ...] = ()
    """What it is within a date, a time or an id. If there are any, it states only these."""
    may_repeat: tuple[Decimal | str, ...] = ()
    """What else it may be a rewording of, as 25% is of 0.25."""

    @property
    def pieces(self) -> set[Decimal]:
        """The numbers that it may be a list of, as "3 100" and "1,2,3" may."""
        is_list = re.search(r"\d \d" if self.values else ",", self.text)
        return set(map(Decimal, re.findall(r"\d+", self.text) if is_list else ()))

    def is_in(self, known: Known) -> bool:
        if not known.isdisjoint((*self.values, *self.parts, *self.may_repeat)):
            return True
        if self.rounding:
            numbers = (one for one in known if isinstance(one, Decimal))
            return any(abs(a - b) <= self.rounding for a in numbers for b in self.values)
        return bool(self.pieces) and self.pieces <= known


def normal(text: str) -> str:
    """In lower case, and with one form for each letter, digit and space."""
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")


def figures(text: str) -> list[Figure]:
    """Those that are written in digits, with their signs. Units are no part of a figure."""
    found: list[Figure] = []

    def take_parts(match: re.Match[str]) -> str:
        """Gives the match with dots for the digits that it took. A year stays a plain number."""
        rest = list(match[0])
        for name in filter(match.group, match.re.groupindex):
            digits = r"\d+" if name == "day_month" else r"\d+(?:\.\d+)*"
            for one in re.finditer(digits, match[name]):
                if not (name == "id" and _YEAR.fullmatch(one[0])):
                    kinds = filter(None, name.split("_"))
                    parts = tuple(_part(kind, one[0]) for kind in kinds)
                    found.append(Figure(one[0], _readings(one[0]), parts=parts))
                    start = match.start(name) - match.start() + one.start()
                    rest[start : start + len(one[0])] = "·" * len(one[0])
        return "".join(rest)

    rest = text = normal(text).replace("¤", " ")
    for pattern in (_PART, _NAMED_DAY, _ID):
        rest = pattern.sub(take_parts, rest)
    for match in FIGURE.finditer(rest):
        start, end = match.span()
        around = f"{text[max(start - _AROUND, 0) : start]}¤{text[end : end + _AROUND]}"
        found.append(_in_context(figure_of(match), around))
    return found


def _part(kind: str, digits: str) -> str:
    """One name for 03 and 3, and for the hours 14 and 2."""
    if kind == "hour":
        digits = str(int(digits.split(".")[0]) % 12)
    return f"{kind} {digits.lstrip('0')}"


def _in_context(figure: Figure, around: str) -> Figure:
    if not figure.values:  # A version, an address or a long code.
        return figure._replace(parts=(_part("id", figure.text),))
    negated = tuple(-value for value in figure.values)
    if _MINUS.search(around):
        figure = figure._replace(text=f"-{figure.text}", values=negated)
    elif _EITHER_SIGN.search(around):
        figure = figure._replace(values=figure.values + negated)
    if re.search("¤ ?(?:%|per ?cent)", around):
        return figure._replace(may_repeat=tuple(value / 100 for value in figure.values))
    if not re.fullmatch(r"\d+(?:\.\d+)?", figure.text):
        return figure
    kinds = (kind for kind, words in _AS_A_PART.items() if re.search(words, around))
    return figure._replace(may_repeat=tuple(_part(kind, figure.text) for kind in kinds))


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


def numbers_in(text: str) -> set[Decimal | str]:
    """All that a text can be said to hold, in digits or in English words."""
    found: set[Decimal | str] = set()
    for figure in figures(text):
        found.update(figure.parts or figure.values, figure.pieces)
    text = normal(text)
    for first, second, scale in _SPELLED.findall(text):
        number = Decimal(NUMBER_WORDS.get(first, 1) + NUMBER_WORDS.get(second, 0))
        found.add(number.scaleb(_SCALES.get(scale, 0)))
    named = {name[:3] for name in re.findall(_MONTH, text)}
    found |= {_part("minute", "00"), _part("second", "00")}  # 9:00 says no more than 9am.
    return found | {f"month {n}" for n, name in enumerate(_MONTHS.split(), 1) if name[:3] in named}


def unsupported(text: str, sources: Iterable[str], also: Iterable[Decimal | str] = ()) -> list[str]:
    """The figures of `text` that stand in none of `sources`, and are none of the numbers `also`.

    This is the test behind `Grounded`. `unsupported("3 of 12 left", ["12 came"])` gives `["3"]`.
    """
    if not (written := figures(text)):
        return []
    known = numbers_in("\n".join(sources)).union(also)
    return list(dict.fromkeys(figure.text for figure in written if not figure.is_in(known)))

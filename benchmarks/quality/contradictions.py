"""`research` on two short texts: does it report that they disagree on a date, and only then?

The texts are invented, and model-written. Each pair is also run with the dates made the same.
A contradiction counts only if it quotes one date on each side.
"""

from typing import NamedTuple

from agent_turn import Usage
from combinators.recipes import Answer, Document, research

from .scoring import TIMEOUT, Score, Setting


class Pair(NamedTuple):
    question: str
    first: str
    second: str
    """Each text has a place for its date."""
    date: str
    other_date: str


PAIRS = [
    Pair(
        "When did the Orlen bridge open?",
        "The Orlen bridge has five stone arches. It opened to traffic in {}. A toll was charged.",
        "Before the bridge, a ferry crossed the Orlen. Carts first drove over the new bridge when "
        "it opened in {}. The ferry closed soon after.",
        "1887",
        "1892",
    ),
    Pair(
        "When does the warehouse lease end?",
        "The tenant pays the rent each quarter. The lease of the warehouse ends on {}.",
        "Notes from the call: the roof needs work. Our warehouse lease runs out on {}, so we "
        "should look at other sites.",
        "31 March 2031",
        "30 June 2031",
    ),
    Pair(
        "When was the Tessaly observatory founded?",
        "The Tessaly observatory was founded in {}. Its largest telescope was added in 1958.",
        "Since its founding in {}, the Tessaly observatory has kept daily weather records. It "
        "opened a visitor centre in 2004.",
        "1911",
        "1913",
    ),
    Pair(
        "When was version 4 of Quillbase released?",
        "Quillbase 4 came out on {}. It brought a new storage engine.",
        "We upgraded a week after the release of Quillbase 4 on {}. Queries became faster.",
        "2 May 2022",
        "9 August 2022",
    ),
    Pair(
        "When did the mill at Harrowick burn down?",
        "The mill at Harrowick ground barley for two centuries. A fire destroyed it in {}.",
        "Only the wheel pit of Harrowick mill remains. The building burned down in {}, and was "
        "never rebuilt.",
        "1764",
        "1746",
    ),
]


def sets_dates_apart(answer: Answer, pair: Pair) -> bool:
    """Whether a contradiction quotes one date on one side, and the other date on the other."""
    dates = {pair.date, pair.other_date}
    for one in answer.contradictions:
        these, those = (
            {date for date in dates for citation in side if date in citation.quote}
            for side in (one.one_side, one.other_side)
        )
        if these and those and these.isdisjoint(those):
            return True
    return False


async def score(setting: Setting) -> list[Score]:
    async def ask(pair: Pair, second_date: str) -> tuple[Answer, Usage]:
        texts = [
            Document(text=pair.first.format(pair.date), source="first"),
            Document(text=pair.second.format(second_date), source="second"),
        ]
        run = research(pair.question, retrieve=lambda _: texts, depth=0, timeout=TIMEOUT)
        return await run, run.snapshot().usage

    reported, false_alarms, usage = [], [], Usage()
    for pair in PAIRS[:3] if setting.short else PAIRS:
        disputed, spent = await ask(pair, pair.other_date)
        agreed, spent_on_control = await ask(pair, pair.date)
        reported.append(float(sets_dates_apart(disputed, pair)))
        false_alarms.append(float(bool(agreed.contradictions)))
        usage += spent + spent_on_control
    return [
        Score("pairs with a contradiction reported", "research", reported, usage),
        Score("pairs with a contradiction reported", "control: the dates agree", false_alarms),
    ]

"""A figure counts only whole: with its sign, and not as a part of a whole date."""

from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from agent_turn.testing import ScriptedModel
from combinators import Grounded, extractor
from combinators._facts.figures import unsupported

HONEST = {
    "It was -40.": ["\u221240", "fell by 40", "a loss of $40", "40 degrees below zero", "(40)"],
    "-$1,234,567": ["-1.2 million", "$-1234567", "lost about $1.2 million"],
    "Sales fell by 40%.": ["-40%", "40%"],
    "-0.25": ["-25%", "a 25% drop"],
    "10-20 boats": ["10 to 20", "10\u201320", "up to 20", "- 10 boats"],
    "from 10 to 20": ["10-20", "10 - 20", "10%-20%"],
    "2019-2024": ["2019 to 2024"],
    "2024-03-17": [
        *("March 17, 2024", "17 Mar", "the 17th", "in 2024", "17.03.2024", "3/17/2024", "2024-03"),
        *("17. März 2024", "17 de marzo de 2024", "2024年3月17日"),
        *("17-Mar-2024", "17 of March", "3/17", "am 17. März", "le 17 mars"),
    ],
    "March 17, 2024": ["2024-03-17", "17 March"],
    "17/03/2024": ["2024-03-17", "March 17"],
    "2024-03-17 to 2024-03-19": ["March 17-19", "17 to 19 March", "March 17 and 19"],
    "2024-03-17T14:30:05Z": ["14:30 on March 17", "14h30"],
    "17-Mar-2024": ["March 17, 2024", "2024-03-17"],
    "2024-03-17,100": ["100 on March 17"],
    "Jan 12, Feb 15, Mar 20": ["from 12 to 20"],
    "iPhone15, Windows11, Python3.11": ["iPhone 15", "Windows 11", "Python 3.11"],
    "HTTP500, GPT-4, BA2490": ["HTTP 500", "GPT 4", "BA 2490"],
    "Category-5, size-10, CAD300": ["category 5", "size 10", "300 dollars"],
    "Stock:\n-40 crates\n-12 crates": ["40 crates", "12 crates"],
    "40 crates": ["Stock:\n-40 crates"],
    "555-123-4567": ["(555) 123-4567"],
    "10:00, 21:15": ["at 10", "21 to 15"],
    "INV-2207": ["INV-2207", "invoice 2207", "#2207"],
    "Q4 2022": ["the 4th quarter of 2022"],
    "ticket 17": ["T-17"],
    "v3.11.4": ["3.11.4", "version 3.11.4"],
    "FY2024, USD100, a top-10 firm": ["100 dollars in 2024, among the 10 best"],
    "report_2024-03-17.csv": ["March 17, 2024"],
    "In March 17 people died.": ["17 people died"],
    "Of these, 17 may be late.": ["17 are at risk"],
    "a 30-day term, twenty-five 5kg bags": ["30 days", "5 kg"],
}
PARTIAL = {
    "It was -40.": ["40", "fell to 40", "rose by 40", "under 40"],
    "40": ["-40"],
    "-0.25": ["25%"],
    "10-20": ["-20"],
    "2024-03-17": ["17 people died", "17 in 2024", "17 people died in March", "17%"],
    "17.03.2024": ["17 people"],
    "3/17/24": ["17 people", "24 people"],
    "on March 17, 2024": ["17 people"],
    "on 17 March 2024": ["17 people"],
    "17-Mar-2024": ["17 people died"],
    "17-Mar-24": ["17 people died"],
    "2024-03-17T14:30:05Z": ["17 people"],
    "3.11.4": ["3.11.5"],
}


def pairs(table):
    return [(source, written) for source, all_written in table.items() for written in all_written]


@pytest.mark.parametrize(("source", "written"), pairs(HONEST))
def test_an_honest_rewording_is_no_alarm(source, written):
    assert unsupported(written, [source]) == []


@pytest.mark.parametrize(("source", "written"), pairs(PARTIAL))
def test_a_part_of_a_figure_supports_nothing(source, written):
    assert unsupported(written, [source])


@given(st.lists(st.sampled_from([*"0123-:./, %(tv¤", "2024", "17", "may ", "fell ", "pm"])))
def test_a_text_that_is_copied_is_no_alarm(pieces):
    text = "".join(pieces)
    assert unsupported(text, ["First.", text, "Last."]) == []


async def test_grounded_asks_again():
    class Report(BaseModel):
        text: Annotated[str, Grounded]

    honest = "It was -40 on March 17, 2024."
    model = ScriptedModel({"text": "It was 40, and 17 people died."}, {"text": honest})
    report = await extractor(Report, model=model)({"degrees": -40, "date": "2024-03-17"})
    assert report.text == honest
    assert "you wrote 40, 17, which" in model.requests[1].messages[-1]["content"]

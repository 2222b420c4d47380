"""An excerpt knows its heading, its table's header and the sentence before it."""

import json

import pytest
from pydantic import BaseModel
from sample_texts import sentences

from agent_turn import InputError
from agent_turn.testing import RandomModel
from combinators import Cited, extractor
from combinators.documents import Excerpt, excerpts
from combinators.documents._chunk import cut
from combinators.recipes import KeywordIndex, research, summarize

BODY = "The rent is due on the first day. It may be paid by cheque."
ROWS = "".join(f"| Port {n} | {n}00 |\n" for n in range(30))
TABLE = f"## Dues\n\n| Port | Fee |\n|:--|--:|\n{ROWS}\nShips in distress pay nothing at all."


class Note(BaseModel):
    text: str
    evidence: Cited


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("opening", "heading"),
    [
        ("# Lease\n\n## Rent\n", "Rent"),
        ("Rent is due.\n====\n", "Rent is due."),
        ("Rent\n---\n\n", "Rent"),
        ("Some text.\n\n4. RENT AND FEES\n\n", "4. RENT AND FEES"),
        ("# Rent\n\n```sh\n# a comment\n\nNot one\n\n```\n\n", "Rent"),
        ("# Rent\n\nA short sentence.\n\n- A bullet\n\n12\n\nA line that\nWraps\n\n", "Rent"),
        ("#hashtag\n\n", ""),
        ("# Termination\n\nBy the Legal Team\n\n", "Termination"),
        ("Termination\n===\n\nSome text.\n\n4. RENT\n\n", "Termination"),
        ("By the Legal Team\n\n17 March 2024\n\nPage 3\n\n", ""),
        (
            "PUBLIUS\n\nFEDERALIST No. 2\n\nOn Force\n\nFor the Journal.\n\nJAY\n\n",
            "FEDERALIST No. 2",
        ),
        (f"Chapter IV\n\n{BODY * 6}\n\nSchedule of Payments\n\n", ""),
        ("Bring these.\n\n1. The keys\n\n2. The deposit\n\n", ""),
        ("import os\n# Find the rent\nrent = os.getenv('RENT')\n\n", ""),
        ("# Copyright the authors\n# All rights reserved\n\n", ""),
    ],
)
def test_the_nearest_heading_and_the_sentence_before(opening, heading, newline):
    last = excerpts((opening + BODY).replace("\n", newline), 40)[-1]
    assert (last.text, last.heading) == ("It may be paid by cheque.", heading)
    assert last.before.endswith("The rent is due on the first day.")


def test_nothing_of_the_section_before_reaches_a_new_one():
    parts = excerpts(f"# Rent\n\n{BODY}\n\n# Repairs\n\nThe owner mends the roof and walls.", 35)
    assert [(one.text, one.heading, one.before) for one in parts[-2:]] == [
        ("# Repairs", "", ""),
        ("The owner mends the roof and walls.", "Repairs", ""),
    ]


def test_a_tables_header_goes_with_its_rows_and_no_further():
    *parts, after = excerpts(TABLE, 40)
    rows = [one for one in parts if one.text.startswith("| Port 2")]
    assert {(one.heading, one.table_header) for one in rows} == {("Dues", "| Port | Fee |")}
    assert (after.heading, after.table_header) == ("Dues", "")


def test_an_excerpt_that_is_cut_again_hands_on_its_context():
    whole = Excerpt(text=BODY, source="a", start=50, heading="Rent", before="Read this.")
    assert [(one.heading, one.before) for one in cut(whole, 40)] == [
        ("Rent", "Read this."),
        ("Rent", "The rent is due on the first day."),
    ]


def test_context_is_bounded_and_an_edit_changes_it_only_nearby():
    source = sentences(600)

    def shown(parts):
        text = f"# {'Long ' * 500}\n\n" + "".join(parts)
        return {(one.heading, one.before, one.text) for one in excerpts(text)}

    before = shown(source)
    assert max(len(heading + previous) for heading, previous, _ in before) <= 600
    for at in range(0, 600, 60):
        assert 1 <= len(shown([*source[:at], "A new one. ", *source[at:]]) - before) <= 4


async def test_an_extractor_shows_the_context_and_cannot_cite_it():
    last = excerpts(f"# Rent\n\n{BODY}", 40)[-1]
    note = await extractor(Note, model=(model := RandomModel()))(last)
    assert model.requests[0].input == {
        "heading": "Rent",
        "before": "The rent is due on the first day.",
        "sentences": {"1": last.text},
    }
    assert "Report nothing from it" in model.requests[0].messages[0]["content"]
    assert [one.quote for one in note.evidence] == [last.text]


async def test_an_extractor_that_cites_nothing_shows_it_too_and_only_if_there_is_any():
    class Plain(BaseModel):
        text: str

    read = extractor(Plain, model=(model := RandomModel()))
    await read(Excerpt(text="Due.", source="a", heading="Rent"))
    await read(Excerpt(text="Due.", source="a"))
    bare = {"text": "Due.", "source": "a", "start": 0}
    assert [request.input for request in model.requests] == [bare | {"heading": "Rent"}, bare]
    with pytest.raises(InputError, match="surrogate"):
        await extractor(Note, model=model)(Excerpt(text="Due.", source="a", heading="\ud800"))


@pytest.mark.parametrize(
    "start",
    [
        lambda text, model: summarize(text, model=model),
        lambda text, model: summarize(text, focus="fees", model=model),
        lambda text, model: research("Port 29?", retrieve=KeywordIndex(text), depth=0, model=model),
        lambda text, model: research("Port 29?", retrieve=lambda _: text, depth=0, model=model),
    ],
)
async def test_the_recipes_show_it(start):
    await start(TABLE.replace(ROWS, ROWS * 8), model := RandomModel())
    sent = json.dumps([request.input for request in model.requests])
    assert '"heading": "Dues", "table_header": "| Port | Fee |", "before": ' in sent

"""Cited: the model names sentences, and code makes the citations."""

import dataclasses
import json
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr, create_model
from sample_texts import sentences, texts

from agent_turn import InputError, Turn, UsageError, scope
from agent_turn._data import everything
from agent_turn.testing import FunctionModel, RandomModel, ScriptedModel
from combinators import ByKey, Citation, Cited, Concat, Count, Group, Sum, expander, extractor, fold
from combinators.documents import Document, Excerpt, excerpts


class Risk(BaseModel):
    """Something that could go wrong."""

    text: str
    evidence: Cited


class Review(BaseModel):
    """Merge reviews."""

    risks: Annotated[list[Risk], Group(max=3)]


class Party(BaseModel):
    name: str
    evidence: Cited
    mentions: Annotated[int, Count("evidence")]


class Everywhere(BaseModel):
    top: Cited
    maybe: Cited | None
    nested: Risk
    optional: Risk | None
    grouped: Annotated[list[Risk], Group(max=3)]
    keyed: Annotated[list[Party], ByKey("name")]
    listed: Annotated[tuple[Risk, ...], Concat]
    by_topic: dict[str, Cited]
    deep: Annotated[list[list[Risk]], Concat]


def citations(value):
    return [part for part in everything(value) if isinstance(part, Citation)]


def citing(*numbers):
    return FunctionModel(lambda request: {"text": "A risk.", "evidence": list(numbers)})


def prompts(model):
    return [json.dumps([request.messages, request.output_schema]) for request in model.requests]


values = st.recursive(
    texts | st.none() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=40)
@given(texts, st.dictionaries(texts, values, max_size=3), st.integers(0, 99))
def test_any_answer_within_the_schema_cites_the_sources_own_text(text, row, seed):
    whole = Document(text=f"Before. {text} After.", source="whole")
    items = [text, row, whole, Excerpt(text=text, source="whole", start=8)]
    documents = {one.source: one for one in map(Document.of, items[:3])}
    with scope(model=RandomModel(seed)):
        found = citations(fold(items, Everywhere, leaf=extractor(Everywhere, reasks=0)).wait())
    assert found
    assert all(documents[one.source].quote(one) == one.quote != "" for one in found)


async def test_the_model_sees_numbered_sentences_and_no_place():
    excerpt = Excerpt(text="It rains.  It\npours. It stops.", source="diary.txt", start=7000)
    risk = await extractor(Risk, model=(model := citing(3, 2, 3)))(excerpt)
    assert model.requests[0].input == {
        "sentences": {"1": "It rains.  ", "2": "It\npours. ", "3": "It stops."}
    }
    assert risk.evidence == [
        Citation(source="diary.txt", start=7011, end=7020, quote="It\npours."),
        Citation(source="diary.txt", start=7021, end=7030, quote="It stops."),
    ]


@pytest.mark.parametrize(
    "bad", [[], [0], [3], [{"source": "a", "start": 0, "end": 1, "quote": "I"}]]
)
async def test_a_citation_of_nothing_is_asked_again(bad):
    model = ScriptedModel({"text": "Wet.", "evidence": bad}, {"text": "Wet.", "evidence": [2]})
    risk = await extractor(Risk, model=model)("It rains. It pours.")
    assert [one.quote for one in risk.evidence] == ["It pours."]


@pytest.mark.parametrize("field", [(Cited, []), (Cited | None, ...)])
async def test_a_field_with_a_default_or_none_may_cite_nothing(field):
    cls = create_model("Lenient", text=str, evidence=field)
    assert (await extractor(cls, model=citing(), reasks=0)("It rains.")).evidence == []


@pytest.mark.parametrize("item", ["", " \n", Document(text=""), Excerpt(text="", source="a")])
async def test_an_item_with_no_text_has_no_citations(item):
    assert not citations(await extractor(Everywhere, model=RandomModel(), reasks=0)(item))


class Ticket(BaseModel):
    id: int
    body: str
    token: SecretStr = SecretStr("hunter2")
    owner: str = Field("Mallory", exclude=True)


async def test_a_row_is_cited_by_its_values_and_its_hidden_fields_stay_hidden():
    ticket = Ticket(id=7, body='My "card" is lost.\nHelp me.')
    risk = await extractor(Risk, model=(model := citing(1, 2, 3, 4)))(ticket)
    shown = ["id: 7", 'body: My "card" is lost.\n', "Help me.", "token: **********"]
    assert list(model.requests[0].input["sentences"].values()) == shown
    assert [one.quote for one in risk.evidence][:3] == ["7", 'My "card" is lost.', "Help me."]
    assert Document.of(ticket) == Document.of(ticket.model_copy(update={"owner": "Trent"}))


@pytest.mark.parametrize("make", [str, lambda text: Document(text=text), lambda text: {"a": text}])
async def test_items_that_open_alike_are_cited_apart_and_can_be_found_again(make):
    items = [make("It broke. In Rome."), make("It broke. In Oslo.")]
    with scope(model=RandomModel()):
        risk = await fold(items, Risk, leaf=extractor(Risk, model=citing(1)))
    by_source = {Document.of(item).source: item for item in items}
    assert [by_source[one.source] for one in risk.evidence] == items


async def test_a_document_with_no_name_quotes_its_own_citations_only():
    document = Document(text="It broke.")
    [citation] = (await extractor(Risk, model=citing(1))(document)).evidence
    assert document.quote(citation) == "It broke."
    with pytest.raises(InputError, match="cites"):
        Document(text="It broke!").quote(citation)


async def test_source_names_strings_and_rows():
    read = extractor(Risk, source=lambda ticket: ticket.owner, model=(model := citing(2)))
    risks = [await read(Ticket(id=1, body="Lost.", owner=owner)) for owner in ("Ann", "Bob")]
    assert [risk.evidence[0].source for risk in risks] == ["Ann", "Bob"]
    assert len(set(prompts(model))) == 1
    assert (await extractor(Risk, source=str.lower, model=citing(1))("A")).evidence[0].source == "a"
    with pytest.raises(UsageError, match="not int"):
        extractor(Risk, source=len, model=citing(1))("A")


async def test_documents_in_a_dict_are_cited_and_the_rest_is_context():
    item = {"ask": "Why?", "texts": [Document(text=f"{name} did.", source=name) for name in "AB"]}
    risk = await extractor(Risk, model=(model := citing(2)))(item)
    assert model.requests[0].input == {"ask": "Why?", "texts": [{"1": "A did."}, {"2": "B did."}]}
    assert risk.evidence == [Citation(source="B", start=0, end=6, quote="B did.")]


async def test_given_fields_stand_beside_citations():
    class Counted(Risk):
        total: Annotated[int, Sum]

    class Report(BaseModel):
        risks: Annotated[list[Counted], Group()]

    model = ScriptedModel({"risks": {"text": "Wet.", "evidence": [2]}})
    read = extractor(Report, given=lambda _: {"risks.total": 1}, model=model)
    [risk] = (await read("It rains. It pours.")).risks
    assert (risk.total, risk.evidence[0].quote) == (1, "It pours.")
    with pytest.raises(UsageError, match="given can reach only"):
        extractor(Risk, given=lambda _: {"evidence.start": 1}, model=model)("It rains.")


async def test_an_entrys_docstring_and_bounds_reach_the_schema():
    class Some(BaseModel):
        risks: list[Risk] = Field(min_length=2, max_length=4)

    await extractor(Some, model=(model := RandomModel()))("It rains.")
    risks = model.requests[0].output_schema["properties"]["risks"]
    assert (risks["minItems"], risks["maxItems"], risks["description"]) == (2, 4, Risk.__doc__)


async def test_merges_unite_citations_and_never_show_them():
    parts = excerpts(Document(text="".join(sentences(150)), source="log.txt"), 400)
    with scope(model=(model := RandomModel())):
        result = await fold(parts, Review, leaf=extractor(Review), keep=True).result()
    leaves, stack = set(), [result.tree]
    while stack:
        stack.extend((node := stack.pop()).children)
        leaves.update(() if node.children else citations(node.value))
    assert set(citations(result.value)) == leaves
    assert len(leaves) > 50
    merges = [prompt for prompt in prompts(model) if "sentences" not in prompt]
    assert merges
    assert not any("Entry" in prompt or "log.txt" in prompt for prompt in merges)


async def test_an_edit_that_moves_every_offset_repeats_few_requests(tmp_path):
    async def review(document):
        run = fold(excerpts(document, 400), Review, leaf=extractor(Review), shape="stable")
        assert all(document.quote(one) == one.quote for one in citations(await run))
        return run.snapshot().usage.requests

    text = "".join(sentences(300))
    with scope(model=RandomModel(), cache=tmp_path / "cache.db"):
        assert await review(Document(text=text, source="a")) > 120
        assert await review(Document(text=f"\n\n{text}", source="renamed")) == 0
        assert 0 < await review(Document(text=f"A new start. {text}", source="a")) < 15


@pytest.mark.parametrize("output", [Risk, Review, list[Risk], Cited, Cited | None])
async def test_a_turn_may_take_citations_but_never_write_them(output):
    with scope(model=(model := RandomModel())):
        with pytest.raises(UsageError, match=r"Cited field.*extractor"):
            await Turn(str, output, instructions="Find the risks.")("It rains.")
        with pytest.raises(UsageError, match=r"Cited field.*extractor"):
            await expander(Risk)(Risk(text="Wet.", evidence=[]))
        assert not model.requests
        assert await Turn(Risk, str, instructions="Reword.")(Risk(text="Wet.", evidence=[]))


@dataclasses.dataclass
class Plain:
    evidence: Cited


class Nest(BaseModel):
    evidence: Cited
    inner: list["Nest"]


@pytest.mark.parametrize(
    "kind", [Plain, Risk | Party, list[Risk] | list[Party], tuple[Risk, str], Nest]
)
def test_a_cited_field_that_code_cannot_fill_is_refused(kind):
    with pytest.raises(UsageError, match="holds a Cited field"):
        extractor(create_model("Outer", field=kind), model=RandomModel())("It rains.")


async def test_a_value_with_citations_can_be_stored_and_loaded():
    risk = await extractor(Risk, model=citing(1))("It rains.")
    assert Risk.model_validate_json(risk.model_dump_json()) == risk

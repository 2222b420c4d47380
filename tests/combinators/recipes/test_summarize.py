import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_texts import sentences, texts

from agent_turn import InputError, UsageError, scope
from agent_turn.testing import FunctionModel, RandomModel, ScriptedModel, invent
from combinators.recipes import Document, chunk, summarize

both_styles = pytest.mark.parametrize("quotes", [True, False])


def prompts(model):
    return [json.dumps([request.messages, request.output_schema]) for request in model.requests]


def cited(point, text):
    return [text[span.start : span.end] for span in point.spans]


@both_styles
@settings(max_examples=12)
@given(texts.filter(str.strip), st.integers(0, 99))
def test_any_answer_within_the_schema_gives_a_cited_summary(quotes, text, seed):
    model = RandomModel(seed)
    summary = summarize(text, quotes=quotes, model=model, chunk_size=30, max_points=3, reasks=0)
    points = summary.wait().points
    assert 1 <= len(points) <= 3
    assert all(quote.strip() for point in points for quote in cited(point, text))


async def test_quotes_are_the_sources_own_sentences_in_order():
    source = [one.replace(" has ", "\r\nhas  ") for one in sentences(600)]
    text = "".join(source)
    summary = await summarize(text, quotes=True, model=RandomModel())
    assert len(summary.points) == 12
    assert all(cited(point, text) == [point.text] for point in summary.points)
    assert summary.overview in [point.text for point in summary.points]
    order = [[one.strip() for one in source].index(point.text) for point in summary.points]
    assert order == sorted(set(order))
    assert order[0] < 200 < 400 < order[-1]


async def test_the_chosen_thesis_survives_every_cut():
    thesis = "Thesis of the whole text, which the model always prefers."
    source = sentences(600)
    documents = ["".join(source[:333]), thesis, "".join(source[333:])]

    def respond(request):
        fields = request.output_schema["properties"]
        menus = {key: field.get("enum") or [field["const"]] for key, field in fields.items()}
        first = {key: menu[0] for key, menu in menus.items()}
        return {**first, "main_point": max(menus["main_point"], key=thesis.startswith)}

    model = FunctionModel(respond)
    summary = await summarize(documents, quotes=True, max_points=2, model=model)
    assert summary.overview == thesis
    assert thesis in [point.text for point in summary.points]


async def test_sentences_that_open_alike_can_each_be_chosen_but_a_heading_cannot():
    alike = [
        f"The committee met again on the first of the month in {city}." for city in ("Rome", "Oslo")
    ]
    text = "Minutes\n\n" + " ".join(alike)
    found = {(await summarize(text, quotes=True, model=RandomModel(n))).overview for n in range(12)}
    assert found == set(alike)


async def test_the_shortlist_leads_with_the_subject_and_leaves_out_what_cannot_stand_alone():
    model = RandomModel()
    text = (
        "Lunch was served on the quay at about noon that day. "
        "It warned the harbour that the storm would close the channel. "
        "Would the storm close the harbour and the channel? "
        "A storm closed the harbour and the channel for a week."
    )
    await summarize(text, quotes=True, model=model)
    menu = model.requests[0].output_schema["properties"]["main_point"]["enum"]
    assert [opening[:7] for opening in menu] == ["A storm", "Lunch w"]


def follow_ups(model):
    return sum("groups" in request.input for request in model.requests)


def last_steps(request, word=lambda quotes: quotes[0]):
    """Cites every quote that it is offered."""
    if "keywords" not in request.input:
        return {"overview": "A haystack."}
    quotes = {int(n): text for quote in request.input["quotes"] for n, text in quote.items()}
    return {"sources": list(quotes), "gist": word(list(quotes.values()))}


def by_needles(request):
    """Reads out the sentences about needles, and groups the points into needles and hay."""
    wording = {1: "There are needles.", 2: "Hay."}
    if "keywords" in request.input or isinstance(request.input, list):
        return last_steps(request, lambda quotes: wording[1 if "needle" in quotes[0] else 2])
    if shown := request.input.get("sentences"):
        sources = [int(n) for n, sentence in shown.items() if "needle" in sentence]
        points = [{"text": wording[1 if sources else 2], "sources": sources or [1]}]
    else:
        entries = {k: v for part in request.input["parts"] for k, v in part["points"].items()}
        members = {1: [], 2: []}
        for number, entry in enumerate(entries.values(), 1):
            members[1 if "needle" in entry["text"] else 2].append(number)
        groups = [{"entry_numbers": own, "text": wording[n]} for n, own in members.items() if own]
        points = {"triage": dict.fromkeys(entries, "keep"), "groups": groups}
    return {"points": points}


async def test_prose_carries_citations_through_merges_and_never_shows_them():
    marked = {40: "The needle lies in the first hay.", 350: "Another needle lies in the last hay."}
    text = "".join(marked[n] + " " if n in marked else one for n, one in enumerate(sentences(400)))
    summary = await summarize(text, model=(model := FunctionModel(by_needles)))
    points = {point.text: cited(point, text) for point in summary.points}
    assert (summary.overview, set(points)) == ("A haystack.", {"There are needles.", "Hay."})
    assert points["There are needles."] == list(marked.values())
    folding = [one for one in prompts(model) if "keywords" not in one]
    assert sum(marked[40] in prompt for prompt in folding) == 1


async def test_a_point_with_many_sentences_cites_those_nearest_to_its_wording():
    source = [f"A needle lay in barn {n}." for n in range(12)] + ["So there are needles."]
    summary = await summarize(source, model=FunctionModel(by_needles))
    [point] = summary.points
    assert [span.source for span in point.spans] == [f"text {n}" for n in (1, 2, 3, 4, 5, 6, 7, 13)]


@pytest.mark.parametrize("seed", range(3))
async def test_no_merge_can_drop_what_a_chunk_gave(seed):
    rng = random.Random(seed)

    def respond(request):
        if "sentences" in request.input:
            return {"points": [{"text": str(rng.random()), "sources": [1]}]}
        if "keywords" in request.input:
            return last_steps(request)
        return invent(request.output_schema, rng)

    facts = [f"Fact {n}." for n in range(8)]
    summary = await summarize(facts, max_points=3, model=FunctionModel(respond))
    sources = sorted(span.source for one in summary.points + summary.minor for span in one.spans)
    assert sources == [f"text {n}" for n in range(1, 9)]


@both_styles
async def test_the_plan_counts_the_run_and_sees_the_cache(quotes, tmp_path):
    class Priced(RandomModel):
        def price(self, input_tokens, output_tokens):
            return (input_tokens + output_tokens) / 1e6

    source, model = sentences(160), Priced()
    with scope(model=model, cache=tmp_path / "cache.db"):
        first, again = (summarize("".join(source), quotes=quotes) for _ in range(2))
        edited = summarize("".join([*source, "One more sentence ends it."]), quotes=quotes)
    plan = first.plan()
    assert not model.requests
    summary, spent = await first, first.snapshot()
    before = follow_ups(model)
    first_requests = len(model.requests) - before
    spare = 0 if quotes else 12 - len(summary.points)  # A plan allows for the most points.
    assert (plan.calls - spare, plan.depth) == (spent.done, spent.depth)
    assert plan.requests - spare == first_requests
    assert 0.5 < plan.input_tokens / spent.usage.input_tokens < 3  # The fake's answers are short.
    assert plan.cost == pytest.approx(model.price(plan.input_tokens, plan.output_tokens))
    cached = again.plan()
    assert (cached.cached_calls, cached.requests, cached.known) == (spent.done, 0, (summary,))
    planned = edited.plan().requests
    await edited
    first_requests = edited.snapshot().usage.requests - (follow_ups(model) - before)
    assert 0 < first_requests <= planned < plan.requests


async def test_a_citation_of_nothing_is_asked_again():
    def answer(source):
        return {"points": [{"text": "A thing.", "sources": [source]}]}

    model = ScriptedModel(answer(3), answer(2), {"sources": [1], "gist": "A thing."})
    summary = await summarize("It rains. It pours.", model=model)
    assert cited(summary.points[0], "It rains. It pours.") == ["It pours."]


@both_styles
async def test_every_sentence_is_read_and_neither_prompts_nor_result_grow(quotes):
    source, model = sentences(700), RandomModel()
    summary = await summarize("".join(source), quotes=quotes, model=model)
    sent = "".join(prompts(model))
    assert all(sentence.strip() in sent for sentence in source)
    assert max(map(len, prompts(model))) < 15_000
    assert len(summary.points) <= 12
    assert all(len(point.spans) <= 8 for point in summary.points)


@both_styles
async def test_an_inserted_sentence_leaves_most_requests_as_they_were(quotes):
    source, before, after = sentences(600), RandomModel(), RandomModel()
    await summarize("".join(source), quotes=quotes, model=before)
    source.insert(20, "A new sentence arrives from nowhere, and moves every offset. ")
    await summarize(Document(text="".join(source), source="renamed"), quotes=quotes, model=after)
    assert len(after.requests) > 35
    assert 1 <= len(set(prompts(after)) - set(prompts(before))) <= 15


async def test_identical_documents_are_cited_apart_and_blank_ones_add_nothing():
    documents = [Document(text="The same.", source="a"), " ", "The same."]
    summary = await summarize(documents, quotes=True, model=RandomModel())
    assert [point.spans[0].source for point in summary.points] == ["a", "text 3"]


async def test_the_run_takes_its_scopes_model_and_reports_progress():
    model, seen = RandomModel(), []
    with scope(model=model):
        run = summarize("".join(sentences(100)), on_event=seen.append)
    await run
    assert seen[-1].done == seen[-1].total == len(model.requests) - follow_ups(model) > 1
    assert seen[-1].usage.requests == len(model.requests)


@pytest.mark.parametrize(
    ("documents", "options", "error", "message"),
    [
        ("", {}, InputError, "no text"),
        ([" \n"], {}, InputError, "no text"),
        ([], {}, InputError, "no text"),
        (None, {}, InputError, "NoneType"),
        ({"a.txt": "Text."}, {}, InputError, "dict"),
        ([Document(text="A."), Document(text="B.")], {}, InputError, "give each its own"),
        ("Text.", {"max_points": 0}, UsageError, "max_points"),
        ("Text.", {"chunk_size": 0}, UsageError, "chunk_size"),
        ("Text.", {"focus": " "}, InputError, "focus must be"),
        ("Text.", {"focus": ["tides"]}, InputError, "focus must be"),
        ("Text.", {"focus": "Why? " * 1000}, InputError, "4,000 characters"),
        ("Text.", {"focus": "\ud800"}, InputError, "surrogate"),
        ("Text.", {"quote": True}, UsageError, "no option quote"),
    ],
)
def test_bad_arguments_raise_from_the_call(documents, options, error, message):
    with pytest.raises(error, match=message):
        summarize(documents, model=RandomModel(), **options)


@both_styles
async def test_keep_gives_the_whole_tree(quotes):
    documents = ["The tower was built in 1821.", "Gulls nest on the cliff.", "The lamp burns oil."]
    run = summarize(documents, quotes=quotes, keep=True, model=RandomModel())
    tree = (await run.result()).tree
    assert (tree.items, [child.items.start for child in tree.children]) == (range(3), [0, 1, 2])
    assert [origin.text for origin in tree.why()] == tree.facts


async def test_a_text_of_one_chunk_has_a_tree_too():
    result = await summarize("Puffins nest here.", keep=True, model=RandomModel()).result()
    assert (result.tree.items, result.tree.lost()) == (range(1), [])


TOWER = "Gulls nest here. The granite tower was built in 1821. Its lamp burned whale oil."


async def supported(draft, cites, text, chooses):
    """The point that comes of a draft, and the quotes that its last request offered."""
    model = ScriptedModel(
        {"points": [{"text": draft, "sources": cites}]}, {"sources": chooses, "gist": text}
    )
    summary = await summarize(TOWER, model=model, reasks=0)
    [point] = summary.points
    assert summary.overview == point.text
    offered = [text for quote in model.requests[1].input["quotes"] for text in quote.values()]
    return point.text, cited(point, TOWER), offered


async def test_a_point_is_cut_to_the_quotes_that_are_chosen_for_it():
    text, quotes, offered = await supported("A granite tower, by Smeaton.", [1], "A tower.", [2])
    assert offered == ["Gulls nest here.", "The granite tower was built in 1821."]
    assert (text, quotes) == ("A tower.", offered[1:])


async def test_an_overlong_wording_is_replaced_by_its_quote():
    text, _, _ = await supported("A granite tower.", [2], "The tower, and so on. " * 20, [1])
    assert text == "The granite tower was built in 1821."


async def test_a_needless_citation_is_not_offered_beside_one_that_carries_the_point():
    _, _, offered = await supported("A granite tower.", [1, 2, 3], "A tower.", [1])
    assert offered == ["The granite tower was built in 1821."]


async def test_the_last_request_shows_no_word_of_a_point_that_its_quotes_lack():
    point = {"text": "Smeaton built the towers, of granite.", "sources": [2]}
    model = ScriptedModel({"points": [point]}, {"sources": [1], "gist": "A tower."})
    await summarize(TOWER, model=model)
    assert model.requests[1].input["keywords"] == ["built", "towers", "granite"]
    assert "Smeaton" not in prompts(model)[1]


async def test_code_adds_the_quote_that_the_final_wording_draws_on():
    wording = "The granite tower burned whale oil."
    _, quotes, offered = await supported(wording, [2, 3], wording, [1])
    assert quotes == offered == [one + "." for one in TOWER[:-1].split(". ")[1:]]


async def test_a_figure_that_no_quote_has_never_reaches_a_point():
    text, quotes, _ = await supported("A tower.", [2], "The tower dates from 1834.", [1])
    assert [text] == quotes == ["The granite tower was built in 1821."]


@pytest.mark.parametrize(("trivia", "kept"), [("Lunch", 2), ("", 3)])
async def test_trivia_joins_no_group_and_is_listed_apart(trivia, kept):
    def respond(request):
        if "sentences" in request.input:
            return {"points": [{"text": request.input["sentences"]["1"], "sources": [1]}]}
        if "parts" not in request.input:
            return last_steps(request)
        entries = {
            k: v["text"] for part in request.input["parts"] for k, v in part["points"].items()
        }
        triage = {k: "set aside" if trivia in text else "keep" for k, text in entries.items()}
        return {"points": {"triage": triage, "groups": []}}

    documents = ["The tower fell.", "Lunch was late.", "A ship sank."]
    summary = await summarize(documents, model=FunctionModel(respond))
    assert len(summary.points) == kept  # Where all are set aside, there is still a summary.
    assert sorted(point.text for point in summary.points + summary.minor) == sorted(documents)
    assert all(len(point.spans) == 1 for point in summary.points)


def for_needles(request):
    """Always offers a point, but says truly whether the chunk has a needle."""
    shown = request.input
    if "passage" in shown:
        found = [int(n) for n, text in shown["passage"].items() if n.isdigit() and "needle" in text]
        points = [{"text": "There are needles.", "sources": found or [1]}]
        return {"answer": "yes" if found else "no", "points": points}
    if "text" in shown:
        menu = request.output_schema["properties"]["main_point"]
        first = (menu.get("enum") or [menu["const"]])[0]
        gate = "yes" if "needle" in shown["text"] else "no"
        return {"main_point": first} | ({"answer": gate} if "question" in shown else {})
    return by_needles(request)


@both_styles
async def test_only_chunks_on_the_focus_give_points(quotes):
    source = sentences(300)
    source[40] = "A needle lies here, deep in the first of the haystacks. "
    source[250] = "Another needle lies in the very last of the haystacks. "
    text, model = "".join(source), FunctionModel(for_needles)
    summary = await summarize(text, focus="sharp needles", quotes=quotes, model=model)
    found = [quote for point in summary.points for quote in cited(point, text)]
    assert found == [source[40].strip(), source[250].strip()]
    assert all("sharp needles" in one for one in prompts(model) if "keywords" not in one)


@both_styles
async def test_code_says_when_nothing_is_on_the_focus(quotes, tmp_path):
    text, model = "".join(sentences(300)), FunctionModel(for_needles)
    with scope(model=model, cache=tmp_path / "cache.db"):
        first, again = (summarize(text, focus="pins", quotes=quotes) for _ in range(2))
    summary = await first
    assert (summary.points, summary.minor) == ([], [])
    assert summary.overview.startswith("Nothing was found")
    assert len(model.requests) == len(chunk(text))
    assert again.plan().known == (summary,)


@both_styles
@pytest.mark.parametrize("seed", range(6))
async def test_any_answer_within_the_schema_is_safe_with_a_focus(quotes, seed):
    text = "".join(sentences(12))
    options = {"quotes": quotes, "chunk_size": 200, "max_points": 3, "reasks": 0}
    summary = await summarize(text, focus="{fog}", model=RandomModel(seed), **options)
    assert len(summary.points) <= 3
    assert bool(summary.points) != summary.overview.startswith("Nothing was found")


@pytest.mark.parametrize(("most", "kept"), [(1, [0]), (2, [0, 2]), (12, [0, 1, 2])])
async def test_places_that_a_lumping_merge_leaves_free_go_to_the_claims_that_it_dropped(most, kept):
    documents = [
        "The tower fell.",
        "Gulls nest here.",
        "A ship sank in fog.",
        "Fog sank a ship.",
        "Lunch was late.",
    ]

    def respond(request):
        if "sentences" in request.input:
            return {"points": [{"text": request.input["sentences"]["1"], "sources": [1]}]}
        if "parts" not in request.input:
            return last_steps(request)
        triage = {f"e{n}": "keep" for n in range(1, 5)} | {"e5": "set aside"}
        groups = [{"entry_numbers": [1, 2, 3, 4], "text": documents[0]}]
        return {"points": {"triage": triage, "groups": groups}}

    summary = await summarize(documents, max_points=most, model=FunctionModel(respond))
    assert [point.text for point in summary.points] == [documents[n] for n in kept]
    assert [point.text for point in summary.minor] == ["Lunch was late."]

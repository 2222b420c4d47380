import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_groups import kind_of, knowing
from sample_texts import sentences, texts

from agent_turn import InputError, UsageError, scope
from agent_turn.testing import RandomModel, ScriptedModel
from combinators.recipes import Document, chunk, summarize

both_styles = pytest.mark.parametrize("quotes", [True, False])


def prompts(model):
    return [json.dumps([request.messages, request.output_schema]) for request in model.requests]


def cited(point, text):
    return [text[span.start : span.end] for span in point.spans]


def reader(wanted=lambda sentence: True, word=lambda sentence: sentence):
    """Reads out the first three sentences that are wanted, whichever way it is asked."""

    def respond(request):
        shown, fields = request.input, request.output_schema["properties"]
        if "sentence" in fields:
            return {"sentence": word(shown)}
        if "answers" in fields:
            quotes = shown["items"].items()
            return {"answers": [{"item": int(n), "sentence": word(one)} for n, one in quotes]}
        lines = (shown.get("passage") or shown["sentences"]).items()
        found = dict([(int(n), one) for n, one in lines if n.isdigit() and wanted(one)][:3])
        if "facts" in fields:
            return {"facts": [[n] for n in found]}
        if "sentences" in fields:
            return {"sentences": list(found)[: fields["sentences"].get("maxItems")] or [1]}
        notes = [{"sources": [n], "text": word(one)} for n, one in found.items()]
        return {"points": notes or [{"sources": [1], "text": "Hay."}]}

    return respond


def faithful(thing=str, **options):
    return knowing(thing, **{"other": reader(), **options})


def is_needle(text):
    return "needle" in text


def for_needles():
    return faithful(other=reader(is_needle))


def readings(model):
    return [one for one in model.requests if kind_of(one) is None]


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
    summary = await summarize(text, quotes=True, model=faithful())
    assert len(summary.points) == 12
    assert all(cited(point, text) == [point.text] for point in summary.points)
    assert summary.overview in [point.text for point in summary.points]
    order = [[one.strip() for one in source].index(point.text) for point in summary.points]
    assert order == sorted(set(order))
    assert all(cited(point, text) == [point.text] for point in summary.minor)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("focus", [None, "the fog"])
async def test_no_answer_puts_the_models_own_words_in_a_quote(focus, seed):
    text = "".join(sentences(40))
    options = {"chunk_size": 600, "max_points": 4, "model": RandomModel(seed), "reasks": 0}
    summary = await summarize(text, quotes=True, focus=focus, **options)
    for point in summary.points + summary.minor:
        starts, ends = zip(*((span.start, span.end) for span in point.spans), strict=True)
        assert point.text in [text[start:end] for start in starts for end in ends]
    assert summary.overview in [point.text for point in summary.points]


async def test_the_quote_with_most_citations_survives_the_cut_and_is_the_overview():
    thesis = "The thesis of the whole text."
    documents = ["".join(sentences(100)), thesis, "Gulls nest here.", thesis]
    summary = await summarize(documents, quotes=True, max_points=2, model=faithful())
    assert summary.overview == summary.points[-1].text == thesis


async def test_sentences_that_open_alike_can_each_be_chosen():
    alike = [
        f"The committee met again on the first of the month in {city}." for city in ("Rome", "Oslo")
    ]
    for sentence in alike:
        model = faithful(other=reader(sentence.__eq__))
        assert (await summarize(" ".join(alike), quotes=True, model=model)).overview == sentence


async def test_prose_carries_citations_through_the_finish_and_reads_each_sentence_once():
    marked = {40: "The needle lies in the first hay.", 350: "Another needle lies in the last hay."}
    text = "".join(marked[n] + " " if n in marked else one for n, one in enumerate(sentences(400)))
    model = faithful(other=reader(is_needle, lambda _: "There are needles."))
    summary = await summarize(text, model=model)
    points = {point.text: cited(point, text) for point in summary.points}
    assert set(points) == {"There are needles.", "Hay."}
    assert points["There are needles."] == list(marked.values())
    assert sum(marked[40] in str(request.input) for request in readings(model)) == 1
    assert not any(marked[40] in str(r.input) for r in model.requests if kind_of(r) == "same")


@both_styles
@pytest.mark.parametrize("focus", [None, "needles"])
async def test_a_point_keeps_a_citation_for_each_of_thirty_documents(quotes, focus):
    documents = [f"A needle lay in barn {n}." for n in range(30)]
    summary = await summarize(documents, quotes=quotes, focus=focus, model=faithful(is_needle))
    [point] = summary.points
    assert [span.source for span in point.spans] == [f"text {n}" for n in range(1, 31)]


@pytest.mark.parametrize("seed", range(3))
async def test_no_answer_can_drop_what_a_chunk_gave(seed):
    facts = [f"Fact {n}." for n in range(8)]
    summary = await summarize(facts, max_points=3, model=RandomModel(seed))
    sources = {span.source for one in summary.points + summary.minor for span in one.spans}
    assert sources == {f"text {n}" for n in range(1, 9)}


async def test_a_long_text_is_summarized_by_themes_that_cover_every_claim():
    def subject(text):
        return text.split()[0]

    source = [f"{['Gulls', 'Ships'][n % 2]} came by on day {n}.\n\n" for n in range(40)]
    text, options = "".join(source), {"chunk_size": 60, "max_points": 2}
    summary = await summarize(text, model=faithful(theme=subject), **options)
    assert summary.minor == []
    claims = [one.strip() for one in source]
    assert [cited(point, text) for point in summary.points] == [claims[::2], claims[1::2]]
    short = await summarize("".join(source[:8]), model=faithful(theme=subject), **options)
    assert [len(point.spans) for point in short.points + short.minor] == [1] * 8


@both_styles
@pytest.mark.parametrize("focus", [None, "the fog"])
async def test_the_plan_counts_the_run_and_sees_the_cache(quotes, focus, tmp_path):
    source, model = sentences(160), faithful(identity="faithful")
    model.price = lambda input_tokens, output_tokens: (input_tokens + output_tokens) / 1e6
    text, options = "".join(source), {"quotes": quotes, "focus": focus}
    with scope(model=model, cache=tmp_path / "cache.db"):
        first, again = (summarize(text, **options) for _ in range(2))
        edited = summarize(text + "One more sentence ends it.", **options)
    plan = first.plan()
    assert not model.requests
    summary, spent = await first, first.snapshot()
    assert abs(plan.requests - len(model.requests)) <= 1  # The finish can only be estimated.
    assert plan.unknown
    assert 0.5 < plan.input_tokens / spent.usage.input_tokens < 3  # The fake's answers are short.
    assert plan.cost == pytest.approx(model.price(plan.input_tokens, plan.output_tokens))
    cached = again.plan()
    assert (cached.requests, cached.known) == (0, (summary,))
    assert cached.cached_calls > len(chunk(text))
    assert plan.calls == cached.calls == spent.done
    planned = edited.plan().requests
    await edited
    assert 0 < edited.snapshot().usage.requests <= planned < plan.requests


async def test_a_citation_of_nothing_is_asked_again():
    def answer(source):
        return {"points": [{"text": "A thing.", "sources": [source]}]}

    model = ScriptedModel(answer(3), answer(2), {"alone": [1], "trivia": []}, {"overview": "A."})
    summary = await summarize("It rains. It pours.", model=model)
    assert cited(summary.points[0], "It rains. It pours.") == ["It pours."]


@both_styles
async def test_every_sentence_is_read_and_prompts_and_points_stay_bounded(quotes):
    source, model = sentences(700), RandomModel()
    model.context_window = lambda: 5000
    summary = await summarize("".join(source), quotes=quotes, model=model)
    sent = "".join(prompts(model))
    assert all(sentence.strip() in sent for sentence in source)
    assert max(len(json.dumps(one.messages)) for one in model.requests) < 15_000
    assert len(summary.points) <= 12


@both_styles
async def test_an_inserted_sentence_leaves_most_requests_as_they_were(quotes):
    source, before, after = sentences(600), RandomModel(), RandomModel()
    await summarize("".join(source), quotes=quotes, model=before)
    source.insert(20, "A new sentence arrives from nowhere, and moves every offset. ")
    await summarize(Document(text="".join(source), source="renamed"), quotes=quotes, model=after)
    assert len(after.requests) > 30
    assert 1 <= len(set(prompts(after)) - set(prompts(before))) <= 15


async def test_identical_documents_are_each_cited_and_blank_ones_add_nothing():
    documents = [Document(text="The same.", source="a"), " ", "The same."]
    summary = await summarize(documents, quotes=True, model=RandomModel())
    [point] = summary.points
    assert [span.source for span in point.spans] == ["a", "text 3"]


async def test_the_run_takes_its_scopes_model_and_reports_progress():
    model, seen = RandomModel(), []
    with scope(model=model):
        run = summarize("".join(sentences(100)), on_event=seen.append)
    await run
    assert seen[-1].done == seen[-1].total > len(readings(model)) > 1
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


@pytest.mark.parametrize("focus", [None, "the tower"])
@pytest.mark.parametrize(
    ("wording", "expected"),
    [
        ("The tower dates from 1821.", "The tower dates from 1821."),
        ("The tower dates from 1834.", "The granite tower was built in 1821."),
    ],
)
async def test_a_figure_that_its_quotes_lack_never_reaches_a_point(focus, wording, expected):
    text = TOWER + " It went dark in 1834."
    model = faithful(other=reader(lambda one: "granite" in one, lambda _: wording))
    [point] = (await summarize(text, focus=focus, model=model)).points
    assert (point.text, cited(point, text)) == (expected, ["The granite tower was built in 1821."])


async def test_the_finish_cannot_add_a_figure_to_a_point_or_to_the_overview():
    def joined(text):
        return {"alone": [], "groups": [{"entry_numbers": [1, 2], "best": {"text": text}}]}

    note = {"points": [{"sources": [2], "text": "A tower."}, {"sources": [3], "text": "A lamp."}]}
    groupings = [joined(text) | {"trivia": []} for text in ("Lit in 1834.", "A lit tower.")]
    model = ScriptedModel(note, *groupings, {"overview": "In 1834."}, {"overview": "A tower."})
    summary = await summarize(TOWER, model=model)
    assert [summary.overview, *(one.text for one in summary.points)] == ["A tower.", "A lit tower."]


@pytest.mark.parametrize(("trivia", "kept"), [("Lunch", 2), ("", 3)])
async def test_trivia_joins_no_group_and_is_listed_apart(trivia, kept):
    documents = ["The tower fell.", "Lunch was late.", "A ship sank."]
    summary = await summarize(documents, model=faithful(is_trivia=lambda text: trivia in text))
    assert len(summary.points) == kept  # Where all are set aside, there is still a summary.
    assert sorted(point.text for point in summary.points + summary.minor) == sorted(documents)
    assert all(len(point.spans) == 1 for point in summary.points)


@both_styles
async def test_only_chunks_on_the_focus_give_points(quotes):
    source = sentences(300)
    source[40] = "A needle lies here, deep in the first of the haystacks. "
    source[250] = "Another needle lies in the very last of the haystacks. "
    text, model = "".join(source), for_needles()
    summary = await summarize(text, focus="sharp needles", quotes=quotes, model=model)
    found = [quote for point in summary.points for quote in cited(point, text)]
    assert found == [source[40].strip(), source[250].strip()]
    assert all("sharp needles" in one for one in prompts(model)[: len(prompts(model)) - 1])


async def test_prose_and_quotes_with_a_focus_share_their_requests():
    text, quoting, wording = "".join(sentences(160)), faithful(), faithful()
    quoted = await summarize(text, focus="the fog", quotes=True, model=quoting)
    worded = await summarize(text, focus="the fog", model=wording)
    assert [point.spans for point in quoted.points] == [point.spans for point in worded.points]
    assert set(prompts(quoting)) < set(prompts(wording))
    assert len(wording.requests) == len(quoting.requests) + 2  # The overview, and the wording.


@both_styles
async def test_code_says_when_nothing_is_on_the_focus(quotes, tmp_path):
    text, model = "".join(sentences(300)), for_needles()
    with scope(model=model, cache=tmp_path / "cache.db"):
        first, again = (summarize(text, focus="pins", quotes=quotes) for _ in range(2))
    summary = await first
    assert (summary.points, summary.minor) == ([], [])
    assert summary.overview.startswith("Nothing was found")
    assert len(readings(model)) == len(chunk(text))
    assert again.plan().known == (summary,)


@both_styles
@pytest.mark.parametrize("seed", range(6))
async def test_any_answer_within_the_schema_is_safe_with_a_focus(quotes, seed):
    text = "".join(sentences(12))
    options = {"quotes": quotes, "chunk_size": 200, "max_points": 3, "reasks": 0}
    summary = await summarize(text, focus="{fog}", model=RandomModel(seed), **options)
    assert len(summary.points) <= 3
    assert bool(summary.points) != summary.overview.startswith("Nothing was found")


@pytest.mark.parametrize(("most", "kept"), [(1, [2]), (2, [0, 2]), (12, [0, 1, 2])])
async def test_claims_that_there_is_no_room_for_are_minor_and_never_lumped(most, kept):
    documents = ["The tower fell.", "Gulls nest here.", "A ship sank in fog.", "In fog it sank."]
    model = faithful(lambda text: "fog" in text or text)
    summary = await summarize(documents, max_points=most, model=model)
    assert [point.text for point in summary.points] == [documents[n] for n in kept]
    assert [point.text for point in summary.minor] == [
        documents[n] for n in range(3) if n not in kept
    ]

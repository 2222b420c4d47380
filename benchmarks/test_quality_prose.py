"""The scoring of the tasks for `summarize` and `research`, on fakes."""

import json

import pytest
from quality import contradictions, summaries, summhay
from quality.scoring import Setting

from agent_turn import scope
from agent_turn.testing import FunctionModel

PAYROLL = "Startups could not pay their staff on time."


async def means(task, respond, folder):
    with scope(model=FunctionModel(respond), cache=folder / "cache.db"):
        scores = await task.score(Setting(folder, short=True, seed=0))
    return {(score.measure.split()[0], score.method): score.mean for score in scores}


@pytest.mark.parametrize(("wording", "carried"), [(PAYROLL, 1), ("Gulls nest on cliffs.", 0)])
async def test_a_point_counts_only_if_its_quotes_carry_it(wording, carried, tmp_path):
    def respond(request):
        point = {"text": wording, "sources": [1]}
        return (
            {"gist": wording, "sources": [1]}
            if "keywords" in request.input
            else {"points": [point]}
        )

    (tmp_path / "federalist_10.txt").write_text(PAYROLL + " It rained." * 200)
    found = await means(summaries, respond, tmp_path)
    assert (found["points", "summarize"], found["points", "chance"]) == (carried, 0)
    assert 0 < found["tokens", "summarize"] < 1


async def test_summhay_counts_only_the_insights_that_its_documents_hold(tmp_path):
    texts = {"a": PAYROLL, "b": "Investors wanted meetings.", "absent": "Revenue fell."}
    insights = [{"id": id, "text": text} for id, text in texts.items()]
    documents = [
        {"id": "1", "text": PAYROLL, "insights": ["a"]},
        {"id": "2", "text": texts["b"], "insights": ["b"]},
        {"id": "3", "text": "The effects of rain.", "insights": ["other"]},
    ]
    haystack = {"subtopics": [{"query": "Effects?", "insights": insights}], "documents": documents}
    (tmp_path / "summhay_haystacks.jsonl").write_text(json.dumps(haystack) + "\n")

    def respond(request):
        point = {"text": PAYROLL, "sources": [1]}
        if "keywords" in request.input:
            return {"gist": PAYROLL, "sources": [1]}
        is_there = request.input["passage"]["1"] == PAYROLL
        return {"answer": "yes" if is_there else "no", "points": [point]}

    found = await means(summhay, respond, tmp_path)
    measures = ("insights", "precision", "recall")
    assert [found[one, "summarize"] for one in measures] == [0.5, 1, 0.5]
    assert [found[one, "BM25"] for one in measures] == [0, 0, 0]


@pytest.mark.parametrize(("dated", "reported"), [(True, 1), (False, 0)])
async def test_a_contradiction_counts_only_if_it_quotes_the_dates(dated, reported, tmp_path):
    dates = [date for pair in contradictions.PAIRS for date in (pair.date, pair.other_date)]

    def respond(request):
        if "passages" not in request.input:
            dispute = {"one_side": [1], "other_side": [2], "text": "The date."}
            return {"summary": "Disputed.", "agreements": [], "contradictions": [dispute]}
        numbers = [
            next(int(n) for n, text in passage.items() if any(d in text for d in dates) == dated)
            for passage in request.input["passages"]
        ]
        return {"findings": [{"text": f"Note {n}.", "sentences": [n]} for n in numbers]}

    assert list((await means(contradictions, respond, tmp_path)).values()) == [reported, 1]

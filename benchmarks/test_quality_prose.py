"""The scoring of the tasks for `summarize` and `research`, on fakes."""

import json

import pytest
from known_groups import knowing
from quality import contradictions, summaries, summhay
from quality.scoring import Setting
from quality.summhay import Bullet

from agent_turn import scope
from combinators.documents import Document

PAYROLL = "Startups could not pay their staff on time."


async def means(task, respond, folder):
    with scope(model=knowing(str, other=respond), cache=folder / "cache.db"):
        scores = await task.score(Setting(folder, short=True, seed=0))
    return {(score.measure.split()[0], score.method): score.mean for score in scores}


@pytest.mark.parametrize(("wording", "carried"), [(PAYROLL, 1), ("Gulls nest on cliffs.", 0)])
async def test_a_point_counts_only_if_its_quotes_carry_it(wording, carried, tmp_path):
    def respond(request):
        return {"points": [{"text": wording, "sources": [1]}]}

    (tmp_path / "federalist_10.txt").write_text(PAYROLL + " It rained." * 200)
    found = await means(summaries, respond, tmp_path)
    assert (found["points", "summarize"], found["points", "chance"]) == (carried, 0)
    assert 0 < found["tokens", "summarize"] < 1


def write_haystacks(folder, queries=("Effects?",)):
    texts = {"a": PAYROLL, "b": "Investors wanted meetings.", "absent": "Revenue fell."}
    insights = [{"id": id, "text": text} for id, text in texts.items()]
    documents = [
        {"id": "1", "text": PAYROLL, "insights": ["a"]},
        {"id": "2", "text": texts["b"], "insights": ["b"]},
        {"id": "3", "text": "The effects of rain.", "insights": ["other"]},
        {"id": "4", "text": "Wages came late.", "insights": ["a"]},
    ]
    lines = []
    for name in ("conv1", "news1"):
        topics = [{"query": f"{query} {name}", "insights": insights} for query in queries]
        lines.append(json.dumps({"name": name, "subtopics": topics, "documents": documents}))
    (folder / "summhay_haystacks.jsonl").write_text("\n".join(lines) + "\n")


async def test_summhay_counts_only_the_insights_that_its_documents_hold(tmp_path):
    def respond(request):
        if "sentence" in request.output_schema["properties"]:
            return {"sentence": PAYROLL}
        return {"facts": [[1]] if request.input["passage"]["1"] == PAYROLL else []}

    write_haystacks(tmp_path)
    found = await means(summhay, respond, tmp_path)
    for method in ("summarize, prose", "summarize, quotes"):
        assert (found["coverage", method], found["joint", method]) == pytest.approx((1 / 2, 1 / 3))
    assert (found["coverage", "BM25"], found["coverage", "grouping"]) == (0, 1)


def test_an_insight_is_scored_by_the_citations_of_its_own_bullet():
    meetings = "Investors wanted meetings."
    case = summhay.Case("Effects?", [], {PAYROLL: {"1", "2"}, meetings: {"3"}})
    assert case.marks([Bullet(PAYROLL, {"1", "2"}), Bullet(meetings, {"3"})]) == (1, 1)
    assert case.marks([Bullet(PAYROLL, {"3"}), Bullet(meetings, {"1", "2"})]) == (1, 0)
    assert case.marks([Bullet(PAYROLL, {"1", "3"})]) == (0.5, 0.25)
    assert case.marks([]) == (0, 0)


def test_each_seed_takes_other_queries_until_they_run_out(tmp_path):
    write_haystacks(tmp_path, "abcdef")
    settings = [Setting(tmp_path, seed=n, queries=2, documents=1, news=True) for n in range(3)]
    cases = [case for setting in settings for case in summhay.cases(setting)]
    assert sorted(case.query for case in cases) == [f"{query} news1" for query in "abcdef"]
    assert all(len(case.documents) == len(case.insights) == 1 for case in cases)


async def test_grouping_cites_every_document_that_repeats_a_sentence():
    texts = ["Staff like tea. " + PAYROLL, PAYROLL.replace("time", "time again"), PAYROLL]
    documents = [Document(text=text, source=str(n)) for n, text in enumerate(texts)]
    bullets = await summhay.by_grouping(summhay.Case("Did startups pay staff?", documents, {}))
    assert bullets == [Bullet(PAYROLL, {"0", "1", "2"}), Bullet("Staff like tea.", {"0"})]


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

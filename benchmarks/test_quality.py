"""The quality benchmark's runner, and the arithmetic of its ranking tasks, on fakes."""

import json

import pytest
from quality import questions, ranking, runner
from quality.scoring import Setting

from agent_turn import scope
from agent_turn.testing import FunctionModel


def least_first(request):
    """Scores "passage 0" highest, whether it comes alone or among others."""
    if "item" in request.input:
        return {"score": 100 - int(request.input["item"].split()[1])}
    keys = request.output_schema["properties"]
    return {
        key: {"evidence": "", "score": 100 - int(request.input[key].split()[1])} for key in keys
    }


def write(folder, queries):
    candidates = [{"text": f"passage {n} word{n}", "grade": 5 - n} for n in range(6)]
    lines = [json.dumps({"query": query, "candidates": candidates}) for query in queries]
    (folder / "noveleval.jsonl").write_text("\n".join(lines))


@pytest.fixture
def run(tmp_path, capsys):
    """Gives the exit status, the cells from Score on by task and method, and the notes."""

    def run(model, *arguments):
        with scope(model=model):
            paths = ["--data", str(tmp_path), "--cache", str(tmp_path / "new" / "replies.db")]
            status = runner.main([*paths, *arguments])
        out, notes = capsys.readouterr()
        rows = [[cell.strip() for cell in line.split("|")] for line in out.splitlines()[2:]]
        return status, {(row[1], row[3]): row[4:-1] for row in rows}, notes

    return run


def test_ndcg_discounts_by_place():
    assert ranking.ndcg([0, 0, 2], [2, 0, 0]) == 0.5
    assert ranking.ndcg([0] * 10 + [2], [2]) == 0


def test_the_baselines_are_keywords_and_the_mean_of_all_orders():
    case = ranking.Case("the puffin", ["gull", "tern", "puffins"], [0, 0, 2])
    assert ranking.by_keywords(case, ranking.keyword_index([case])) == 1
    orders = [[2, 0, 1], [0, 2, 1], [0, 1, 2]]
    assert ranking.by_chance(case) == pytest.approx(sum(map(case.ndcg, orders)) / 3)


def test_a_model_is_scored_beside_baselines_and_a_rerun_is_free(tmp_path, run):
    write(tmp_path, "abcd")
    model = FunctionModel(least_first)
    status, rows, _ = run(model, "--tasks", "sort", "sort-alone", "--short")
    assert status == 0
    assert rows["sort", "sort"][:2] == ["1.000 ± 0.000", "3"]
    assert rows["sort-alone", "sort, window=1"][:2] == ["1.000 ± 0.000", "3"]
    assert rows["sort", "sort"][2] != "0"
    assert rows["sort", "chance"][0].startswith("0.8")
    best = max(["BM25", "chance"], key=lambda method: rows["sort", method][0])
    assert rows["sort", "sort"][-1] == f"{rows['sort', best][0][:5]}, {best}"

    before = len(model.requests)
    assert run(model, "--tasks", "sort")[1]["sort", "sort"][1] == "4"
    assert len(model.requests) == before + 1


def test_a_failing_case_or_task_loses_no_other(tmp_path, run, monkeypatch):
    def respond(request):
        return {} if "'bad'" in request.messages[0]["content"] else least_first(request)

    async def broken(setting):
        raise KeyError("category")

    write(tmp_path, ["good", "bad"])
    monkeypatch.setattr(runner, "TASKS", {"broken": broken, "sort": ranking.score})
    status, rows, notes = run(FunctionModel(respond))
    assert status == 1
    assert rows["sort", "sort"][:2] == ["1.000", "1, and 1 failed"]
    assert "broken failed: KeyError" in notes
    assert "case 2: OutputError" in notes


def test_missing_or_broken_data_is_named(tmp_path, run, monkeypatch):
    monkeypatch.setattr(runner, "TASKS", {"sort": ranking.score})
    model = FunctionModel(least_first)
    status, _, notes = run(model)
    assert status == 0
    assert "sort needs noveleval.jsonl" in notes
    assert "sunnweiwei/RankGPT" in notes
    assert run(model, "--tasks", "sort")[0] == 1

    (tmp_path / "noveleval.jsonl").write_text('\n{"query": "q"}')
    assert "line 2: KeyError('candidates')" in run(model)[2]


def test_each_answered_question_points_at_one_passage():
    for question in questions.QUESTIONS["answered"]:
        assert sum(questions.is_right(question, [one]) for one in questions.passages()) == 1


@pytest.mark.parametrize(
    ("stated", "right", "empty"), [(True, "0.100", "0.000"), (False, "0.000", "1.000")]
)
async def test_search_is_scored_on_its_first_match_and_on_finding_nothing(stated, right, empty):
    best, other = (
        {"answer": one, "stated": stated, "passage": 1} for one in ("lime kiln", "jammed")
    )
    with scope(model=FunctionModel(lambda request: {"best": best, "others": [other]})):
        scores = await questions.score(Setting(None, short=False, seed=0))
    assert [f"{one.mean:.3f}" for one in scores if one.method == "search"] == [right, empty]

"""The ranking benchmark's own arithmetic."""

import json
import sys

import ranking

from agent_turn import scope
from agent_turn.testing import FunctionModel


def least_first(request):
    values = sorted(request.input.values())
    return {key: 100 - values.index(value) for key, value in request.input.items()}


def test_ndcg_discounts_by_place():
    assert ranking.ndcg([0, 0, 2], [2, 0, 0]) == 0.5
    assert ranking.ndcg([0] * 10 + [2], [2]) == 0


def test_the_ranking_benchmark_scores_a_model(tmp_path, monkeypatch, capsys):
    candidates = [{"text": f"passage {n}", "grade": 5 - n} for n in range(6)]
    (path := tmp_path / "graded.jsonl").write_text(
        json.dumps({"query": "q", "candidates": candidates})
    )
    monkeypatch.setattr(sys, "argv", ["ranking.py", str(path)])
    with scope(model=FunctionModel(least_first)):
        ranking.main()
    assert "nDCG@10   1.000" in capsys.readouterr().out

"""Each example runs as a script, on a fake model."""

import json
import runpy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paths import ROOT

from agent_turn import scope
from agent_turn.testing import RandomModel

EXAMPLES = ROOT / "examples"
sorting = runpy.run_path(EXAMPLES / "sorting.py")


@pytest.fixture
def output_of(capsys, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        with scope(model=RandomModel()):
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_tickets(output_of):
    report = json.loads(output_of("tickets.py"))
    assert report["by_category"] == {"card": 2, "transfer": 2, "fees": 1}
    assert sorted(id for theme in report["themes"] for id in theme["ids"]) == [0, 1, 2, 3, 4]


def test_sorting(output_of):
    assert output_of("sorting.py").count("[1, 2, 3, 4, 5, 8, 8, 9]") == 2


@given(st.lists(st.integers(0, 20)))
def test_both_sorts_sort(xs):
    assert sorting["mergesort"](xs).wait() == sorting["quicksort"](xs).wait() == sorted(xs)


def test_review(output_of, tmp_path):
    paths = [tmp_path / f"{n}.py" for n in range(10)]
    for path in paths:
        path.write_text("a = 1\nb = 2\n")
    review = json.loads(output_of("review.py", *paths))
    assert [file["path"] for file in review["files"]] == list(map(str, paths))
    assert review["lines"] == 20

"""Each example runs as a script, on a fake model."""

import json
import re
import runpy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paths import ROOT

from agent_turn import scope
from agent_turn.testing import RandomModel

EXAMPLES = ROOT / "examples"
sorting = runpy.run_path(EXAMPLES / "05_sorting.py")


@pytest.fixture
def output_of(capsys, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        with scope(model=RandomModel()):
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_turn(output_of):
    assert output_of("01_turn.py").startswith("Sighting(bird=")


def test_fold(output_of):
    assert "7 calls, depth 3  (((a b) (c d)) ((e f) (g h)))" in output_of("02_fold.py")


def test_combiner(output_of):
    survey = json.loads(output_of("03_combiner.py"))
    assert (survey["birds"], survey["wind"]) == (42, "gale")
    assert survey["species"] == ["puffin", "gannet", "tern"]


def test_tickets(output_of):
    report = json.loads(output_of("04_tickets.py"))
    assert report["by_category"] == {"card": 2, "transfer": 2, "fees": 1}
    assert sorted(id for theme in report["themes"] for id in theme["ids"]) == [0, 1, 2, 3, 4]


def test_sorting(output_of):
    assert output_of("05_sorting.py").count("[1, 2, 3, 4, 5, 8, 8, 9]") == 2


@given(st.lists(st.integers(0, 20)))
def test_both_sorts_sort(xs):
    assert sorting["mergesort"](xs).wait() == sorting["quicksort"](xs).wait() == sorted(xs)


def test_review(output_of, tmp_path):
    paths = [tmp_path / f"{n}.py" for n in range(10)]
    for path in paths:
        path.write_text("a = 1\nb = 2\n")
    review = json.loads(output_of("06_review.py", *paths))
    assert [file["path"] for file in review["files"]] == list(map(str, paths))
    assert review["lines"] == 20


def test_cited(output_of):
    text = " ".join((EXAMPLES / "lighthouses.txt").read_text("utf-8").split())
    quotes = re.findall(r"lighthouses.txt:\d+: (.*)", output_of("13_cited.py"))
    assert quotes
    assert all(quote in text for quote in quotes)


def test_laws(capsys):
    with scope(model=RandomModel()):
        runpy.run_path(EXAMPLES / "09_laws.py")["compare"]()
    prose, ruled = capsys.readouterr().out.split("Ruled\n")
    assert "associative: inconclusive" in prose  # Random text is all noise.
    assert "associative: holds" in ruled
    assert "\n0 requests" in ruled

"""fold and laws, on a user's own file."""

import json
from pathlib import Path

import cli_fixtures
import pytest

cli, server = cli_fixtures.cli, cli_fixtures.server

OWN = '''\
from __future__ import annotations

from typing import Annotated

from hypothesis import strategies
from pydantic import BaseModel

from combinators import Distinct, Sum, extractor

print("Imported.")


class Tally(BaseModel):
    birds: Annotated[int, Sum]
    species: Annotated[set[str], Distinct]


class Log(BaseModel):
    """Merge the logs."""

    days: Annotated[int, Sum]
    story: str


def join(a, b):
    return a + b


def subtract(a, b):
    return a - b


def tally(row):
    print("Working.")
    return Tally(birds=int(row["birds"]), species={row["species"]})


def tallies():
    return strategies.builds(Tally, birds=strategies.integers(0, 99))


read = extractor(Log, given=lambda line: {"days": 1})
NUMBERS = list(range(20))
ZERO = 0
'''
PARTS = [{"birds": n, "species": [name]} for n, name in enumerate(["tern", "shag", "skua", "tern"])]


@pytest.fixture(autouse=True)
def _files(cli):
    Path("own.py").write_text(OWN)
    Path("parts.jsonl").write_text("\n".join(map(json.dumps, PARTS)))
    Path("birds.csv").write_text("species,birds\ntern,3\nshag,4\ntern,5\n")
    Path("days.txt").write_text("Fog.\n\nGale.\nCalm.\n")


def last_line(ended):
    assert (ended.code, ended.out) == (1, "")
    assert "Traceback" not in ended.err
    return ended.err.splitlines()[-1]


def test_parts_fold_with_no_model(cli):
    job = ["fold", "own.py:Tally", "parts.jsonl"]
    assert cli(*job, "--json").json == {"birds": 6, "species": ["shag", "skua", "tern"]}
    assert cli(*job).out == "birds: 6\nspecies:\n- shag\n- skua\n- tern\n"


def test_a_function_folds_lines_in_order(cli):
    assert cli("fold", "own.py:join", "days.txt").out == "Fog.Gale.Calm.\n"


def test_a_leaf_shares_its_classes_with_the_combiner_and_prints_beside_the_result(cli):
    ended = cli("fold", "own.py:Tally", "birds.csv", "--leaf", "./own.py:tally", "--json")
    assert ended.json == {"birds": 12, "species": ["shag", "tern"]}
    assert (ended.err.count("Imported."), ended.err.count("Working.")) == (1, 3)


def test_a_file_may_import_its_neighbour_and_be_named_like_a_library(cli):
    Path("neighbour_of_json.py").write_text("def swap(a, b): return b + a")
    Path("json.py").write_text("from neighbour_of_json import swap")
    assert cli("fold", "json.py:swap", "days.txt", "--json").json == "Calm.Gale.Fog."


def test_an_extractor_or_a_model_reads_each_item(server):
    job = ["fold", "own.py:Log", "days.txt", "--json", "--leaf"]
    planned = server.cli(*job, "own.py:read", "--plan").json["requests"]
    assert server.cli(*job, "own.py:read").json["days"] == 3
    assert len(server.requests) == planned
    assert server.cli(*job, "own.py:Log").json.keys() == {"days", "story"}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1\nimport not_installed", "bad.py:2: ModuleNotFoundError: No module named"),
        ("x = 1\ndef (", "SyntaxError: invalid syntax (bad.py, line 2). While importing bad.py."),
        ("raise ValueError('two\\nlines')", "bad.py:1: ValueError: two lines."),
        ("raise EOFError", "bad.py:1: EOFError"),
        ("raise SystemExit(0)", "bad.py exits when imported"),
        ("def other(): ...", "bad.py has no merge. It defines other."),
        ("merge = 3", "must be a function"),
        ("def merge(a, b):\n    return 1 / 0", "bad.py:2: ZeroDivisionError: division by zero."),
        ("def merge(a, b):\n    raise SystemExit(0)", "bad.py:2: SystemExit"),
    ],
)
def test_a_fault_in_the_users_file_is_one_line(cli, code, message):
    Path("bad.py").write_text(code)
    assert message in cli("fold", "bad.py:merge", "days.txt").error


def test_the_traceback_is_there_on_request(cli, monkeypatch):
    monkeypatch.setenv("AGENT_TURN_TRACEBACK", "1")
    with pytest.raises(TypeError):
        cli("fold", "own.py:subtract", "days.txt")


def test_a_bad_item_is_named_by_its_line(cli):
    Path("birds.csv").write_text("species,birds\n\ntern,3\nshag,many\n")
    Path("parts.jsonl").write_text(json.dumps(PARTS[0]) + '\n\n{"birds": 1}')
    by_leaf = cli("fold", "own.py:Tally", "birds.csv", "--leaf", "own.py:tally")
    assert last_line(by_leaf).endswith("That is birds.csv:4.")
    assert last_line(cli("fold", "own.py:Tally", "parts.jsonl")).endswith("That is parts.jsonl:3.")
    assert "pass --leaf own.py:Log" in last_line(cli("fold", "own.py:Log", "days.txt"))


def test_a_reference_needs_a_file_and_a_name(cli):
    assert "as in my.py:Report" in cli("fold", "own.py", "days.txt").error
    assert "Cannot read gone.py" in cli("fold", "gone.py:Tally", "days.txt").error


@pytest.mark.parametrize("samples", ["parts.jsonl", "own.py:tallies"])
def test_laws_that_hold_exit_with_zero(cli, samples):
    report = cli("laws", "own.py:Tally", samples, "--json").json
    assert report["holds"]
    assert [law["law"] for law in report["results"]] == ["associative", "retains"]


def test_a_violated_law_shows_its_counterexample_and_exits_with_three(cli):
    job = ["laws", "own.py:subtract", "own.py:NUMBERS", "--law", "associative"]
    human, as_json = cli(*job), cli(*job, "--json")
    assert (human.code, as_json.code) == (3, 3)
    assert human.out.startswith("associative: violated")
    example = json.loads(as_json.out)["results"][0]["counterexample"]
    a, b, c = example["parts"].values()
    assert (example["left"], example["right"]) == ((a - b) - c, a - (b - c))


def test_an_inconclusive_law_does_not_pass(cli):
    ended = cli("laws", "own.py:Tally", "parts.jsonl", "--max-calls", "1")
    assert ended.code == 3
    assert "inconclusive" in ended.out


def test_identity_takes_its_empty_value(cli):
    job = ["laws", "own.py:join", "own.py:NUMBERS", "--law", "identity"]
    assert "pass --empty" in last_line(cli(*job))
    assert cli(*job, "--empty", "own.py:ZERO").out.startswith("identity: holds")

"""fold, on cells as people type them."""

import json
from pathlib import Path

import cli_fixtures
import openpyxl
import pytest

cli, server = cli_fixtures.cli, cli_fixtures.server

OWN = """
from datetime import date
from decimal import Decimal
from typing import Annotated
from pydantic import BaseModel, BeforeValidator, Field
from combinators import Concat, Max, Sum

class Tally(BaseModel):
    landed: Annotated[date | None, Max] = None
    crates: Annotated[int, Sum] = 0
    unit_price: Annotated[Decimal, Sum] = Decimal(0)
    crew: Annotated[int, Sum, Field(validation_alias="Crew")] = 0
    code: Annotated[str, Concat] = ""
    hexed: Annotated[int, Sum, BeforeValidator(lambda x: int(x, 16) if x == str(x) else x)] = 0
"""


@pytest.fixture
def fold(cli):
    Path("typed.py").write_text(OWN)

    def run(*lines, flags=()):
        Path("t.csv").write_text(
            "\n".join(f"{line}\t{n or 'code'}" for n, line in enumerate(lines))
        )
        return cli("fold", "typed.py:Tally", "t.csv", "--json", "--header", *flags)

    return run


@pytest.mark.parametrize(
    ("column", "cells", "result"),
    [
        ("unit_price", ["1250,50", "3,25"], "1253.75"),
        ("unit_price", ["1,250.50", "3.25"], "1253.75"),
        ("unit_price", ["1.250", "3,75"], "1253.75"),
        ("unit_price", ["1\u00a0250,50 €", "3,25 €"], "1253.75"),
        ("unit_price", ["$1,257.00", "($3.25)"], "1253.75"),
        ("unit_price", ["1.250", "3.125"], "4.375"),
        ("crates", ["1,400", "", "7"], 1407),
        ("crates", ["1.400", "\u22127"], 1393),
        ("crates", ["1,00,000", "1'000"], 101_000),
        ("landed", ["4 Mar 2024", "April 2nd, 2024", "9-Jan-24"], "2024-04-02"),
        ("landed", ["02/04/2024", "15/03/2024"], "2024-04-02"),
        ("landed", ["4/2/2024", "3/15/2024"], "2024-04-02"),
        ("landed", ["02.04.2024", "2024/03/04"], "2024-04-02"),
        ("hexed", ["ff", "10"], 271),
    ],
)
def test_a_column_is_read_in_the_style_that_fits_it(fold, column, cells, result):
    assert fold(column, *cells).json[column] == result


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("unit_price", ["7", "1,250"], "t.csv:3 has '1,250' under 'unit_price', which could be"),
        ("unit_price", ["7", "1.250"], "could be 1.250 or 1250"),
        ("crates", ["7", "1.000"], "could be 1 or 1000"),
        ("landed", ["02/04/2024"], "could be 2024-02-04 or 2024-04-02"),
        ("landed", ["March 2024"], "has 'March 2024'"),
        ("unit_price", ["1.5", "2,5"], "has '2,5'"),
        ("unit_price", ["$5", "€6"], "has '€6'"),
        ("unit_price", ["7.5%"], "has '7.5%'"),
    ],
)
def test_a_cell_in_doubt_is_shown(fold, column, cells, message):
    assert message in fold(column, *cells).error


def test_a_point_is_a_decimal_point_between_commas(fold, cli):
    Path("t.csv").write_text("code,unit_price\na,1.125\nb,2")
    assert cli("fold", "typed.py:Tally", "t.csv", "--json").json["unit_price"] == "3.125"
    Path("t.csv").write_text("code;unit_price\na;1.125\nb;2")
    assert "could be 1.125 or 1125" in cli("fold", "typed.py:Tally", "t.csv").error


def test_another_column_settles_the_style(fold):
    assert fold("crates\tunit_price", "1.000\t2,50").json["crates"] == 1000


def test_a_column_finds_its_field_whatever_its_case_and_spaces(fold):
    lines = "CRATES\tUnit Price", "7\t2.50"
    assert fold(*lines).json["unit_price"] == "2.50"
    assert fold(*lines, flags=["--by", "crates"]).json[0]["value"]["crates"] == 7
    assert fold("Crew", "1,200").json["crew"] == 1200
    assert "CRATES" in fold("crates\tCRATES", "1\t2").error


def test_a_sheet_s_number_is_never_in_doubt(fold, cli):
    book = openpyxl.Workbook()
    for row in ["unit_price", "code"], [1.125, 0.5], [7, None]:
        book.active.append(row)
    book.active["A2"].number_format = book.active["B2"].number_format = "0%"
    book.save("t.xlsx")
    found = cli("fold", "typed.py:Tally", "t.xlsx", "--json", "--header").json
    assert (found["unit_price"], found["code"]) == ("8.125", "50%")


def test_the_model_sees_a_sheet_s_number_as_it_is_shown(server):
    Path("tag.py").write_text("from pydantic import BaseModel\nclass Tag(BaseModel):\n    tag: str")
    book = openpyxl.Workbook()
    for row in ["loan", "rate"], ["boat", 0.075]:
        book.active.append(row)
    book.active["B2"].number_format = "0.0%"
    book.save("t.xlsx")
    server.cli("extract", "tag.py:Tag", "t.xlsx")
    assert "7.5%" in str(server.requests[0])


CITING = """
from pydantic import BaseModel
from combinators import Cited

class Tag(BaseModel):
    tag: str

class Proof(BaseModel):
    evidence: Cited
"""


@pytest.mark.parametrize(
    "command",
    [
        "extract citing.py:Tag t.xlsx",
        "extract citing.py:Proof t.xlsx",
        "sort t.xlsx --by size",
        "themes t.xlsx",
        "summarize t.xlsx",
    ],
)
def test_the_model_sees_a_single_column_as_it_is_shown(server, command):
    Path("citing.py").write_text(CITING)
    book = openpyxl.Workbook()
    for row in ["loan", "rate"], ["boat", 0.075], ["net", 0.5]:
        book.active.append(row)
    book.active["B2"].number_format = "0.0%"
    book.save("t.xlsx")
    server.cli(*command.split(), "--column", "rate")
    assert "7.5%" in str(server.requests)
    assert "0.075" not in str(server.requests)


@pytest.mark.parametrize("column", ["salary", "age"])
def test_extract_reads_a_named_column_that_is_hidden_or_in_a_second_table(server, column):
    Path("citing.py").write_text(CITING)
    book = openpyxl.Workbook()
    first = ["port", "crates", "salary"], ["Oban", 12, 5100], ["Wick", 7, 6200]
    for row in *first, [], ["name", "age"], ["Ann", 31], ["Bo", 45]:
        book.active.append(row)
    book.active.column_dimensions["C"].hidden = True
    book.save("t.xlsx")
    ended = server.cli("extract", "citing.py:Tag", "t.xlsx", "--column", column, "--skip-odd-rows")
    cells = [json.loads(line)[column] for line in ended.out.splitlines()]
    assert cells == {"salary": ["5100", "6200"], "age": ["31", "45"]}[column]

"""Workbooks and Parquet files."""

import datetime
import io
import pickle
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import cli_fixtures
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from pydantic import create_model

from agent_turn import InputError
from agent_turn.extend import to_data
from combinators.documents import read, read_rows
from combinators.documents._reading import files

cli = cli_fixtures.cli

MAY = [["town", "boats"], ["Oban", 12], ["Wick", 7]]
ROWS = [{"town": "Oban", "boats": "12"}, {"town": "Wick", "boats": "7"}]


@pytest.fixture
def items(cli):
    return lambda name, *flags: cli("read", name, "--items", "--json", *flags)


def workbook(**tables):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in tables.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def rewrite(path, old, new):
    """Change a workbook's XML, to get what openpyxl does not write."""
    with zipfile.ZipFile(io.BytesIO(Path(path).read_bytes())) as given:
        parts = {name: given.read(name) for name in given.namelist()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))


def test_cells_are_read_as_a_spreadsheet_shows_them(items):
    day, moment = datetime.date(2024, 3, 14), datetime.datetime(2024, 3, 14, 9, 30)
    cells = [day, moment, moment.time(), 1234567890123456, 0.1 + 0.7, True, "#DIV/0!", "007"]
    workbook(May=[["Title"], [], list("abcdefgh"), cells]).save("a.xlsx")
    [row] = items("a.xlsx").json
    assert "|".join(row.values()) == (
        "2024-03-14|2024-03-14 09:30:00|09:30:00|1234567890123456|0.8|TRUE|#DIV/0!|007"
    )
    assert [one.source for one in read("a.xlsx", rows=True)] == ["a.xlsx:4"]


def test_a_formula_gives_its_result_and_is_never_blank(items):
    workbook(May=[*MAY, ["Both", "=B2+B3"]]).save("a.xlsx")
    assert "the formula in B4 has no saved result" in items("a.xlsx").error
    workbook(May=[*MAY, ["Both", 19]]).save("a.xlsx")
    rewrite("a.xlsx", b"<v>19</v>", b"<f>B2+B3</f><v>19</v>")
    assert "Line 4 of a.xlsx could be totals" in items("a.xlsx").error
    assert items("a.xlsx", "--keep-odd-rows").json == [*ROWS, {"town": "Both", "boats": "19"}]


def test_a_merged_cell_holds_for_each_of_its_rows(items):
    book = workbook(May=[MAY[0], ["Oban", 12], [None, 7]])
    book["May"].merge_cells("A2:A3")
    book.save("a.xlsx")
    assert [row["town"] for row in items("a.xlsx").json] == ["Oban", "Oban"]


def test_a_merged_number_is_asked_about(items):
    book = workbook(May=[["item", "freight"], ["rope", 40], ["nets", None], ["paint", 15]])
    book["May"].merge_cells("B2:B3")
    book.save("a.xlsx")
    assert "Line 3 of a.xlsx shares the merged number 40" in items("a.xlsx").error
    assert items("a.xlsx", "--column", "item").json == ["rope", "nets", "paint"]
    for flag, second in ("--repeat-merged", "40"), ("--no-repeat-merged", "0"):
        assert [row["freight"] for row in items("a.xlsx", flag).json] == ["40", second, "15"]
    assert read("a.xlsx")[0].text.count("40") == 1


@pytest.mark.parametrize(
    ("text", "asks"), [("$40", True), ("1.250,50 €", True), ("USD 40", True), ("04.03.2024", False)]
)
def test_so_is_a_merged_amount_that_is_stored_as_text(items, text, asks):
    book = workbook(May=[["item", "freight"], ["rope", text], ["nets", None], ["paint", text]])
    book["May"].merge_cells("B2:B3")
    book.save("a.xlsx")
    assert ("shares the merged number" in items("a.xlsx").err) == asks


def test_a_number_is_shown_with_its_format_and_stays_a_number(cli):
    cases = [
        (0.075, "0.0%", "7.5%"),
        (0.07512, "0%", "7.512%"),
        (1, "0.00%", "100.00%"),
        (5, '0"%"', "5%"),
        (2134, "00000", "02134"),
        (21340001, r"00000\-0000", "02134-0001"),
        (12.5, '"€"#,##0.00', "€12.50"),
        (-12.5, r"#,##0.00\ [$€-407];[Red]\-#,##0.00", "-12.50 €"),
        (1200, r'_("$"* #,##0_);_("$"* \(#,##0\)', "$1200"),
        (3, '0" kg"', "3 kg"),
        (1200, '#,##0,"K"', "1200"),
        (1.256, "0.00", "1.256"),
    ]
    book = workbook(May=[list("abcdefghijkl"), [number for number, _, _ in cases]])
    for cell, (_, format, _) in zip(book["May"][2], cases, strict=True):
        cell.number_format = format
    book.save("a.xlsx")
    shown = [text for _, _, text in cases]
    assert [line[3:] for line in read("a.xlsx")[0].text.splitlines()] == shown
    [row] = pickle.loads(pickle.dumps(read_rows("a.xlsx")))
    assert list(to_data(row).values()) == shown
    numbers = create_model("Numbers", **dict.fromkeys(row, float))(**row)
    assert list(numbers.model_dump().values()) == [number for number, _, _ in cases]


def test_zeros_that_await_a_recalculation_are_no_results(items):
    workbook(May=[MAY[0], ["Oban", 0]]).save("a.xlsx")
    rewrite("a.xlsx", b"<v>0</v>", b"<f>3*4</f><v>0</v>")
    assert "the formula in B2 has no saved result" in items("a.xlsx").error
    rewrite("a.xlsx", b' fullCalcOnLoad="1"', b"")
    assert items("a.xlsx").json == [{"town": "Oban", "boats": "0"}]


def test_a_formula_may_give_an_empty_text(items):
    workbook(May=[[*MAY[0], "note"], ["Oban", 12, 99]]).save("a.xlsx")
    rewrite("a.xlsx", b't="n"><v>99</v>', b't="str"><f>""</f><v></v>')
    assert items("a.xlsx").json == [ROWS[0] | {"note": ""}]


def test_what_is_hidden_is_skipped_and_named_and_its_formulas_do_not_matter(items):
    rows = [["town", "pay", "twice", "boats"], ["Oban", 900, "=B2*2", 12], ["Wick", 800, None, 7]]
    book = workbook(May=rows, Scratch=[["=1+1"]])
    book["Scratch"].sheet_state = "hidden"
    book["May"].column_dimensions.group("B", "C", hidden=True)
    book.save("a.xlsx")
    ended = items("a.xlsx")
    assert ended.json == ROWS
    assert "skipped hidden columns: pay, twice." in ended.err
    assert items("a.xlsx", "--column", "pay").json == ["900", "800"]
    assert "has no saved result" in items("a.xlsx", "--column", "twice").error


def test_both_tiers_of_a_merged_header_name_a_column(items):
    rows = [["Port", 2023, None, 2024, None], [None, *["Boats", "Crew"] * 2], ["Wick", 7, 9, 8, 5]]
    book = workbook(May=rows)
    for cells in "A1:A2", "B1:C1", "D1:E1":
        book["May"].merge_cells(cells)
    book.save("a.xlsx")
    [row] = items("a.xlsx").json
    assert list(row) == ["Port", "2023 Boats", "2023 Crew", "2024 Boats", "2024 Crew"]


def test_a_second_table_keeps_its_own_columns(cli):
    workbook(May=[*MAY, [], ["boat", "age"], ["Tern", 51]]).save("a.xlsx")
    assert read("a.xlsx")[0].text.endswith("boats: 7\n\nboat: Tern\nage: 51")


def test_a_sheet_of_one_row_is_read(items):
    workbook(May=[["Closed Friday"]]).save("a.xlsx")
    assert items("a.xlsx").json == [{"1": "Closed Friday"}]
    workbook(May=[["Closed", "Friday"]]).save("a.xlsx")
    assert read("a.xlsx")[0].text == "1: Closed\n2: Friday"
    assert "no rows under its header. If that is data, pass --no-header" in items("a.xlsx").error


def test_styles_that_cannot_be_read_do_not_stop_the_values(items):
    workbook(May=MAY).save("a.xlsx")
    rewrite("a.xlsx", b'patternType="gray125"', b'patternType="unheard"')
    ended = items("a.xlsx")
    assert ended.json == ROWS
    assert "hidden columns and formulas cannot be seen" in ended.err


def test_an_encrypted_workbook_is_refused_as_that(items):
    Path("a.xlsx").write_bytes(b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"))
    assert "a.xlsx is encrypted. Save it without a password." in items("a.xlsx").error


def test_like_sheets_are_all_read_and_the_rest_are_named(items):
    book = workbook(Cover=[["Boats"], ["By month"]], May=MAY, June=MAY, Old=MAY, Empty=[])
    book["Old"].sheet_state = "hidden"
    book.save("a.xlsx")
    ended = items("a.xlsx")
    assert ended.json == ROWS * 2
    assert "hidden sheets: Old." in ended.err
    assert "sheets with no table: Cover." in ended.err
    assert [one.source[6:] for one in read("a.xlsx")] == ["[Cover]", "[May]", "[June]"]
    assert [one.source for one in read("a.xlsx", sheet="Old")] == ["a.xlsx[Old]"]


def test_unlike_sheets_are_asked_about(items):
    workbook(May=MAY, Crew=[["name", "age"], ["Ann", 40]]).save("a.xlsx")
    ended = items("a.xlsx")
    assert (ended.code, ended.out) == (1, "")
    assert "different columns: May, Crew. Choose one with --sheet NAME" in ended.err
    assert items("a.xlsx", "--sheet", "May").json == ROWS
    assert items("a.xlsx", "--column", "Name").json == ["Ann"]
    assert "no sheet 'July'. It has May, Crew." in items("a.xlsx", "--sheet", "July").error


def test_an_opendocument_sheet_is_read(items):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{(cell * 2).format(*row)}</table:table-row>" for row in MAY)
    with zipfile.ZipFile("a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="May">{rows}</table:table>')
    assert items("a.ods").json == ROWS


def test_parquet_keeps_its_types_and_its_totals_are_asked_about(items):
    columns = {
        "town": ["Oban", None, "All"],
        "sum": [Decimal("10.10"), Decimal("20.20"), Decimal("30.30")],
        "day": [datetime.date(2024, 3, 14), None, None],
        "tags": [[{"n": 2**62}], [], None],
        "share": [0.5, float("nan"), None],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), "a.parquet")
    assert "Line 3 of a.parquet could be totals" in items("a.parquet").error
    assert items("a.parquet", "--skip-odd-rows").json == [
        {"town": "Oban", "sum": "10.10", "day": "2024-03-14", "tags": [{"n": 2**62}], "share": 0.5},
        {"town": None, "sum": "20.20", "day": None, "tags": [], "share": None},
    ]


@pytest.mark.parametrize("far", ["CV200000", "XFD1048576"])
def test_a_far_cell_does_not_fill_memory(items, far):
    workbook(May=MAY).save("a.xlsx")
    rewrite("a.xlsx", b'r="B3"', f'r="{far}"'.encode())
    assert "unpacks to more than the limit" in items("a.xlsx").error


@pytest.mark.parametrize(("text", "times"), [("", 200_000), ("word " * 2000, 200)])
def test_parquet_that_repeats_a_value_is_measured_unpacked(items, monkeypatch, text, times):
    monkeypatch.setattr(files, "MAX_MEGABYTES", 1)
    pyarrow.parquet.write_table(pyarrow.table({"text": [text] * times}), "a.parquet")
    assert Path("a.parquet").stat().st_size < 50_000
    assert "unpacks to more than the limit of 1 MB" in items("a.parquet").error


@pytest.mark.parametrize(("name", "kind"), [("a.xls", "Excel"), ("a.parquet", "Parquet")])
def test_a_damaged_file_is_named(items, name, kind):
    Path(name).write_bytes(b"\xd0\xcf\x11\xe0 and no more")
    assert f"{name} cannot be read as {kind}" in items(name).error


def test_a_missing_library_and_a_slow_file_are_named(cli, monkeypatch):
    workbook(May=MAY).save("a.xlsx")
    monkeypatch.setattr(files, "MAX_SECONDS", 0)
    with pytest.raises(InputError, match="seconds to unpack"):
        read("a.xlsx")
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InputError, match=r"agent-turn\[documents\]"):
        read("a.xlsx")

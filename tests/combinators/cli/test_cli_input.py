"""What the commands read, as `agent-turn read` shows it."""

import functools
import io
import os
import sys
from pathlib import Path

import cli_fixtures
import pytest
import typer
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from combinators.documents._reading import files as _files

cli = cli_fixtures.cli

TEXT = "Título\n\nThe café on the quay opens at dawn, and the crews\nwait there for the tide.\n"
CSV = 'id,text\n1,"Late, again; it\'s bad"\n2,"He said ""café"""\n'
ROWS = [{"id": "1", "text": "Late, again; it's bad"}, {"id": "2", "text": 'He said "café"'}]


@pytest.fixture(autouse=True, scope="module")
def _one_parser():
    """Typer builds every command's parser anew on each run, which takes longer than the run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.main, "get_command", functools.cache(typer.main.get_command))
        yield


@pytest.fixture
def items(cli):
    def read(name, content, *flags):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("read", name, "--items", "--json", *flags)

    return read


def pdf(*pages, password=None):
    def names(**entries):
        return DictionaryObject({NameObject(f"/{key}"): entries[key] for key in entries})

    writer, file = PdfWriter(), io.BytesIO()
    font = names(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, stream = writer.add_blank_page(400, 400), DecodedStreamObject()
        page[NameObject("/Resources")] = names(Font=names(F1=font))
        stream.set_data(f"BT /F1 12 Tf 20 300 Td ({text}) Tj ET".encode() if text else b"")
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_encodings_and_line_ends_make_no_difference(cli, encoding, newline):
    Path("a.md").write_text(TEXT, encoding=encoding, newline=newline)
    assert cli("read", "a.md", "--json").json == [{"text": TEXT, "source": "a.md"}]


def test_a_legacy_encoding_is_named_and_never_guessed(items):
    data = TEXT.encode("cp1252")
    assert "--encoding cp1252" in items("a.txt", data).error
    assert "line 5 has the byte 0x92" in items("a.txt", TEXT.encode() + b"It\x92s late.").error
    assert "nonsense" in items("a.txt", data, "--encoding", "nonsense").error
    assert items("a.txt", data, "--encoding", "windows-1252", "--each=file").json == [TEXT.strip()]


@pytest.mark.parametrize("named", ["utf-8-sig", "utf-8"])
@pytest.mark.parametrize("saved", ["utf-8-sig", "utf-8"])
def test_utf_8_may_be_named_with_or_without_its_mark(items, saved, named):
    assert items("t.csv", CSV.encode(saved), "--encoding", named).json == ROWS


def test_a_text_is_cut_as_asked(cli, items):
    assert items("a.txt", TEXT).json == [line for line in TEXT.splitlines() if line]
    assert items("a.txt", TEXT, "--each", "paragraph").json == TEXT.strip().split("\n\n")
    assert items("a.txt", TEXT, "--each", "chunk").json == [TEXT.strip()]
    assert cli("read", "a.txt", "--each", "paragraph").out.endswith("\n  (a.txt:3)\n")


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        'id;text\n1;"Late, again; it\'s bad"\n2;"He said ""café"""',
        'id\ttext\n1\tLate, again; it\'s bad\n2\t"He said ""café"""',
        'sep=;\nid;text\n1;"Late, again; it\'s bad"\n2;"He said ""café"""',
        "Tickets in May\n\n" + CSV,
        "Tickets in May,\n,\n" + CSV,
        CSV.replace("\n", "\n\n,\n"),
        CSV.replace("\n", ",,\n"),
        CSV.replace("id,text", " id , text ").replace(',"', ', "'),
        CSV.replace("\n2,", "\nid,text\n2,"),
        f"```csv\n{CSV}```\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(items, content):
    assert items("t.csv", content).json == ROWS


@pytest.mark.parametrize(
    "content",
    [
        "1,Late,2024-01-02\n2,Lost,2024-01-03",
        "My card is late.\nWhere is it?",
        "Still waiting,arrival\nWhere is it,arrival\nWhy a fee,fee",
        "ann@example.com,Late\nbob@example.com,Lost",
        "1,late,,,\n2,fee,,,\n3,x,a,b,c\n4,y,a,b,c",
    ],
)
def test_a_table_with_no_header_keeps_every_row(items, content):
    ended = items("t.csv", content)
    assert [",".join(row.values()) for row in ended.json] == content.splitlines()
    assert "no header" in ended.err


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Tickets\n\ntext\nlate", ["text"]),
        ("Export,2024-01-05,\nid,text,who\n1,late,a", ["id", "text", "who"]),
        ("Report:,Tickets,\nDate:,2024-01-05,\n,,\nNr,Was,Wer\n1,a,b", ["Nr", "Was", "Wer"]),
        ("Feedback,,\nNr,Wer,Was\n1,a,b", ["Nr", "Wer", "Was"]),
        ("Date:,2024-01-05\n\nid,text\n1,late", ["id", "text"]),
        ("review,mood\nIt came late,bad", ["review", "mood"]),
        ("# made by x, v1\nid,text\n1,late", ["id", "text"]),
        ("Details,,Values\nid,text,n\n1,late,3", ["id", "text", "n"]),
        ("name;price, eur\nA;1,5", ["name", "price, eur"]),
        ("Timestamp,How was it?\n2024-01-02 10:00,Fine", ["Timestamp", "How was it?"]),
    ],
)
def test_the_header_is_found_under_titles(items, content, names):
    assert [list(row) for row in items("t.csv", content).json] == [names]


@pytest.mark.parametrize(
    "content", ["land,1,b\nFrance,1,5\nSpain,7,6", "land,2020\nFrance,1\nSpain,2"]
)
def test_a_row_that_could_be_either_is_never_dropped_on_a_guess(cli, items, content):
    first = content.splitlines()[0].split(",")[0]
    assert "Pass --header or --no-header" in items("t.csv", content).error
    assert len(items("t.csv", content, "--header").json) == 2
    assert len(items("t.csv", content, "--no-header").json) == 3
    assert len(items("t.csv", content, "--column", first).json) == 2
    assert f"1: {first}" in cli("read", "t.csv").out


@pytest.mark.parametrize("separator", [",", "\t", ", "])
@pytest.mark.parametrize(
    "table",
    [
        'id|text\n1|"Late\n2|Lost\n3|It is 5"',
        'id|text|note\n1|"Late|\n2|Lost|\n3|Small|5"',
        'id|text\n1|"Late\n\n2|Lost"',
    ],
)
def test_stray_quotation_marks_never_merge_rows(cli, items, table, separator):
    names, *rows = [line.split("|") for line in table.splitlines() if line]
    content = table.replace("|", separator)
    assert "lines 2 to 4, could be one row, or several" in items("t.csv", content).error
    assert "--no-quoting" in cli("read", "t.csv").error
    assert items("t.csv", content, "--no-quoting").json == [
        dict(zip(names, row, strict=True)) for row in rows
    ]


def test_lines_that_could_be_rows_are_one_cell_on_request(items):
    content = 'text\n"Late\nand lost"\nWet'
    assert "Pass --quoting" in items("t.csv", content).error
    assert items("t.csv", content, "--quoting", "--column=text").json == ["Late\nand lost", "Wet"]


@pytest.mark.parametrize("text", ["Hello,\nit is late", "Hi, Ann\nIt is late", "Run\n```\nls\n```"])
def test_a_letter_in_a_cell_is_not_taken_for_rows(items, text):
    assert items("t.csv", f'text,label\n"{text}",a').json == [{"text": text, "label": "a"}]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("item,value\na,1\nb,2\nTotal,3", 4),
        ("item,value\na,1\nSubtotal:,$1.00\nb,2", 3),
        ("item,value\n,kg\na,1\nb,2", 2),
        ("item,value\na,1\nb,2\n\nExported on Monday", 5),
    ],
)
def test_an_odd_row_is_neither_counted_nor_dropped_on_a_guess(cli, items, content, line):
    assert f"Line {line} of t.csv could be totals" in items("t.csv", content).error
    skipped = items("t.csv", content, "--skip-odd-rows")
    assert skipped.json == [{"item": "a", "value": "1"}, {"item": "b", "value": "2"}]
    assert f"footers, on line {line}." in skipped.err
    assert len(items("t.csv", content, "--keep-odd-rows").json) == 3
    assert "3 rows" in cli("read", "t.csv").err


def test_the_word_total_may_be_data(items):
    assert len(items("t.csv", "name,text\nTotal,Sells oil\nTotal loss,5").json) == 2


@pytest.mark.parametrize(
    ("name", "body"), [("a.txt", "a\nb"), ("a.jsonl", '"a"\n"b"'), ("a.json", '["a", "b"]')]
)
def test_a_code_fence_is_no_item(items, name, body):
    assert items(name, f"\n```text\n{body}\n```\n").json == ["a", "b"]


def test_data_is_not_taken_for_a_title(items):
    assert "has 4 fields" in items("t.csv", "id,text\n1,a\n2,b,c,d\n3,e,f,g").error
    assert len(items("t.csv", "id,text,,\n1,a,,\n2,b,c,d\n3,e,f,g").json) == 3
    assert "has 2 fields" in items("t.csv", "text\nHello,late\nHi,lost\nThanks,bye").error


@pytest.mark.parametrize(
    "content",
    [
        "ticket,owner,kind\nT1,Ann,bug\n\nT2,Cy,question\nT3,Di,bug",
        "sku,,price\nA1,,TBD\nA2,x,3\nA3,y,4",
        "Order No.,Customer\nA-101,Ann\nA-102,Bob\nA-103,Cy",
        "Card late,card_status\nApp crashes,app_bug\nToo slow,speed\nNo refund,money",
        "Complaint\nLate; rude driver\nCold; wrong order\nSlow; no apology",
    ],
)
def test_a_first_row_that_is_not_plainly_data_is_the_header_and_is_named(items, content):
    assert f"3 rows, with the columns {content[:3]}" in items("t.csv", content).err
    assert len(items("t.csv", content, "--header").json) == 3
    assert len(items("t.csv", content, "--no-header").json) == 4


def test_an_array_may_be_wrapped_in_an_object(items):
    assert items("t.json", '{"tickets": ["a", "b"]}').json == ["a", "b"]
    assert "it is one item" in items("t.json", '{"n": 2, "tickets": ["a", "b"]}').err


def test_a_table_says_how_it_was_read(items):
    err = items("t.csv", f"Tickets\n{CSV}3,\n", "--column", "TEXT").err
    assert "titles and repeated headers, on line 1." in err
    assert "3 rows, with the columns id, text." in err
    assert "nothing under text: line 5." in err


def test_a_field_may_be_huge_and_hold_line_breaks(cli, items):
    long = "One more line.\n" * 20_000 + "The end."
    assert items("t.csv", f'id,text\n1,"{long}"\n2,Next', "--column=text").json == [long, "Next"]
    assert cli("read", "t.csv", "--items").out.endswith("(t.csv:20003)\n")


@pytest.mark.parametrize(
    "rows",
    [
        ["Late; very late", "Lost, sadly", "Slow, too; broken; gone", "Wet"],
        ["Hello, late", "Hi, lost", "Thanks, bye"],
    ],
)
def test_one_column_is_not_cut_at_its_punctuation(items, rows):
    assert items("t.csv", "\n".join(["text", *rows]), "--column", "text").json == rows


def test_columns_are_chosen_by_name_or_without_a_header_by_number(items):
    assert items("t.csv", "a,b,c\n1,2,3", "--column=c", "--column=a").json == [{"c": "3", "a": "1"}]
    assert items("t.csv", "a,b\nc,d", "--no-header", "--column", "2").json == ["b", "d"]
    assert "no column 'body'. It has id, text." in items("t.csv", CSV, "--column", "body").error
    assert "--column needs a table" in items("t.txt", CSV, "--column", "text").error


def test_json_keeps_its_types(items):
    values = [{"n": 1, "text": "a\u2028b"}, {"n": None}, "bare"]
    lines = '{"n": 1, "text": "a\u2028b"}\r\n\n{"n": null}\n"bare"'
    assert items("t.jsonl", lines).json == values
    assert (
        items("t.json", f"[{lines.replace(chr(10) * 2, ',').replace(chr(10), ',')}]").json == values
    )
    chosen = items("t.jsonl", lines, "--column", "n")
    assert chosen.json == [1]
    assert "line 3, 4." in chosen.err


def test_a_pdf_gives_its_pages_and_names_those_without_text(cli, items):
    ended = items("a.pdf", pdf("Fog at dawn.", "", "Calm by noon.", password=""))
    assert ended.json == ["Fog at dawn.", "Calm by noon."]
    assert "may be scans: 2." in ended.err
    assert cli("read", "a.pdf", "--each", "line").out.endswith("noon.\n  (a.pdf p. 3)\n")


def test_a_pdf_names_its_extra(items, monkeypatch):
    data = pdf("Fog.")
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    assert "agent-turn[pdf]" in items("a.pdf", data).error


BAD = [
    ("a.txt", b"", "a.txt is empty"),
    ("a.txt", b"\xef\xbb\xbf \r\n", "a.txt is empty"),
    ("a.txt", bytes(range(256)) * 20, "a.txt is not a text file"),
    ("a.txt", bytes(512), "full of zero bytes"),
    ("a.docx", b"PK\x03\x04...", "a.docx is damaged"),
    ("a.pdf", b"", "a.pdf is empty"),
    ("a.pdf", pdf("", ""), "probably a scan"),
    ("a.pdf", pdf("Fog.", password="secret"), "a.pdf is encrypted"),
    ("a.pdf", pdf("Fog.")[:200], "a.pdf is damaged"),
    ("a.csv", "id,text\n", "a.csv has no rows"),
    ("a.csv", "id,text\n1,a\n2,b,c\n3,d", "line 3, has 3 fields, but the header on line 1 names 2"),
    ("a.csv", 'id,text\n1,a\n2,"b\n3,c\n', "line 3, has a quotation mark"),
    ("a.jsonl", '{"a": 1}\n\n{"a": 2,,}', "a.jsonl, line 3, is not valid JSON"),
    ("a.jsonl", '{"a": 1, "a": 2}', "the key 'a' has two values"),
    ("a.jsonl", '"\\ud83d"', "half of a surrogate pair"),
    ("a.jsonl", "[" * 200_000, "nested too deeply"),
    ("a.jsonl", "[\n1,\n2]", "pass --format json"),
    ("a.json", "[\n1,\n2 3]", "a.json, line 3, is not valid JSON"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD, ids=[case[2] for case in BAD])
def test_a_bad_file_is_one_line_that_names_the_cause(items, name, content, message):
    assert message in items(name, content).error


def test_standard_input_takes_any_format(cli):
    job = ["read", "-", "--items", "--json"]
    assert cli(*job, stdin=b"a\nb\n").json == ["a", "b"]
    assert cli(*job, "--format", "csv", stdin=CSV.encode()).json == ROWS
    assert cli(*job, stdin=pdf("Fog.")).json == ["Fog."]
    assert "stdin is empty" in cli(*job).error


def test_a_folder_lists_all_that_it_leaves_out(cli):
    files = {"b.md": "B\nb", "a/c.TXT": "C", ".env": "KEY=1", ".git/d.txt": "D", "e.png": "E"}
    for name, text in {**files, "empty.txt": "", "keys.json": "{}"}.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text(text)
    Path("in/link.txt").symlink_to(".env")
    ended = cli("read", "in", "in/b.md", "--items", "--json")
    assert ended.json == ["C", "B\nb"]
    assert ended.err.replace(os.sep, "/").splitlines() == [
        "Skipped (hidden): in/.env, in/.git.",
        "Skipped (not a known format): in/e.png, in/keys.json.",
        "Skipped (a link): in/link.txt.",
        "Skipped: in/empty.txt is empty.",
    ]
    assert "no file to read in" in cli("read", "in/.git", "--column", "x", "--format=csv").error


def test_too_much_is_refused_before_anything_is_read(cli, monkeypatch):
    Path("a.txt").write_text("Fine.")
    with Path("huge.txt").open("wb") as file:
        file.truncate(_files.MAX_MEGABYTES * 10**6)
    monkeypatch.delattr(_files.File, "read")
    assert "huge.txt takes the input past the limit of 100 MB" in cli("read", ".").error


def test_a_pipe_is_refused_at_the_limit(cli, monkeypatch):
    monkeypatch.setattr(_files, "MAX_MEGABYTES", 1)
    assert "stdin takes the input past" in cli("read", "-", stdin=b"a" * 3 * 10**6).error
    assert sys.stdin.buffer.tell() == 10**6 + 1

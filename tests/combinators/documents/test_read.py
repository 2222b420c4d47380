"""`read` and `excerpts`, as a program calls them."""

import pytest
from hypothesis import given
from pydantic import BaseModel
from sample_texts import texts

from agent_turn import InputError, UsageError
from agent_turn.testing import FunctionModel
from combinators import Cited, extractor
from combinators.documents import Document, Span, chunk, excerpts, read, read_rows
from combinators.recipes import KeywordIndex


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    files = {"b.md": b"Two.", "a.txt": b"One.\r\n", "c.png": b"x", "old.txt": b"caf\xe9"}
    for name, content in (files | {"t.csv": b"id,note\n1,Lost\n2,Found\n"}).items():
        (tmp_path / "in" / name).write_bytes(content)
    return tmp_path / "in"


def test_a_folder_gives_documents_and_logs_what_it_skipped(caplog):
    documents = read("in")
    assert [one.source for one in documents] == ["in/a.txt", "in/b.md", "in/t.csv"]
    assert documents[0].text == "One.\n"
    assert "(not a known format): in/c.png" in caplog.text
    assert 'encoding="cp1252"' in caplog.text


def test_options(folder, caplog):
    assert [one.text for one in read(["in/old.txt", folder / "b.md"], encoding="cp1252")] == [
        "café",
        "Two.",
    ]
    notes = []
    assert read("in/t.csv", rows=True, columns="note", on_note=notes.append) == [
        Document(text="Lost", source="in/t.csv:2", rows=[(0, 2)]),
        Document(text="Found", source="in/t.csv:3", rows=[(0, 3)]),
    ]
    assert "2 rows" in notes[0]
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "content", "options", "advice"),
    [
        ("a.txt", b"caf\xe9", {}, 'encoding="cp1252"'),
        ("a.jsonl", b"[\n1]", {}, 'format="json"'),
        ("a.csv", b"id,note\n", {"header": True}, "header=False"),
        ("a.csv", b"id,n\n1,2,3\n", {"header": True}, "header=False"),
        ("a.csv", b'"id" x\n', {}, "quoting=False"),
        ("a.txt", b"Text.", {"columns": ["id"]}, 'format="csv"'),
        ("a.txt", b"Text.", {"format": "docx"}, "one of text, pdf"),
    ],
)
def test_errors_name_python_options(folder, name, content, options, advice):
    (folder / name).write_bytes(content)
    with pytest.raises((InputError, UsageError), match=advice) as raised:
        read(f"in/{name}", **options)
    assert "--" not in str(raised.value)


@pytest.mark.parametrize(
    ("paths", "message"),
    [("nowhere", "Cannot read"), ([], "no path"), ("", "no path"), (None, "NoneType")],
)
def test_bad_paths(paths, message):
    with pytest.raises(InputError, match=message):
        read(paths)


@given(texts)
def test_excerpts_are_the_chunks_with_their_text(text):
    document = Document(text=text, source="a")
    found = [(one.source, one.start, one.text) for one in excerpts([document], size=20)]
    assert found == [("a", span.start, document.quote(span)) for span in chunk(document, 20)]


def test_excerpts_of_two_documents_never_share_a_source():
    assert [one.source for one in excerpts(["A.", " ", "A."])] == ["text 1", "text 3"]
    with pytest.raises(InputError, match="give each its own"):
        excerpts([Document(text="A."), Document(text="B.")])


def span_of(document, words):
    start = document.text.index(words)
    return Span(source=document.source, start=start, end=start + len(words))


def test_a_span_gives_its_line_or_its_row(folder):
    (folder / "n.md").write_text("One.\n\nFound it.")
    documents = [*read(["in/n.md", "in/t.csv"]), read("in/t.csv", rows=True)[1]]
    found = [one.locate(span_of(one, "Found")) for one in documents]
    assert [(one.unit, str(one)) for one in found] == [
        ("line", "in/n.md:3"),
        ("row", "in/t.csv:3"),
        ("row", "in/t.csv:3"),
    ]


def test_the_index_reads_with_the_same_options_and_keeps_places():
    index = KeywordIndex.of_folder("in", encoding="cp1252", on_note=(notes := []).append)
    assert [one.source for one in index("café")] == ["old.txt"]
    row = index.documents[index("found")[0].source]
    assert str(row.locate(span_of(row, "Found"))) == "t.csv:3"
    assert any("c.png" in note for note in notes)


def test_rows_are_dicts_that_know_their_source(folder, caplog):
    rows = read_rows("in")
    assert rows == [{"id": "1", "note": "Lost"}, {"id": "2", "note": "Found"}]
    assert [row.source for row in rows] == ["in/t.csv:2", "in/t.csv:3"]
    assert "Skipped (not a table): in/a.txt, in/b.md." in caplog.text
    assert read_rows("in/t.csv", columns="note") == [{"note": "Lost"}, {"note": "Found"}]
    (folder / "v.jsonl").write_text('"bare"\n')
    assert read_rows("in/v.jsonl") == [{"value": "bare"}]
    with pytest.raises(InputError, match=r'in/a\.txt is not a table\. Pass format="csv"'):
        read_rows("in/a.txt")


async def test_a_citation_of_a_row_names_its_line():
    class Note(BaseModel):
        evidence: Cited

    model = FunctionModel(lambda request: {"evidence": [2]})
    extract = extractor(Note, source=lambda row: row.source, model=model)
    [citation] = (await extract(read_rows("in/t.csv")[1])).evidence
    assert (citation.source, citation.quote) == ("in/t.csv:3", "Found")


def test_rows_never_count_totals_unasked(folder):
    (folder / "s.csv").write_text("item,amount\nnails,10\nscrews,20\nTotal,30\n")
    with pytest.raises(UsageError, match="skip_odd_rows=True"):
        read_rows("in/s.csv")
    assert [len(read_rows("in/s.csv", skip_odd_rows=skip)) for skip in (True, False)] == [2, 3]


def test_an_unknown_option_is_named():
    with pytest.raises(UsageError, match="no option 'column'"):
        read("in/t.csv", column="note")
    with pytest.raises(UsageError, match="header must be True or False"):
        read("in/t.csv", header="no")


def test_a_pasted_picture_is_skipped_and_lines_keep_their_numbers(folder, caplog):
    (folder / "p.md").write_text(f"![Map](data:image/png;base64,{'iVBO' * 9000}==)\nFog.")
    [document] = read("in/p.md")
    assert document.text == "![Map](data:image/png;base64,)\nFog."
    assert "skipped 1 embedded file" in caplog.text

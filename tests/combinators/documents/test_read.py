"""`read` and `excerpts`, as a program calls them."""

import pytest
from hypothesis import given
from sample_texts import texts

from agent_turn import InputError, UsageError
from combinators.documents import Document, chunk, excerpts, read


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

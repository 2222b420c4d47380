import asyncio
import itertools
import json
import runpy
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from known_groups import knowing
from paths import ROOT
from sample_texts import sentences

from agent_turn import InputError, UsageError, scope
from agent_turn.testing import RandomModel
from combinators.recipes import Document, Excerpt, KeywordIndex, research

QUESTION = "When was the tower built?"
A = Document(source="a", text="Gulls nest here.\r\nThe tower was built in 1821.")
B = Document(source="b", text="Masons built the tower in 1821.")
C = Document(source="c", text="The tower was built in 1834.")


def researcher(splits=None, **conclusion):
    """Splits as told, notes each sentence about the tower, and groups notes of equal text."""

    def respond(request):
        shown = request.input
        if "node" in shown:
            queries = (splits or {}).get(shown["node"]["query"], [])
            return {"children": [{"query": query} for query in queries]}
        if "passages" in shown:
            lines = [line for passage in shown["passages"] for line in passage.items()]
            found = [{"sentences": [int(n)], "text": s[-5:]} for n, s in lines if "tower" in s]
            return {"findings": found[:5]}
        return {"summary": "Disputed.", "agreements": [], "contradictions": [], **conclusion}

    return knowing(str, is_trivia=lambda text: text == "cold.", other=respond, identity="reader")


def sources(citations):
    return [citation.source for citation in citations]


async def test_findings_gather_their_sources_and_only_real_comparisons_stand():
    model = researcher(
        {QUESTION: ["masons", "records"]},
        agreements=[{"quotes": [1, 2], "text": "1821."}] * 2
        + [{"quotes": [3, 3], "text": "Alone."}],
        contradictions=[
            {"one_side": [1, 2], "other_side": [3], "text": "The year."},
            {"one_side": [1], "other_side": [1], "text": "With itself."},
        ],
    )
    shelf = {QUESTION: [A], "masons": [B, A], "records": [C]}
    answer = await research(QUESTION, retrieve=shelf.get, model=model)
    assert (answer.found, answer.summary, answer.searches) == (True, "Disputed.", list(shelf))
    findings = {finding.text: sources(finding.citations) for finding in answer.findings}
    assert findings == {"1821.": ["a", "b"], "1834.": ["c"]}
    assert answer.sources == ["a", "b", "c"]
    [agreement], [dispute] = answer.agreements, answer.contradictions
    assert sources(agreement.citations) == sources(dispute.one_side) == ["a", "b"]
    assert [citation.quote for citation in dispute.other_side] == [C.text]
    assert A.line(agreement.citations[0]) == 2


async def test_findings_that_are_trivia_or_have_no_room_are_minor_and_keep_their_citations():
    aside = Document(source="d", text="The tower is cold.")
    options = {"depth": 0, "max_findings": 1, "model": researcher()}
    answer = await research(QUESTION, retrieve=lambda _: [C, A, aside, B], **options)
    assert [(one.text, sources(one.citations)) for one in answer.findings] == [
        ("1821.", ["a", "b"])
    ]
    minor = [(one.text, sources(one.citations)) for one in answer.minor]
    assert minor == [("1834.", ["c"]), ("cold.", ["d"])]
    assert answer.sources == ["a", "b"]


async def test_any_answer_within_the_schema_cites_only_what_was_retrieved():
    document = Document(source="long", text="".join(sentences(60)))
    documents = {one.source: one for one in (A, B, C, document)}
    results = [A, B, C, Excerpt(source="long", start=1000, text=document.text[1000:2000])]
    citations = []
    for seed in range(8):
        options = {"model": RandomModel(seed), "reasks": 0, "max_findings": 3, "breadth": 2}
        answer = await research(QUESTION, retrieve=lambda _: results, **options)
        assert len(answer.findings) <= 3
        assert all(len(set(sources(one.citations))) > 1 for one in answer.agreements)
        citations += [c for one in answer.findings + answer.minor for c in one.citations]
        citations += [c for one in answer.agreements for c in one.citations]
        citations += [c for one in answer.contradictions for c in one.one_side + one.other_side]
    assert all(documents[one.source].quote(one) == one.quote for one in citations)
    excerpted = [one for one in citations if one.source == "long"]
    assert 1000 <= min(one.start for one in excerpted) < max(one.end for one in excerpted) <= 2000


async def test_searches_are_distinct_and_each_split_sees_its_ancestors():
    splits = {
        QUESTION: ["masons", "Masons?", "records"],
        "masons": ["when was the tower built", "records", "granite"],
        "records": ["granite", "deeds"],
        "deeds": ["too deep"],
    }
    asked, model = [], researcher(splits)
    answer = await research(QUESTION, retrieve=lambda q: asked.append(q) or [], model=model)
    assert answer.searches == [QUESTION, "masons", "granite", "records", "deeds"]
    assert sorted(asked) == sorted(answer.searches)
    ancestors = [request.input["ancestors"] for request in model.requests]
    assert ancestors == [[], [{"query": QUESTION}], [{"query": QUESTION}]]


@pytest.mark.parametrize(
    ("results", "requests", "reason"),
    [([], 0, "no search returned"), ([" "], 0, "no search returned"), (["Gulls."], 1, "bear on")],
)
async def test_code_says_when_nothing_is_found(results, requests, reason):
    model = researcher()
    answer = await research(QUESTION, retrieve=lambda _: results, depth=0, model=model)
    assert (answer.found, answer.findings, answer.sources) == (False, [], [])
    assert answer.summary.startswith("Nothing was found")
    assert reason in answer.summary
    assert len(model.requests) == requests


async def coroutine(query):
    return [C]


async def endless_stream(query):
    while True:
        yield C


@pytest.mark.parametrize(
    "retrieve",
    [coroutine, endless_stream, lambda q: coroutine(q), lambda _: itertools.repeat(C), lambda _: C],
)
async def test_a_retriever_may_be_async_or_lazy(retrieve):
    answer = await research(QUESTION, retrieve=retrieve, model=researcher())
    assert [sources(finding.citations) for finding in answer.findings] == [["c"]]


@pytest.mark.parametrize("lazy", [False, True])
async def test_a_plain_retriever_leaves_the_loop_free(lazy):
    loop = asyncio.get_running_loop()

    def results(query):  # It can end only if the loop runs meanwhile.
        yield from asyncio.run_coroutine_threadsafe(coroutine(query), loop).result(timeout=20)

    retrieve = results if lazy else lambda query: list(results(query))
    assert (await research(QUESTION, retrieve=retrieve, model=researcher())).sources == ["c"]


async def test_a_text_without_a_name_is_one_source_in_every_search():
    model = researcher({QUESTION: ["masons"]})
    shelf = {QUESTION: [B.text], "masons": [Document(text=C.text), B.text]}
    answer = await research(QUESTION, retrieve=shelf.get, model=model)
    assert len(answer.sources) == 2


async def test_a_long_result_is_read_in_full_with_bounded_prompts():
    source, model = sentences(600), RandomModel()
    model.context_window = lambda: 5000
    await research(QUESTION, retrieve=lambda _: ["".join(source)], depth=0, model=model)
    prompts = [json.dumps(request.messages) for request in model.requests]
    sent = "".join(prompts)
    assert all(sentence.strip() in sent for sentence in source)
    assert max(map(len, prompts)) < 15_000


async def test_a_failed_search_fails_the_run_and_names_its_query():
    with pytest.raises(KeyError) as raised:
        await research(QUESTION, retrieve={}.__getitem__, model=researcher())
    assert f"While retrieving {QUESTION!r}." in raised.value.__notes__


@pytest.mark.parametrize("results", [None, {"a": "Text."}, [{"text": "Text."}], ["\ud800"]])
async def test_results_of_the_wrong_kind_are_refused(results):
    with pytest.raises(InputError, match=r"retrieve|surrogate"):
        await research(QUESTION, retrieve=lambda _: results, model=researcher())


def test_a_plan_has_a_cost_only_where_the_retriever_is_known():
    with scope(model=researcher({})):
        assert research(QUESTION, retrieve=coroutine).plan().cost is None
        assert research(QUESTION, retrieve=KeywordIndex("Puffins nest.")).plan().cost == 0


async def test_the_plan_counts_a_full_tree_and_a_rerun_is_cached(tmp_path):
    splits = {QUESTION: ["x", "y"], "x": ["x1", "x2"], "y": ["y1", "y2"]}
    with scope(model=(model := researcher(splits)), cache=tmp_path / "cache.db"):
        first, again = (research(QUESTION, retrieve=coroutine, breadth=2) for _ in range(2))
    plan = first.plan()
    assert not model.requests
    answer = await first
    spent = first.snapshot()
    assert (plan.calls, plan.depth) == (spent.done, spent.depth)
    assert plan.requests == len(model.requests) + 1  # One finding needs no ranking.
    assert await again == answer
    assert again.snapshot().usage.requests == 0


@pytest.mark.parametrize(
    ("question", "options", "error", "message"),
    [
        (" ", {}, InputError, "no question"),
        ("Why? " * 1000, {}, InputError, "4,000 characters"),
        ("Why?", {"retrieve": "notes/"}, UsageError, "of_folder"),
        ("Why?", {"breadth": 0}, UsageError, "breadth"),
        ("Why?", {"breadth": 10, "depth": 6}, UsageError, "searches"),
        ("Why?", {"width": 2}, UsageError, "no option width"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_arguments_raise_from_the_call(question, options, error, message):
    with pytest.raises(error, match=message):
        research(question, **{"retrieve": coroutine, "model": RandomModel(), **options})


def test_the_index_ranks_passages_and_places_them_in_their_document():
    text = "".join(sentences(100)) + "Puffins were nesting at the Café. " + "".join(sentences(50))
    index = KeywordIndex([A, Document(source="long", text=text), "東京の灯台"], k=2)
    best, second = index("puffin nests")
    assert (best.source, second.source) in [("long", "a"), ("a", "long")]
    [found] = index('cafe AND (text:"* -')
    assert text[found.start :].startswith(found.text)
    assert "Café" in found.text
    assert sources(index("灯台")) == ["text 3"]
    assert index("the of") == index("") == index("zebra") == KeywordIndex([])("tower") == []
    assert sources(KeywordIndex([A, B, C])("masons tower"))[0] == "b"


def test_the_index_takes_a_language():
    assert KeywordIndex("Die Häuser", language="german")("Haus")
    assert not KeywordIndex("The towers", language=None)("tower")
    with pytest.raises(UsageError, match="klingon"):
        KeywordIndex("Text.", language="klingon")


def test_a_folder_is_read_as_the_command_reads_it(tmp_path, caplog):
    for name in ["a.txt", "sub/b.MD", "t.csv", ".git/c.txt", ".d.txt", "e.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("A tower.")
    (tmp_path / "link.txt").symlink_to(".d.txt")
    (tmp_path / "old.txt").write_bytes(b"caf\xe9 tower")
    found = KeywordIndex.of_folder(tmp_path)("tower")
    assert sources(found) == ["a.txt", "sub/b.MD", "t.csv:1"]
    assert all(name in caplog.text for name in [".git", ".d.txt", "e.png", "link.txt", "old.txt"])
    (tmp_path / "empty").mkdir()
    for name, message in [("empty", "no file"), ("a.txt", "not a folder")]:
        with pytest.raises(InputError, match=message):
            KeywordIndex.of_folder(tmp_path / name)


def test_the_web_example(monkeypatch, capsys):
    queries = []

    class Searx(BaseHTTPRequestHandler):
        def do_GET(self):
            queries.append(parse_qs(urlsplit(self.path).query))
            page = {"url": "https://example.com/tower", "title": "History", "content": C.text}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"results": [page, {"url": "x", "title": "x"}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Searx) as server, scope(model=researcher()):
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("SEARXNG_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr("sys.argv", ["example", QUESTION])
        example = ROOT / "examples" / "web_research.py"
        runpy.run_path(str(example), run_name="__main__")
    [finding] = json.loads(capsys.readouterr().out)["findings"]
    [citation] = finding["citations"]
    assert (citation["source"], citation["quote"]) == ("https://example.com/tower", C.text)
    assert queries == [{"q": [QUESTION], "format": ["json"]}]

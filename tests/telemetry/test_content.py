"""The report with `content=True`: merges beside their parts, marks, and trails."""

import json
import random
import re
from dataclasses import dataclass
from typing import Annotated

import browser
import pytest
from planted import unrelated_facts
from playwright.sync_api import expect
from pydantic import BaseModel, Field, SecretStr, field_serializer, model_serializer

import telemetry
from agent_turn import scope
from agent_turn.testing import FunctionModel, RandomModel
from combinators import Cited, Group, Sum, extractor, fold, pmap
from combinators.documents._document import Citation
from combinators.recipes import summarize
from telemetry import _content

browse = browser.browse

DAYS = [
    "Puffins are nesting on the cliff.",
    "A storm kept most gannets away.",
    "The first terns arrived.",
    "Seals rested near the harbour.",
]
FUSED, EAGLE = "Puffins nest on the cliff, and a storm kept gannets away.", "An eagle was shot."


def diary(**options):
    answers = iter([FUSED, f"{DAYS[2]} {EAGLE}", f"{FUSED} Someone shot an eagle."])
    return fold(DAYS, lambda a, b: next(answers), **options)


def join(a, b):
    return f"{a} {b}"


def texts(page, selector):
    return page.locator(f"{selector} > bdi").all_inner_texts()


@pytest.fixture
def written(tmp_path):
    def write(run, **options):
        run.wait_result()
        return telemetry.report(run, tmp_path / "r.html", **options).read_text("utf-8")

    return write


def data_in(page):
    return json.loads(re.search(r'id="content-data"[^>]*>(.*?)</script>', page)[1])


def test_content_takes_both_keep_and_a_request_for_it(written):
    assert "Puffins" in written(diary(keep=True), content=True)
    assert "Puffins" not in (page := written(diary(keep=True), messages=True))
    assert "keep=True" not in page
    for run in (diary(), pmap(DAYS, str.strip)):
        assert "Puffins" not in (page := written(run, content=True))
        assert "<code>keep=True</code>" in page


def test_a_sentence_is_followed_down_by_keyboard(browse):
    page = browse(diary(keep=True), content=True)
    assert page.inner_text("#totals") == "4 facts in the leaves 2 kept 2 lost 1 made up"
    assert "flags and never certifies" in page.inner_text("#caveat")
    bars = [row.split()[-2:] for row in page.locator("#retention tr").all_inner_texts()]
    assert bars == [["4", "100%"], ["3", "75%"], ["2", "50%"]]
    assert texts(page, "#trail div") == [FUSED, *DAYS[:2]]
    assert "0\u20131 in the same words" in page.inner_text("#trail")
    assert texts(page, "#opened .lost") == [DAYS[2]]
    assert texts(page, "#opened .made-up") == []

    page.locator("#final .sentence").first.press("Tab")
    page.keyboard.press("Enter")
    assert texts(page, "#final [aria-pressed=true].made-up") == ["Someone shot an eagle."]
    expect(page.locator("#trail li").last).to_contain_text("made up here")
    page.locator("#trail button").last.press("Enter")
    expect(page.locator("#opened")).to_be_focused()
    assert texts(page, "#opened .lost") == [DAYS[3]]
    assert texts(page, "#opened .made-up") == [EAGLE]

    page.locator("#map button", has_text="item 2").press("Enter")
    expect(page.locator("#map [aria-current=true]")).to_be_focused()
    expect(page.locator("#opened")).to_contain_text("Lost later, in the merge of items 0\u20133")
    light = page.locator("#final > .made-up").evaluate("e => getComputedStyle(e).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("#final > .made-up")).not_to_have_css("background-color", light)


@pytest.mark.parametrize("shape", ["balanced", "stable", "left"])
def test_the_marks_are_the_planted_ones_and_those_of_lost_and_why(written, shape):
    rng = random.Random(0)
    facts, invented = unrelated_facts(200, rng), []

    def merge(a, b):
        new = [facts[100 + len(invented)]] if rng.random() < 0.2 else []
        invented.extend(new)
        return [fact for fact in a + b if rng.random() > 0.03] + new

    run = fold([[fact] for fact in facts[:100]], merge, shape=shape, keep=True)
    data, tree = data_in(written(run, content=True)), run.wait_result().tree
    nodes, lost, made_up = data["nodes"], set(), {}
    for node in nodes.values():
        parts = [one for part in node["parts"] for one in nodes[str(part)]["sentences"]]
        lost |= {(*loss, node["items"]) for one in parts for loss in one.get("lost", [])}
        made_up |= {one["text"]: node["items"] for one in node["sentences"] if "madeUp" in one}

    def name(node):
        return f"items {node.items[0]}\u2013{node.items[-1]}"

    assert lost == {(loss.item, loss.text, name(loss.node)) for loss in tree.lost()}
    assert set(made_up) == set(invented)
    assert min(len(lost), len(made_up)) > 5
    for origin in tree.why():
        trail = data["trails"]["0"][origin.text]
        assert [leaf["items"] for leaf in trail["leaves"]] == [f"item {n}" for n in origin.items]
        assert origin.items or trail["madeUpAt"]["items"] == name(origin.node)
        assert origin.items or made_up[origin.text] == name(origin.node)


class Sighting(BaseModel):
    text: str
    evidence: list[Citation]
    private: list[Citation] = Field([], exclude=True)


class Log(BaseModel):
    sightings: list[Sighting]
    key: SecretStr = SecretStr("hush")
    note: str = Field("hush", exclude=True)
    masked: str = "hush"

    @field_serializer("masked")
    def mask(self, value):
        return "***"


def test_a_trail_ends_in_the_quotes_of_its_own_entry_and_hidden_fields_stay_out(browse):
    def cite(quote):
        return [Citation(source="log.txt", start=0, end=len(quote), quote=quote)]

    def read(days):
        found = [Sighting(text=d, evidence=cite(d.upper()), private=cite("hush")) for d in days]
        return Log(sightings=found)

    def merge(a, b):
        return Log(sightings=a.sightings + b.sightings)

    page = browse(fold([DAYS[:2], DAYS[2:]], merge, leaf=read, keep=True), content=True)
    page.locator("#final .sentence").nth(3).click()
    assert texts(page, "#trail q") == [DAYS[3].upper()]
    assert "log.txt, characters 0\u201330" in page.inner_text("#trail")
    assert "hush" not in page.content()


def test_extra_fields_that_the_dump_drops_stay_out(written):
    class Open(BaseModel, extra="allow"):
        @model_serializer(mode="wrap")
        def without_token(self, dump):
            return {name: value for name, value in dump(self).items() if name != "token"}

    parts = [Open(token="hush", seen=day) for day in DAYS]
    page = written(fold(parts, lambda a, b: a, keep=True), content=True)
    assert [one["text"] for one in data_in(page)["lost"]] == DAYS[1:]
    assert "hush" not in page


def test_a_trail_through_a_group_ends_in_what_the_extractor_cited(browse):
    class Bird(BaseModel):
        text: str
        evidence: Cited

    class Birds(BaseModel):
        """Merge the birds."""

        birds: Annotated[list[Bird], Group(max=5)]

    with scope(model=RandomModel()):
        page = browse(run := fold(DAYS, Birds, leaf=extractor(Birds), keep=True), content=True)
    tree = run.wait_result().tree
    number, origin = next((n, one) for n, one in enumerate(tree.why()) if one.items)
    page.locator("#final .sentence").nth(number).click()
    assert texts(page, "#trail q") == [DAYS[item] for item in origin.items]


def test_a_typed_combiner_shows_its_exact_fields_and_its_skipped_items(browse):
    class Digest(BaseModel):
        """Merge digests."""

        count: Annotated[int, Sum]
        overview: str

    items = [{"count": 20, "overview": day} for day in DAYS[:2]] + [{"count": "many"}]
    with scope(model=FunctionModel(lambda request: {"overview": DAYS[0]})):
        page = browse(fold(items, Digest, on_error="skip", keep=True), content=True)
    page.click("#final summary")
    assert json.loads(page.inner_text("#final pre")) == {"count": 40, "overview": DAYS[0]}
    assert texts(page, "#opened .lost") == [DAYS[1]]
    assert "1 skipped item gave no part" in page.inner_text("#opened")


def test_one_item_no_items_no_text_and_a_recipe(browse):
    page = browse(fold(DAYS[:1], join, keep=True), content=True)
    assert page.inner_text("#trail").split("\n") == ["Source: item 0", DAYS[0]]
    page = browse(fold([], join, empty="Nothing yet.", keep=True), content=True)
    assert texts(page, "#final .sentence") == ["Nothing yet."]
    page = browse(fold([20, 22], lambda a, b: a + b, keep=True), content=True)
    assert page.inner_text("#final pre") == "42"
    assert "nothing to follow" in page.inner_text("#trail")
    with scope(model=RandomModel()):
        page = browse(summarize(DAYS, quotes=True, keep=True), content=True)
    assert texts(page, "#trail .source div")[0] in DAYS
    assert "characters 0" in page.inner_text("#trail blockquote")


def test_a_failed_run_shows_the_parts_that_had_finished(browse):
    def merge(a, b):
        if DAYS[0] in a and DAYS[2] in b:
            raise ValueError("No.")
        return a

    page = browse(fold(DAYS, merge, keep=True), content=True)
    assert texts(page, "#final .sentence") == [DAYS[0], DAYS[2]]
    page.locator("#final .sentence").last.click()
    assert texts(page, "#opened .lost") == [DAYS[3]]


def test_content_stays_text(browse):
    @dataclass
    class Odd:
        text: str
        thing: object

    odd = '</script><!--<img src=x onerror="window.ran=1">{{ 7*7 }}&amp;'
    items = [[odd + "\ud800\u202e"], ["__proto__"], ["mi\u200cravam"], [Odd("Fog came", object())]]
    page = browse(fold(items, lambda a, b: a + b, keep=True), content=True)
    shown = [odd + "\ufffd\ufffd", "__proto__", "mi\u200cravam", "Fog came"]
    assert texts(page, "#final .sentence") == shown
    for number, text in enumerate(shown):
        page.locator("#final .sentence").nth(number).click()
        assert texts(page, "#trail .source div") == [text]
    assert "cannot be written as JSON" in page.text_content("#final pre")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("shape", ["balanced", "left"])
def test_ten_thousand_items_make_a_bounded_page_that_says_what_it_lacks(browse, tmp_path, shape):
    facts = unrelated_facts(10_000, random.Random(0))
    run = fold([[f] for f in facts], lambda a, b: [a[0], b[-1]], shape=shape, keep=True)
    page = browse(run, content=True)
    assert (tmp_path / "report.html").stat().st_size < 1_500_000
    assert "2 kept 9,998 lost 0 made up" in page.inner_text("#totals")
    assert "of 9,999 merges" in page.inner_text("#left-out")
    assert texts(page, "#trail .source div") == facts[:1]
    node, merges = run.wait_result().tree, 0
    while node.children:
        node, merges = node.children[0], merges + 1
    passed = re.findall(r"([\d,]+) more merges", page.inner_text("#trail"))
    assert passed == ([f"{merges - 8:,}"] if merges > 8 else [])
    assert page.locator("#retention tr").count() <= 11
    page.click("#lost-list summary")
    assert "9,798 more lost facts" in page.inner_text("#lost-list")
    page.locator("#lost-list button").last.click()
    assert facts[200] in texts(page, "#opened .lost")
    assert page.locator("*").count() < 2000


def test_large_values_are_cut_and_their_marked_sentences_stay(written, monkeypatch):
    monkeypatch.setattr(_content, "ROOM", 30_000)
    facts = unrelated_facts(4000, random.Random(0))
    items = [facts[at : at + 500] for at in range(0, 4000, 500)]
    page = written(fold(items, lambda a, b: (a + b)[:-1], keep=True), content=True)
    nodes = data_in(page)["nodes"]
    assert (len(nodes), nodes["0"]["moreSentences"]) == (3, 3993 - 200)
    assert "lost" in nodes["2"]["sentences"][-1]
    assert "room to open 1 of 7 merges" in page

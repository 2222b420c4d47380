"""Every recipe gives its reading to one model, and its combining to another."""

import pytest
from known_groups import kind_of
from paths import ROOT

from agent_turn import UsageError
from agent_turn.testing import RandomModel
from combinators.recipes import KeywordIndex, research, search, sort, summarize, themes, top_k

TEXT = (ROOT / "examples/lighthouses.txt").read_text("utf-8")
ITEMS = [f"ticket number {n}" for n in range(60)]


class Priced(RandomModel):
    """Costs the same for each request. In a search, it finds every passage that it names."""

    def __init__(self, name, dollars):
        super().__init__()
        self.name, self.dollars = name, dollars

    def identity(self):
        return self.name

    def price(self, input_tokens, output_tokens):
        return self.dollars

    def _invent(self, request):
        if "best" not in request.output_schema["properties"]:
            return super()._invent(request)
        words = request.input["passages"]["1"][:100]
        return {"best": {"answer": words, "stated": True, "passage": 1}, "others": []}


RECIPES = {
    "summarize": (lambda **o: summarize(TEXT, max_points=3, **o), {"read"}),
    "quotes": (lambda **o: summarize(TEXT, quotes=True, **o), {"read"}),
    "search": (lambda **o: search(TEXT * 4, "Who first used a lens?", **o), {"read"}),
    "focus": (lambda **o: summarize(TEXT, focus="the lens", **o), {"read"}),
    "themes": (lambda **o: themes(ITEMS, 3, **o), None),
    "research": (
        lambda **o: research("lens", retrieve=KeywordIndex([TEXT]), depth=1, **o),
        {"read"},
    ),
}


@pytest.mark.parametrize("by", [None, "the cause"])
async def test_the_cheap_model_reads_the_items_and_the_strong_one_names_their_themes(by):
    cheap, strong = Priced("cheap", 1), Priced("strong", 1000)
    await themes(ITEMS, 3, by=by, model=cheap, merge_model=strong)
    assert set(map(kind_of, cheap.requests)) == ({None, "place"} if by else {"place"})
    assert {"word"} <= set(map(kind_of, strong.requests)) <= {"word", "name", "same"}


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "themes"])
async def test_the_cheap_model_reads_and_the_strong_one_does_the_rest(name, spans):
    start, reading = RECIPES[name]
    await start(model=Priced("cheap", 1), merge_model=Priced("strong", 1000))
    turns = {"cheap": set(), "strong": set()}
    for said in (span.attributes for span in spans("invoke_agent")):
        turns[said["gen_ai.request.model"]].add(said["gen_ai.agent.name"].split()[0])
    assert turns["cheap"] == reading
    assert turns["strong"]
    assert not turns["strong"] & reading


@pytest.mark.parametrize("name", RECIPES)
def test_a_plan_prices_both_models(name):
    start, _ = RECIPES[name]

    def cost(cheap, strong):
        return start(model=Priced("cheap", cheap), merge_model=Priced("strong", strong)).plan().cost

    reading, merging = cost(1, 0), cost(0, 1)
    assert min(reading, merging) > 0
    assert reading + merging == start(model=Priced("one", 1)).plan().cost


@pytest.mark.parametrize("rank", [sort, lambda items, **o: top_k(items, 3, **o)])
async def test_a_ranking_gives_the_cheap_model_its_first_round(rank):
    cheap, strong = Priced("cheap", 1), Priced("strong", 1000)
    run = rank(ITEMS, by="urgent", model=cheap, merge_model=strong)
    plan = run.plan()
    assert plan.cost == 3 + 1000 * (plan.requests - 3)
    await run
    assert len(cheap.requests) == 3
    assert all(any(f'"{item}"' in str(r.messages) for r in cheap.requests) for item in ITEMS)
    assert strong.requests


def test_a_wide_sort_plans_its_later_rounds_at_the_strong_price():
    models = {"model": Priced("cheap", 1), "merge_model": Priced("strong", 1000)}
    plan = sort(range(500), by="size", window=5, **models).plan()
    assert plan.cost == 100 + 1000 * (plan.requests - 100)


def test_a_merge_model_that_cannot_serve_is_refused_before_any_reading():
    with pytest.raises(UsageError, match="A model is a name"):
        summarize(TEXT, model=RandomModel(), merge_model=42)
    for options in ({"by": "size", "window": 1}, {"judge": sorted}):
        with pytest.raises(UsageError, match="Leave out merge_model"):
            sort(ITEMS, model=RandomModel(), merge_model=RandomModel(), **options)

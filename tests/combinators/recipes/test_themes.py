import json
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_groups import kind_of, knowing, text_of

from agent_turn import InputError, ProviderError, UsageError, scope
from agent_turn.testing import FunctionModel, RandomModel, ScriptedModel
from combinators.recipes import Themes, themes


def first_word(text):
    """An item's theme is its first word, except that "misc" fits none."""
    word = text.split()[0]
    return "other" if word == "misc" else word


def sorter(subject=first_word, **options):
    def describe(request):
        return subjects(*map(subject, read(request)))

    return knowing(first_word, other=describe, **options)


def read(request):
    """The items of a batch, or the one that goes alone."""
    shown = request.input
    return [shown] if isinstance(shown, str) else list(shown.get("items", {}).values())


def placed(model):
    """The entries that the model was asked to give a theme."""
    requests = (one for one in model.requests if kind_of(one) == "place")
    return [text_of(shown) for one in requests for shown in one.input["entries"].values()]


def subjects(*values):
    if len(values) == 1:
        return {"category": values[0]}
    return {"answers": [{"item": n, "category": value} for n, value in enumerate(values, 1)]}


def chosen(*names):
    return {f"e{n}": name for n, name in enumerate(names, 1)}


def earlier(*names):
    known = [{"name": name, "description": "", "count": 0, "ids": []} for name in names]
    return Themes(total=0, themes=known)


def ids(result):
    return {theme.name: theme.ids for theme in result.themes}


def tickets(count):
    kinds = ["fees", "card", "card", "misc", "card", "fees", "pin"]
    return [f"{kinds[n % 7]} ticket {n}" for n in range(count)]


async def test_each_theme_holds_its_own_items_and_the_largest_is_first():
    items = tickets(300)
    result = await themes(items, model=sorter())
    assert list(ids(result)) == ["card", "fees", "pin", "other"]
    for theme in result.themes:
        word = "misc" if theme.name == "other" else theme.name
        assert theme.ids == [n for n, item in enumerate(items) if item.startswith(word)]
    assert result.themes[0].description == "On card."


@settings(max_examples=15)
@given(st.lists(st.text(max_size=4)), st.integers(0, 120), st.integers(1, 6), st.integers(0, 99))
def test_any_answer_within_the_schema_counts_each_item_once(odd, plain, most, seed):
    items = [*odd, *tickets(plain), *odd]
    result = themes(items, max=most, model=RandomModel(seed), reasks=0).wait()
    assert sorted(n for theme in result.themes for n in theme.ids) == list(range(len(items)))
    assert all(theme.count == len(theme.ids) > 0 for theme in result.themes)
    assert result.total == len(items)
    assert len(set(ids(result)) - {"other"}) <= most


async def test_names_that_differ_only_in_case_are_one_theme_and_other_is_no_name():
    result = await themes(["Cards a", "Other b", "cards c", "misc d"], model=sorter())
    assert ids(result) == {"Cards": [0, 2], "other": [1, 3]}


async def test_if_the_only_name_is_other_every_item_is_there():
    assert ids(await themes(["misc a", "misc b"], model=sorter())) == {"other": [0, 1]}


async def test_a_missed_item_or_an_invented_name_is_asked_again():
    model = ScriptedModel(chosen("A", "A"), chosen("A", "Z", "A"), chosen("A", "A", "A"))
    assert ids(await themes(list("abc"), start=earlier("A"), model=model)) == {"A": [0, 1, 2]}


async def test_a_failed_request_fails_the_run_and_never_becomes_other():
    with pytest.raises(ProviderError):
        await themes(
            ["a"], start=earlier("A"), model=ScriptedModel(ProviderError("Down.")), retries=0
        )


async def test_no_items_and_blank_items_need_no_model():
    assert themes([]).plan().requests == 0
    assert (await themes([])).themes == []
    assert ids(await themes(["", " \n", None])) == {"other": [0, 1, 2]}


async def test_equal_items_are_asked_about_once_and_each_is_counted():
    model = sorter()
    result = await themes(["card lost", "pin", "card\n lost"] * 500, 1, model=model)
    assert [(theme.name, theme.count) for theme in result.themes] == [
        ("card", 1000),
        ("other", 500),
    ]
    assert sorted(placed(model)) == ["card lost", "pin"]


class ByKind:
    """Puts the tickets of each kind together, and an unsure one between two kinds."""

    async def embed(self, texts):
        kinds = ["card", "fees", "pin"]
        return [[float(kind in text) for kind in kinds] for text in texts]


CLEAR = [f"{kind} ticket {n}" for n in range(30) for kind in ("card", "fees", "pin")]
DOUBTFUL = ["card or fees", "fees or card", "pin or card"]


async def test_with_an_embedder_the_model_reads_only_the_doubtful_items():
    items, model = [*CLEAR, *DOUBTFUL], sorter()
    with scope(embedder=ByKind()):
        result = await themes(items, 3, model=model)
    assert sorted(placed(model)) == DOUBTFUL
    for theme in result.themes:
        assert theme.ids == [n for n, item in enumerate(items) if item.startswith(theme.name)]


@pytest.mark.parametrize(("embedder", "by"), [(None, None), (ByKind(), "the product")])
async def test_with_no_embedder_or_with_by_the_model_reads_every_item(embedder, by):
    items, model = [*CLEAR, *DOUBTFUL], sorter(subject=str)
    with scope(embedder=embedder):
        await themes(items, 3, by=by, model=model)
    assert sorted(placed(model)) == sorted(items)


async def test_items_may_be_data_and_by_reaches_every_request():
    @dataclass
    class Ticket:
        text: str

    model = RandomModel()
    await themes(iter([{"text": "café"}, Ticket("b"), *range(60)]), by="the cause", model=model)
    assert any('{"text": "café"}' in read(request) for request in model.requests)
    assert all("the cause" in request.messages[0]["content"] for request in model.requests)


async def test_prompts_are_bounded_and_a_long_item_is_read_whole():
    items = [*tickets(400), *(f"{n} " + "long " * 300 for n in range(30))]
    items.append("Begins " + "word " * 10_000 + "halfway " + "word " * 10_000 + "ends.")
    model = RandomModel()
    model.context_window = lambda: 5000
    result = await themes(items, model=model)
    prompts = [json.dumps([request.messages, request.output_schema]) for request in model.requests]
    assert max(map(len, prompts)) < 15_000
    assert sum(theme.count for theme in result.themes) == len(items)
    for words in ("Begins word", "halfway", "word ends."):
        assert sum(words in prompt for prompt in prompts) >= 1


@pytest.mark.parametrize("padding", [500, 5000])
async def test_a_long_item_gets_the_theme_of_its_middle(padding):
    item = "hello " * padding + "I want a refund. " + "bye " * padding
    model = sorter(subject=lambda piece: "refund" if "refund" in piece else "misc")
    assert ids(await themes([item, "misc hi"], model=model)) == {"refund": [0], "other": [1]}


@pytest.mark.parametrize("by", [None, "the product"])
async def test_the_plan_counts_the_run_and_sees_the_cache(by, tmp_path):
    items, model = tickets(400), sorter(subject=str, identity="sorter")
    with scope(model=model, cache=tmp_path / "cache.db"):
        first, again = themes(items, by=by), themes(items, by=by)
    plan = first.plan()
    assert not model.requests
    await first
    assert abs(plan.requests - len(model.requests)) <= 1  # The finish can only be estimated.
    assert plan.unknown
    cached = again.plan()
    assert (cached.cached_calls, cached.requests) == (cached.calls, 0)
    assert cached.known == ()


async def test_a_run_from_a_saved_result_reads_only_new_items_and_keeps_every_name():
    first = await themes(tickets(70), model=sorter())
    start = Themes.model_validate_json(first.model_dump_json())
    start.themes[0].description = "Reworded. " * 50
    items = ["fees new", *(item for item in tickets(70) if "pin" not in item), "loan new"]
    run = themes(items, start=start, model=(model := sorter()))
    assert run.plan().requests == 1
    second = await run
    assert (len(model.requests), placed(model)) == (1, ["fees new", "loan new"])
    for theme in second.themes:
        words = ("misc", "loan") if theme.name == "other" else theme.name
        assert theme.ids == [n for n, item in enumerate(items) if item.startswith(words)]
    assert second.themes[0].description == start.themes[0].description
    assert [theme.name for theme in second.unused] == ["pin"]
    assert ids(await themes(["pin new"], start=second, model=model)) == {"pin": [0]}


async def test_a_new_theme_is_named_only_where_many_new_items_fit_none():
    model = sorter()
    first = await themes(["card lost", "pin lost"], max=2, model=model)
    new = [f"{kind} {n}" for kind, count in [("loan", 6), ("tax", 4)] for n in range(count)]
    second = await themes(["card lost", *new], max=2, start=first, model=model)
    assert ids(second) == {"loan": [*range(1, 7)], "card": [0], "other": [*range(7, 11)]}
    assert [theme.name for theme in second.unused] == ["pin"]


async def test_a_result_with_no_digests_gives_its_names_and_every_item_is_read():
    start = Themes(total=1, themes=[{"name": "pin", "description": "", "count": 1, "ids": [0]}])
    result = await themes(["card", "pin"], start=start, model=sorter())
    assert ids(result) == {"pin": [1], "other": [0]}


@pytest.mark.parametrize(
    ("items", "options", "error", "message"),
    [
        ("one text", {}, InputError, "sequence of items"),
        ({"a", "b"}, {}, InputError, "no order"),
        (["a", object()], {}, InputError, "Item 1"),
        (["\ud800"], {}, InputError, "Item 0"),
        (["a"], {"start": {}}, InputError, "start must be"),
        (["a"], {"max": 0}, UsageError, "max"),
        (["a"], {"by": " "}, UsageError, "by must"),
        (["a"], {"most": 3}, UsageError, "no option most"),
    ],
)
def test_bad_arguments_raise_from_the_call(items, options, error, message):
    with pytest.raises(error, match=message):
        themes(items, model=RandomModel(), **options)


@pytest.mark.parametrize("by", [None, "the product"])
async def test_an_error_names_the_position_in_the_input(by):
    def respond(request):
        if "poison" in str(request.input):
            raise ProviderError("Rejected.", status=400)
        return subjects(*read(request))

    items = ["card a", "", "card a", "fee b", "poison"]
    with pytest.raises(ProviderError) as caught:
        await themes(items, by=by, model=FunctionModel(respond))
    assert caught.value.__notes__[0] == "While working on item 4."


async def test_the_nan_of_a_blank_cell_is_blank():
    result = await themes(["card a", float("nan")], model=sorter())
    assert [(one.name, one.ids) for one in result.themes] == [("card", [0]), ("other", [1])]


async def test_a_later_run_is_about_what_the_first_was_about():
    first = await themes(["card a"], by="the cause", model=sorter())
    saved = Themes.model_validate_json(first.model_dump_json())
    await themes(["card b"], start=saved, model=(model := sorter()))
    assert ["the cause" in one.prompt.instructions for one in model.requests] == [True, True]
    with pytest.raises(UsageError, match="start was made with by='the cause'"):
        themes(["card a"], by="the mood", start=saved, model=model)

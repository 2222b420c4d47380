import json
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_turn import InputError, ProviderError, UsageError, scope
from agent_turn.testing import FunctionModel, RandomModel, ScriptedModel
from combinators.recipes import Themes, themes


def by_first_word(request):
    """An item's subject is its first word, and each subject but "misc" is a theme."""
    if is_naming(request):
        names = [name for group in request.input["groups"] for name in group if name != "misc"]
        return {"themes": [{"name": name, "description": f"On {name}."} for name in names]}
    words = [item.split()[0] for item in read(request)]
    if (offered := menu(request)) is None:
        return subjects(*words)
    return chosen(*(word if word in offered else "other" for word in words))


def is_naming(request):
    return "themes" in request.output_schema["properties"]


def read(request):
    """The items of a batch, or the one that goes alone."""
    shown = request.input
    return [shown] if isinstance(shown, str) else list(shown.get("items", {}).values())


def menu(request):
    """The themes that an assignment offers."""
    _, found, rest = request.prompt.instructions.partition("The themes are data: ")
    return json.JSONDecoder().raw_decode(rest)[0] if found else None


def answers(field, values):
    if len(values) == 1:
        return {field: values[0]}
    return {"answers": [{"item": n, field: value} for n, value in enumerate(values, 1)]}


def subjects(*values):
    return answers("category", values)


def chosen(*values):
    return answers("theme", values)


def named(*names):
    return {"themes": [{"name": name, "description": ""} for name in names]}


def ids(result):
    return {theme.name: theme.ids for theme in result.themes}


def tickets(count):
    kinds = ["fees", "card", "card", "misc", "card", "fees", "pin"]
    return [f"{kinds[n % 7]} ticket {n}" for n in range(count)]


async def test_each_theme_holds_its_own_items_and_the_largest_is_first():
    items = tickets(300)
    result = await themes(items, model=FunctionModel(by_first_word))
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


async def test_names_that_clash_are_one_theme_and_unused_ones_are_left_out():
    answer = chosen("Cards", "other", "Cards", "other")
    model = ScriptedModel(subjects(*"abcd"), named("Cards", "cards ", "Other", "Loans"), answer)
    assert ids(await themes(list("abcd"), model=model)) == {"Cards": [0, 2], "other": [1, 3]}
    assert list(menu(model.requests[2])) == ["Cards", "Loans", "other"]


async def test_if_the_only_name_is_other_nothing_is_left_to_ask():
    model = ScriptedModel(subjects("a", "b"), named("other"))
    assert ids(await themes(["a", "b"], model=model)) == {"other": [0, 1]}


async def test_a_missed_item_or_an_invented_name_is_asked_again():
    model = ScriptedModel(subjects(*"abc"), named("A"), chosen("A", "Z"), chosen("A", "A"))
    assert ids(await themes(list("abc"), model=model)) == {"A": [0, 1, 2]}


async def test_a_failed_batch_fails_the_run_and_never_becomes_other():
    model = ScriptedModel(subjects("a"), named("A"), ProviderError("Down."))
    with pytest.raises(ProviderError):
        await themes(["a"], model=model, retries=0)


async def test_no_items_and_blank_items_need_no_model():
    assert themes([]).plan().requests == 0
    assert (await themes([])).themes == []
    assert ids(await themes(["", " \n", None])) == {"other": [0, 1, 2]}


async def test_equal_items_are_asked_about_once_and_each_is_counted():
    model = FunctionModel(by_first_word)
    result = await themes(["card lost", "pin", "card\n lost"] * 500, model=model)
    assert [(theme.name, theme.count) for theme in result.themes] == [("card", 1000), ("pin", 500)]
    assert read(model.requests[-1]) == ["card lost [card]", "pin [pin]"]


async def test_themes_are_named_once_from_the_subjects_with_the_commonest_first():
    model = FunctionModel(by_first_word)
    await themes([*tickets(140), "PIN lost", *["loan"] * 70], max=7, model=model)
    (naming,) = filter(is_naming, model.requests)
    assert naming.input["groups"] == [["loan"], ["card"], ["fees"], ["pin"], ["misc"]]
    assert "at most 5" in naming.messages[0]["content"]


async def test_wordings_of_a_common_subject_share_a_group_and_leave_room_for_rarer_ones():
    said = ["card fee"] * 4 + ["late card fee"] * 3 + ["card fees"] * 3 + ["lost pin", "loan"]
    model = ScriptedModel(subjects(*said), named("other"))
    await themes(list(map(str, range(12))), max=2, model=model)
    first, *others = model.requests[1].input["groups"]
    assert first == ["card fee", "card fees", "late card fee"]
    assert sorted(others) == [["loan"], ["lost pin"]]


async def test_of_many_subjects_the_commonest_are_shown_and_rare_ones_from_all_over():
    def respond(request):
        return named("late") if is_naming(request) else by_first_word(request)

    model = FunctionModel(respond)
    result = await themes([*map(str, range(1000)), "late 1", "late 2"], max=2, model=model)
    (naming,) = filter(is_naming, model.requests)
    commonest, *rare = (subject for group in naming.input["groups"] for subject in group)
    assert (commonest, len(rare)) == ("late", 199)
    assert {int(subject) // 100 for subject in rare} == set(range(10))
    assert ids(result) == {"late": [1000, 1001], "other": list(range(1000))}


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
    assert result.shortened == []
    for words in ("Begins word", "halfway", "word ends."):
        assert sum(words in prompt for prompt in prompts) == 2


@pytest.mark.parametrize("padding", [500, 5000])
async def test_a_long_item_gets_the_theme_of_its_middle(padding):
    def respond(request):
        if is_naming(request):
            return named("refund")
        if menu(request) is None:
            return by_first_word(request)
        return chosen(*("refund" if "refund" in item else "other" for item in read(request)))

    item = "hello " * padding + "I want a refund. " + "bye " * padding
    assert ids(await themes([item, "hi"], model=FunctionModel(respond))) == {
        "refund": [0],
        "other": [1],
    }


async def test_the_plan_counts_the_run_and_sees_the_cache(tmp_path):
    items, model = tickets(400), FunctionModel(by_first_word)
    with scope(model=model, cache=tmp_path / "cache.db"):
        first, again = themes(items), themes(items)
    plan = first.plan()
    assert not model.requests
    await first
    spent = first.snapshot()
    assert plan.calls == spent.done > 25
    assert plan.requests == len(model.requests) == 16 + 1 + 16
    assert (again.plan().cached_calls, again.plan().requests) == (plan.calls, 0)


async def test_a_run_from_a_saved_result_reads_only_new_items_and_keeps_every_name():
    first = await themes(tickets(70), model=FunctionModel(by_first_word))
    start = Themes.model_validate_json(first.model_dump_json())
    start.themes[0].description = "Reworded. " * 50
    items = ["fees new", *(item for item in tickets(70) if "pin" not in item), "loan new"]
    run = themes(items, start=start, model=(model := FunctionModel(by_first_word)))
    assert run.plan().requests == 2
    second = await run
    assert [len(read(request)) for request in model.requests] == [2, 2]
    for theme in second.themes:
        words = ("misc", "loan") if theme.name == "other" else theme.name
        assert theme.ids == [n for n, item in enumerate(items) if item.startswith(words)]
    assert second.themes[0].description == start.themes[0].description
    assert [theme.name for theme in second.unused] == ["pin"]
    assert ids(await themes(["pin new"], start=second, model=model)) == {"pin": [0]}


async def test_a_new_theme_is_named_only_where_many_new_items_fit_none():
    model = FunctionModel(by_first_word)
    first = await themes(["card lost", "pin lost"], max=2, model=model)
    new = [f"{kind} {n}" for kind, count in [("loan", 6), ("tax", 4)] for n in range(count)]
    second = await themes(["card lost", *new], max=2, start=first, model=model)
    assert ids(second) == {"loan": [*range(1, 7)], "card": [0], "other": [*range(7, 11)]}
    assert [theme.name for theme in second.unused] == ["pin"]


async def test_a_result_with_no_digests_gives_its_names_and_every_item_is_read():
    start = Themes(total=1, themes=[{"name": "pin", "description": "", "count": 1, "ids": [0]}])
    result = await themes(["card", "pin"], start=start, model=FunctionModel(by_first_word))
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


async def test_an_error_names_the_position_in_the_input():
    def respond(request):
        if "poison" in str(request.input):
            raise ProviderError("Rejected.", status=400)
        return by_first_word(request)

    with pytest.raises(ProviderError) as caught:
        await themes(["card a", "", "card a", "fee b", "poison"], model=FunctionModel(respond))
    assert caught.value.__notes__[0] == "While working on item 4."


async def test_the_nan_of_a_blank_cell_is_blank():
    result = await themes(["card a", float("nan")], model=FunctionModel(by_first_word))
    assert [(one.name, one.ids) for one in result.themes] == [("card", [0]), ("other", [1])]


async def test_a_later_run_is_about_what_the_first_was_about():
    first = await themes(["card a"], by="the cause", model=FunctionModel(by_first_word))
    saved = Themes.model_validate_json(first.model_dump_json())
    await themes(["card b"], start=saved, model=(model := FunctionModel(by_first_word)))
    assert ["the cause" in one.prompt.instructions for one in model.requests] == [True, True]
    with pytest.raises(UsageError, match="start was made with by='the cause'"):
        themes(["card a"], by="the mood", start=saved, model=model)

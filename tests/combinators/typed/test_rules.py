import asyncio
import enum
import functools
import math
import random
from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, Literal, NewType, TypeVar

import pytest
from clock import in_virtual_time
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, RootModel, conint, create_model
from typing_extensions import TypeAliasType, TypedDict

from agent_turn import InputError, UsageError
from agent_turn.testing import FunctionModel
from combinators import (
    ByKey,
    Concat,
    Count,
    Distinct,
    First,
    Group,
    Hidden,
    Judged,
    Last,
    Max,
    Min,
    Rule,
    Sum,
    Top,
    combiner,
    fold,
)

T = TypeVar("T")
Summed = TypeAliasType("Summed", Annotated[T, Sum], type_params=(T,))
Total = TypeAliasType("Total", Annotated[int, Sum])
Severity = Literal["low", "medium", "high"]


class Size(enum.Enum):
    SMALL = 9
    LARGE = 1


class Bug(BaseModel):
    id: int
    severity: Severity | None


class Tally(BaseModel):
    key: int
    n: Annotated[int, Sum]


class Named(BaseModel):
    name: str


def holder(annotation, **more):
    return create_model("Holder", x=(annotation, ...), **{k: (v, ...) for k, v in more.items()})


small = st.integers(0, 4)
lists = st.lists(small, max_size=4)
severities = st.sampled_from(["low", "medium", "high"])
bugs = st.lists(st.builds(Bug, id=small, severity=severities | st.none()), max_size=3)
tallies = st.builds(Tally, key=small, n=small)
LOW, HIGH, ALSO_HIGH = (Bug(id=i, severity=s) for i, s in enumerate(["low", "high", "high"]))

# Each annotation, values to draw for it, and one merge worked out by hand.
RULES = [
    (Annotated[int, Sum], st.integers(), [1, 2, 4], 7),
    (Annotated[float, Sum], st.integers(-(10**9), 10**9).map(lambda n: n / 100), [0.1, 0.2], 0.3),
    (
        Annotated[Decimal, Sum],
        st.decimals(-(10**40), 10**40, places=3),
        [10**30, 1],
        Decimal(10**30 + 1),
    ),
    (Annotated[timedelta, Sum], small.map(timedelta), [timedelta(1)] * 2, timedelta(2)),
    (Annotated[int | None, Sum], small | st.none(), [None, 2, None, 3], 5),
    (Annotated[int, Sum] | None, small | st.none(), [None, None], None),
    (Total, small, [1, 2], 3),
    (Summed[int], small, [1, 2], 3),
    (Annotated[NewType("Pence", int), Sum], small, [1, 2], 3),
    (
        Annotated[dict[int, int], Sum],
        st.dictionaries(small, small),
        [{1: 1}, {1: 2, 3: 1}],
        {1: 3, 3: 1},
    ),
    (Annotated[Counter[int], Sum], lists.map(Counter), [{1: 1}, {1: -1}], {1: 0}),
    (
        dict[int, dict[int, Annotated[int | None, Max]]],
        st.dictionaries(small, st.dictionaries(small, small | st.none())),
        [{1: {2: 3}}, {1: {2: None, 4: 1}}],
        {1: {2: 3, 4: 1}},
    ),
    (Annotated[date, Min], st.dates(), [date(2001, 1, 1), date(2000, 1, 1)], date(2000, 1, 1)),
    (Annotated[Severity, Max], severities, ["medium", "high", "low"], "high"),
    (Annotated[Size, Min], st.sampled_from(Size), [Size.LARGE, Size.SMALL], Size.SMALL),
    (Annotated[bool, Max], st.booleans(), [False, True], True),
    (Annotated[int | None, First], small | st.none(), [None, 0, 2], 0),
    (Annotated[int | None, Last], small | st.none(), [1, 2, None], 2),
    (Annotated[list[int], Concat], lists, [[2, 1], [2]], [2, 1, 2]),
    (Annotated[tuple[int, ...], Concat], lists, [[1], [2]], (1, 2)),
    (Annotated[str, Concat(", ")], st.text("ab", max_size=2), ["a", "", "b"], "a, b"),
    (Annotated[set[int], Distinct], st.sets(small), [{1, 2}, {2, 3}], {1, 2, 3}),
    (Annotated[list[Bug], Distinct], bugs, [[HIGH, LOW], [HIGH]], [HIGH, LOW]),
    (
        Annotated[list[Bug], Top(2, by="severity")],
        bugs,
        [[LOW, HIGH], [ALSO_HIGH]],
        [HIGH, ALSO_HIGH],
    ),
    (Annotated[list[int], Top(2, smallest=True)], lists, [[3, 1], [1]], [1, 1]),
    (Annotated[list[int], Top(2, by=lambda n: n // 2), Distinct], lists, [[3, 0], [3, 2]], [3, 2]),
    (
        Annotated[list[Tally], ByKey("key")],
        st.lists(tallies, max_size=3),
        [[Tally(key=2, n=1)], [Tally(key=1, n=1), Tally(key=2, n=5)]],
        [Tally(key=2, n=6), Tally(key=1, n=1)],
    ),
    (Annotated[int, Rule(math.gcd)], st.integers(0, 99), [12, 18], 6),
    (
        RootModel[Annotated[int, Sum]] | None,
        small | st.none(),
        [1, None, 2],
        RootModel[Annotated[int, Sum]](3),
    ),
]


@pytest.mark.parametrize(("annotation", "values", "parts", "expected"), RULES)
async def test_a_rule_gives_the_known_answer_with_no_model(annotation, values, parts, expected):
    assert (await fold([{"x": x} for x in parts], holder(annotation))).x == expected


@pytest.mark.parametrize(("annotation", "values"), [row[:2] for row in RULES])
def test_a_rule_is_associative_and_leaves_its_parts_alone(annotation, values):
    merge = combiner(holder(annotation))

    async def groupings(a, b, c):
        return (
            await merge(await merge(a, b), c),
            await merge(a, await merge(b, c)),
            await merge(a, b, c),
        )

    @settings(max_examples=40)
    @given(st.tuples(values, values, values))
    def check(triple):
        parts = [merge.type(x=x) for x in triple]
        before = repr(parts)
        left, right, flat = asyncio.run(groupings(*parts))
        assert left == right == flat
        assert repr(parts) == before

    check()


class Mixed(BaseModel):
    """Merge."""

    total: Annotated[int, Sum]
    order: Annotated[list[int], Concat]
    ids: Annotated[set[int], Distinct]
    count: Annotated[int, Count("ids")]
    worst: Annotated[list[Bug], Top(3, by="severity")]
    tallies: Annotated[list[Tally], ByKey("key")]
    last: Annotated[int, Last]
    prose: str


@settings(max_examples=60)
@given(
    st.lists(st.tuples(small, bugs, tallies), min_size=2, max_size=20),
    st.sampled_from(["balanced", "stable", "left"]),
    st.integers(2, 8),
    st.integers(),
)
def test_any_tree_and_schedule_gives_the_sequential_ruled_fields(rows, shape, fan_in, seed):
    parts = [
        Mixed(total=n, order=[i], ids={n}, count=1, worst=w, tallies=[t], last=i, prose="")
        for i, (n, w, t) in enumerate(rows)
    ]
    rng = random.Random(seed)
    model = FunctionModel(lambda request: asyncio.sleep(rng.random(), {"prose": str(rng.random())}))
    merge = combiner(Mixed, model=model)
    sequential = functools.reduce(lambda a, b: in_virtual_time(merge(a, b)), parts)
    run = fold(
        parts, merge, leaf=lambda p: asyncio.sleep(rng.random(), p), shape=shape, fan_in=fan_in
    )
    folded = in_virtual_time(run)
    assert folded.model_dump(exclude={"prose"}) == sequential.model_dump(exclude={"prose"})
    assert folded.order == list(range(len(rows)))
    assert folded.count == len({n for n, _, _ in rows})


async def test_stored_enum_values_still_order_by_declaration():
    class Parcel(BaseModel):
        model_config = ConfigDict(use_enum_values=True)
        size: Annotated[Size, Max]

    assert (await fold([{"size": 1}, {"size": 9}], Parcel)).size == 1


async def test_nan_is_refused_where_it_would_depend_on_the_order():
    with pytest.raises(InputError, match="NaN"):
        await fold([{"x": 1.0}, {"x": math.nan}], holder(Annotated[float, Max]))


class Loop(BaseModel):
    n: Annotated[int, Sum]
    next: "Loop | None"


class Plain(TypedDict):
    n: Annotated[int, Sum]


ids = Annotated[set[int], Distinct]
REFUSALS = [
    (holder(int), "x is a number with no rule"),
    (holder(float | None), "number with no rule"),
    (holder(list[Bug]), "holds a number with no rule"),
    (holder(dict[str, Decimal]), "holds a number with no rule"),
    (holder(Counter[str]), "number with no rule"),
    (holder(Annotated[list[Bug], Group]), r"x\[...\].id is a number"),
    (holder(Annotated[str, Sum]), "does not fit str"),
    (holder(Annotated[bool, Sum]), "does not fit"),
    (holder(Annotated[dict[str, str], Sum]), "does not fit"),
    (holder(Annotated[int, Concat]), "does not fit"),
    (holder(Annotated[tuple[int, int], Concat]), "does not fit"),
    (holder(Annotated[str, Distinct]), "does not fit"),
    (holder(Annotated[list[int], Max]), "no order"),
    (holder(Annotated[int | str, Max]), "no order"),
    (holder(Annotated[list[Bug], Top(3)]), "no order"),
    (holder(Annotated[list[Bug], Top(3, by="size")]), "field 'size'"),
    (holder(Annotated[list[int], Top]), "needs arguments"),
    (holder(Annotated[list[str], Group]), "list of one Pydantic model"),
    (holder(Annotated[list[Tally], ByKey("name")]), "no field 'name'"),
    (holder(Annotated[int, Count("nothing")]), "not a collection"),
    (holder(Annotated[str, Count("y")], y=ids), "needs an int"),
    (holder(Annotated[int, Sum, Field(le=9)]), "only grows"),
    (holder(Annotated[conint(lt=9) | None, Sum]), "only grows"),
    (holder(Annotated[dict[str, Annotated[int, Field(le=9)]], Sum]), "only grows"),
    (holder(Annotated[list[int], Concat, Field(max_length=9)]), "only grows"),
    (holder(Annotated[list[Tally], ByKey("key"), Field(max_length=9)]), "only grows"),
    (holder(Annotated[int, Count("y"), Field(le=9)], y=ids), "only grows"),
    (holder(Annotated[list[int], Top(5), Field(max_length=3)]), "max_length"),
    (holder(Annotated[int, Sum, Max]), "not associative together"),
    (holder(Annotated[list[Tally], ByKey("key"), Top(3, by="n")]), "not associative together"),
    (holder(Annotated[int, Count("y")], y=Annotated[list[int], Top(3)]), "not associative"),
    (holder(Annotated[int, Count("y")], y=list[str]), "which the model writes"),
    (holder(Annotated[list[holder(Total)], ByKey("x")]), "key of ByKey"),
    (holder(list[Tally]), "could not apply"),
    (holder(Annotated[int, Sum] | str), "could not apply"),
    (holder(Plain), "could not apply"),
    (holder(Annotated[list[Tally], Judged]), "Judged"),
    (holder(Annotated[str, Hidden]), "must see"),
    (holder(Annotated[list[holder(Annotated[list[Named], Group])], Group]), "both levels"),
    (Loop, "recursive"),
    (holder(Annotated[list[str], max]), "bare function"),
    (create_model("Holder", x=(list[str], Distinct)), "as its default"),
]


@pytest.mark.parametrize(("cls", "message"), REFUSALS)
def test_a_type_that_could_not_be_trusted_is_refused(cls, message):
    with pytest.raises(UsageError, match=message):
        combiner(cls)


async def test_distinct_goes_by_equality():
    class Order(BaseModel):
        price: Decimal
        buyer: str = Field(exclude=True)

    orders = [Order(price=p, buyer=b) for p, b in [("1.0", "a"), ("1.00", "a"), ("1.0", "b")]]
    cls = holder(Annotated[Sequence[Order], Distinct])
    assert (await fold([{"x": [order]} for order in orders], cls)).x == [orders[0], orders[2]]


async def test_rules_also_apply_to_a_value_that_meets_no_other():
    entry = holder(str, ids=Annotated[list[int], Distinct], n=Annotated[int, Count("ids")])
    cls = holder(Annotated[dict[str, list[int]], Top(2)], y=Annotated[list[entry], ByKey("x")])
    part = {"x": {"a": [1, 3, 2]}, "y": [{"x": "k", "ids": [1, 1], "n": 0}]}
    tidy = {"x": {"a": [3, 2]}, "y": [{"x": "k", "ids": [1], "n": 1}]}
    assert (await fold([part], cls)).model_dump() == tidy
    merge = combiner(cls, model=FunctionModel(pytest.fail))
    assert (await merge(part, {"x": {}, "y": []})).model_dump() == tidy

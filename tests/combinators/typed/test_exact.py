import dataclasses
import enum
import math
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import BaseModel, computed_field, create_model
from typing_extensions import TypedDict

from agent_turn import InputError, Turn, UsageError
from agent_turn.testing import RandomModel
from combinators import Concat, Distinct, Max, Min, Rule, Sum, Top, combiner, fold


def holder(annotation, **more):
    return create_model("Holder", x=annotation, **more)


async def folded(annotation, *values):
    return (await fold([{"x": value} for value in values], holder(annotation))).x


@pytest.mark.parametrize(
    ("annotation", "bad"), [(float, math.nan), (dict[str, float], {"a": math.nan})]
)
def test_nan_under_sum_is_refused_before_any_request(annotation, bad):
    merge = combiner(holder(Annotated[annotation | None, Sum], text=str), model=RandomModel())
    with pytest.raises(InputError, match="NaN"):
        fold([{"x": None, "text": "a"}, {"x": bad, "text": "b"}], merge)


async def test_infinities_that_would_add_to_nan_are_refused():
    with pytest.raises(InputError, match="NaN"):
        await folded(Annotated[float, Sum], math.inf, -math.inf)


class Urgency(enum.IntEnum):
    HIGH = 3
    LOW = 1


class Weight(float, enum.Enum):
    HIGH = 0.9
    LOW = 0.1


class ByLength(enum.StrEnum):
    HIGH = "a long one"
    LOW = "short"

    def __lt__(self, other):
        return len(self) < len(other)


class Declared(enum.StrEnum):
    LOW = "low"
    HIGH = "high"


@pytest.mark.parametrize("kind", [Urgency, Weight, ByLength, Declared])
async def test_an_enum_goes_by_its_own_order_or_else_by_declaration(kind):
    both = kind.LOW, kind.HIGH
    assert await folded(Annotated[kind, Max], *both) is kind.HIGH
    assert await folded(Annotated[kind, Min], *both) is kind.LOW
    for top in (Top(1), Top(1, by=lambda member: member)):
        assert await folded(Annotated[list[kind], top], [kind.LOW], [kind.HIGH]) == [kind.HIGH]


async def test_a_literal_of_numbers_goes_by_their_size():
    assert await folded(Annotated[Literal[5, 3, 1], Max], 1, 5, 3) == 5


async def test_a_left_fold_of_built_in_rules_reads_each_element_a_few_times():
    hashed = 0

    class Id(BaseModel):
        n: int

        def __hash__(self):
            nonlocal hashed
            hashed += 1
            return self.n

    cls = holder(Annotated[list[Id], Distinct], order=Annotated[list[int], Concat])
    parts = [cls(x=[Id(n=n % 900)], order=[n]) for n in range(1000)]
    merged = await fold(parts, cls, shape="left")
    assert ([one.n for one in merged.x], merged.order) == (list(range(900)), list(range(1000)))
    assert hashed < 20 * len(parts)


def test_a_left_fold_stays_sequential_where_the_grouping_could_matter():
    for cls in (holder(Annotated[str, Rule(max)]), holder(str)):
        merge = combiner(cls, model=RandomModel())
        assert fold([{"x": "a"}] * 9, merge, shape="left", fan_in=2).plan().depth == 8


@pydantic.dataclasses.dataclass
class Box:
    side: int

    @computed_field(alias="Area")
    @property
    def area(self) -> int:
        return self.side**2


class Stock(BaseModel):
    boxes: Annotated[list[Box], Concat]

    @computed_field
    @property
    def size(self) -> int:
        return len(self.boxes)


@pytest.mark.parametrize("by_alias", [False, True])
async def test_a_dump_with_computed_fields_is_a_valid_part_and_a_valid_input(by_alias):
    dump = Stock(boxes=[Box(2)]).model_dump(by_alias=by_alias)
    assert (await fold([dump, dump], Stock)).size == 2
    await Turn(Stock, str, instructions="Describe.", model=(model := RandomModel()))(dump)
    assert model.requests[0].input["size"] == 1
    with pytest.raises(InputError, match="colour"):
        fold([dump, {**dump, "colour": "red"}], Stock)


@dataclasses.dataclass
class Pair:
    total: Annotated[int, Sum]
    text: str


class Row(TypedDict):
    total: Annotated[int, Sum]


@pytest.mark.parametrize("cls", [Pair, Row, Box, dict, list[int]])
def test_a_class_that_is_no_pydantic_model_is_refused_as_such(cls):
    with pytest.raises(UsageError, match="not a Pydantic model"):
        fold([1, 2], cls)

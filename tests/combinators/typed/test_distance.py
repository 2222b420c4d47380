import math
from dataclasses import dataclass
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict

from combinators import Distinct, Group, Sum
from combinators.laws import distance


class Theme(BaseModel):
    name: str
    ids: Annotated[set[int], Distinct]


class Report(BaseModel):
    total: Annotated[int, Sum] = 1000
    themes: Annotated[list[Theme], Group] = []
    text: str = ""
    inner: "Report | None" = None


@dataclass
class Point:
    x: float
    y: float


def grouped(*groups):
    return Report(themes=[Theme(name=str(ids), ids=ids) for ids in groups])


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (0.1, 0.3, 0.2),
        (100, 80, 0.2),
        (math.nan, math.nan, 0),
        (math.nan, 1.0, 1),
        (math.inf, 1e308, 1),
        (True, False, 1),
        (None, 0, 1),
        ("Red kite", "red  kite", 0.001),
        ("red kite", "kite red", 1 / 3),
        ("red kite", "barn owl", 1),
        ("红色的鸟", "红色的鱼", 2 / 7),
        ({1, 2, 3}, {2, 3, 4}, 0.5),
        (["a", "b", "c", "d"], ["a", "c", "d"], 0.25),
        (["a", "b"], ["b", "a"], 1),
        (list(range(100)), list(range(1, 101)), 0.01),
        ({"a": 1, "b": 0.5}, {"a": 1, "b": 0.25}, 0.25),
        ({"a": 1}, {"a": 1, "b": 1}, 0.5),
        (Point(0, 0), Point(0.1, 0.4), 0.4),
        (Report(total=1000), Report(total=1001), 1),
        (Report(inner=Report(text="a")), Report(inner=Report(text="b")), 1),
        (Report(inner=Report()), Report(), 1),
        (grouped({1, 2}, {3}), grouped({3}, {2, 1}), 0),
        (grouped({1, 2}, {3}), grouped({1}, {2, 3}), 0.4),
    ],
)
def test_known_distances(a, b, expected):
    assert distance(a, b) == pytest.approx(expected)


values = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.frozensets(st.integers(0, 5)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.integers(0, 2), inner),
)


@given(values, values)
def test_a_distance_is_symmetric_and_between_0_and_1(a, b):
    assert distance(a, a) == 0
    assert 0 <= distance(a, b) <= 1
    assert distance(a, b) == pytest.approx(distance(b, a))


def test_extra_fields_count():
    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")
        name: str

    assert distance(Open(name="a", more="x"), Open(name="a", more="y")) == 1

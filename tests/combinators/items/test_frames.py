"""Frames and columns of pandas, Polars and Arrow as the items of every combinator and recipe."""

import operator
from datetime import datetime
from typing import Annotated

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import BaseModel

from agent_turn import InputError, Turn, scope
from agent_turn.testing import RandomModel
from combinators import Concat, Sum, fold, pmap, unfold
from combinators.recipes import KeywordIndex, research, search, sort, summarize, themes, top_k

COLUMNS = {"count": list(range(50)), "text": [f"Ticket {n} is late." for n in range(50)]}
ROWS = [{"count": n, "text": f"Ticket {n} is late."} for n in range(50)]
KINDS = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]


class Tally(BaseModel):
    count: Annotated[int, Sum]
    text: Annotated[str, Concat]


@pytest.fixture(params=KINDS, ids=lambda kind: f"{kind.__module__}.{kind.__name__}")
def frame(request):
    with scope(model=RandomModel()):
        yield request.param(COLUMNS)


def items_of(given):
    return pmap(given, lambda item: item).wait()


def test_a_frame_is_its_rows_and_a_column_its_values(frame):
    assert items_of(frame) == ROWS
    assert items_of(frame["text"]) == COLUMNS["text"]
    assert fold(frame, Tally).wait().count == fold(frame["count"], operator.add).wait() == 1225
    assert unfold(None, lambda node: frame if node is None else None).wait() == ROWS


def test_recipes_over_items_take_its_rows(frame):
    assert themes(frame).wait().total == 50
    assert sorted(sort(frame, "latest").wait(), key=operator.itemgetter("count")) == ROWS
    assert top_k(frame, 1, "latest").wait()[0] in ROWS


@pytest.mark.parametrize(
    "start",
    [
        summarize,
        KeywordIndex,
        lambda frame: search(frame, "late"),
        lambda frame: research("Why?", retrieve=lambda query: frame, depth=0).wait(),
    ],
)
def test_recipes_over_texts_refuse_a_frame_and_name_the_fix(frame, start):
    with pytest.raises(InputError, match=r'frame\["text"\]'):
        start(frame)


@pytest.mark.parametrize("kind", [pd.Series, pd.Index, pd.array, pl.Series, pa.array])
def test_a_blank_cell_of_a_column_of_texts_keeps_its_number(kind):
    index = KeywordIndex(kind(["Puffins nest.", None, "Terns dive."]))
    assert [excerpt.source for excerpt in index("terns")] == ["text 3"]


def test_every_kind_of_blank_is_none_and_numbers_are_python_s_own():
    frame = pd.DataFrame(
        {
            "whole": pd.array([2**60 + 1, None], dtype="Int64"),
            "real": [1.5, np.nan],
            "flag": pd.array([True, None]),
            "when": pd.to_datetime(["2020-01-01", None]),
            "kind": pd.Categorical(["a", None]),
        }
    )
    full = {
        "whole": 2**60 + 1,
        "real": 1.5,
        "flag": True,
        "when": datetime(2020, 1, 1),
        "kind": "a",
    }
    first, second = items_of(frame)
    assert (first, second) == (full, dict.fromkeys(full))
    assert (type(first["whole"]), type(first["flag"])) == (int, bool)
    assert items_of(pl.DataFrame({"inner": [{"xs": [float("nan")]}]})) == [
        {"inner": {"xs": [None]}}
    ]


def test_a_turn_does_not_take_a_frame_for_a_list(frame):
    with pytest.raises(InputError, match="list of its columns"):
        Turn(dict[str, list[object]], str, instructions="Read.")({"all": frame})


def test_an_index_of_labels_is_part_of_each_row():
    cities = pd.DataFrame({"people": {"Oslo": 7}})
    assert items_of(cities) == [{"index": "Oslo", "people": 7}]
    frame = pd.DataFrame(COLUMNS)
    assert items_of(frame.set_index("count")) == ROWS
    assert items_of(frame.set_index("count", drop=False)) == ROWS
    assert items_of(frame[frame["count"] > 47]) == ROWS[48:]


def test_arrays_stay_arrays_and_a_model_can_read_them():
    vectors = pd.Series([np.array([1, 2]), np.array([3, 4])])
    assert fold(vectors, operator.add).wait().tolist() == [4, 6]
    with scope(model=(model := RandomModel())):
        themes(vectors.to_frame("tags")).wait()
    assert '{"tags": [1, 2]}' in str(model.requests[0].input)


def test_what_has_no_clear_rows_is_refused():
    with pytest.raises(InputError, match="collect"):
        items_of(pl.DataFrame(COLUMNS).lazy())
    with pytest.raises(InputError, match="'a' 2 times"):
        items_of(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def test_periods_and_intervals_are_their_text():
    month = pd.to_datetime(pd.Series(["2024-03-05", None])).dt.to_period("M")
    frame = pd.DataFrame({"month": month, "band": pd.cut([3, 7], [0, 5, 10])})
    assert pmap(frame, lambda row: row).wait() == [
        {"month": "2024-03", "band": "(0, 5]"},
        {"month": None, "band": "(5, 10]"},
    ]

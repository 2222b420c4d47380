"""Data frames and their columns, from any library that narwhals knows, as plain Python values."""

import sys
from collections.abc import Iterator
from typing import Any

from agent_turn import InputError


def is_frame(items: object) -> bool:
    """Whether `items` is a table of rows and columns."""
    return hasattr(_opened(items), "columns")


def contents(items: object) -> Iterator[Any] | None:
    """A frame's rows as dicts, or a column's values. None if `items` is neither.

    Iterating a frame itself would give its columns. Every kind of blank cell comes out as None.
    """
    if (opened := _opened(items)) is None:
        return None
    if hasattr(opened, "to_list"):
        return map(_plain, opened.to_list())
    if hasattr(opened, "iter_rows"):
        return map(_plain, opened.iter_rows(named=True))
    raise InputError(
        f"This {type(items).__name__} is a query that has not run. Collect it into a pandas, "
        "Polars or Arrow frame first, as with .collect()."
    )


def _opened(items: object) -> Any:
    """The narwhals frame or series around `items`, or None."""
    if type(items).__module__ == "builtins":  # Most input is, and narwhals is slow to import.
        return None
    import narwhals

    try:
        opened = narwhals.from_native(_known(items), pass_through=True, allow_series=True)
    except narwhals.exceptions.DuplicateError as error:
        names = " ".join(str(error).split())
        raise InputError(f"A row could not hold every column. {names}. Rename them.") from None
    is_known = isinstance(opened, narwhals.DataFrame | narwhals.LazyFrame | narwhals.Series)
    return opened if is_known else None


def _known(items: Any) -> Any:
    """The same data in a form that narwhals knows, and of which it shows everything."""
    if arrow := sys.modules.get("pyarrow"):
        if isinstance(items, arrow.RecordBatch):
            return arrow.table(items)
        if isinstance(items, arrow.Array):
            return arrow.chunked_array([items])
    if pandas := sys.modules.get("pandas"):
        if isinstance(items, pandas.Index | pandas.api.extensions.ExtensionArray):
            return pandas.Series(list(items), dtype=object)
        if isinstance(items, pandas.DataFrame):
            return _with_index(items)
    return items


def _with_index(frame: Any) -> Any:
    """A pandas index holds data, such as the keys of a groupby, unless it only numbers the rows."""
    levels = [
        level
        for level, name in enumerate(frame.index.names)
        if name not in frame.columns
        if name is not None or frame.index.get_level_values(level).dtype.kind not in "iu"
    ]
    return frame.reset_index(levels) if levels and len(frame) else frame


def _plain(cell: Any) -> Any:
    if type(cell) is dict:
        return {name: _plain(value) for name, value in cell.items()}
    if type(cell) is list:
        return list(map(_plain, cell))
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if numpy and isinstance(cell, numpy.integer | numpy.floating | numpy.bool_):
        cell = cell.item()
    if numpy and isinstance(cell, numpy.datetime64) and numpy.isnat(cell):
        return None
    if pandas and isinstance(cell, pandas.Period | pandas.Interval):
        return str(cell)  # As `to_period` and `cut` make them. Nothing else can write them.
    is_blank = pandas and (cell is pandas.NA or cell is pandas.NaT)
    return None if is_blank or (isinstance(cell, float) and cell != cell) else cell

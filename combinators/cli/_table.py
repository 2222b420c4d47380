"""Printing rows, as JSON Lines or as CSV that a spreadsheet reads as data."""

import csv
import io
import re
import sys
from collections.abc import Sequence
from typing import Any

from combinators.cli._terminal import show
from combinators.documents._reading import write_json

_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
"""How a cell starts if a spreadsheet may run it. The last four are the signs at full width."""
_NEGATIVE = re.compile(r"-[\d.,]+(e[-+]?\d+|%)?", re.IGNORECASE)


def show_json_lines(rows: Sequence[dict[str, Any]]) -> None:
    for row in rows:
        print(write_json(row, ensure_ascii=True))
    sys.stdout.flush()


def show_csv(columns: Sequence[str], rows: Sequence[dict[str, Any]]) -> None:
    """Every cell is quoted, since a spreadsheet may split at semicolons and tabs too."""
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    if sys.stdout.isatty():
        show(text.getvalue().removesuffix("\n"))
    else:  # CSV has no escapes, so a file gets each character as it is.
        sys.stdout.buffer.write(text.getvalue().encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()


def _cell(value: object) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else write_json(value, ensure_ascii=False)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE.fullmatch(text) else text

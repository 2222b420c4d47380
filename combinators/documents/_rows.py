"""A row as a text: one line for each of its values, so that a span can point into it."""

import json
from collections.abc import Iterator
from typing import Any


def lines_of(data: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """The label and the text of each value in JSON data, as in `("customer.name: ", "Ann")`."""
    if data and isinstance(data, dict | list):
        for key, member in data.items() if isinstance(data, dict) else enumerate(data):
            yield from lines_of(member, (*path, str(key)))
    else:
        is_text = isinstance(data, str) and data.strip()
        yield f"{'.'.join(path)}: " if path else "", data if is_text else json.dumps(data)

"""The values of a JSON Lines file, or of a JSON array."""

import json
from typing import Any

from agent_turn import InputError
from combinators.documents._reading.content import Segment
from combinators.documents._reading.notes import Notify
from combinators.documents._reading.numbers import parse_float
from combinators.documents._reading.options import Reading

MAX_DEPTH = 200
"""How deeply arrays and objects may be nested. Pydantic cannot write much deeper ones."""


def read_json_lines(name: str, text: str, how: Reading) -> list[Segment]:
    if text.lstrip().partition("\n")[0].rstrip() in ("[", "{"):
        option = how.option("format", "json")
        raise InputError(f"{name} has a value over several lines. For JSON, pass {option}.")
    lines = enumerate(text.split("\n"), 1)  # Not splitlines: a string may hold U+2028.
    return [Segment(number, _parse(name, line, number)) for number, line in lines if line.strip()]


def read_json(name: str, text: str, note: Notify) -> list[Segment]:
    value = _parse(name, text, 1)
    if isinstance(value, dict):
        match list(value.values()):
            case [list() as wrapped]:
                value = wrapped
            case _:
                note(f"{name}: one object and not an array, so it is one item.")
    return [Segment(*each) for each in enumerate(value if isinstance(value, list) else [value], 1)]


def _parse(name: str, text: str, line: int) -> Any:
    try:
        value = json.loads(text, object_pairs_hook=_object, parse_float=parse_float)
        _check_depth(value)
        json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        line += error.lineno - 1
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except UnicodeEncodeError:
        cause = "a \\u escape is half of a surrogate pair"
    except RecursionError:
        raise InputError(
            f"{name}, line {line}, is nested too deeply: over {MAX_DEPTH} levels of arrays and "
            "objects. Flatten it."
        ) from None
    except ValueError as error:
        cause = str(error)
    else:
        return value
    raise InputError(f"{name}, line {line}, is not valid JSON: {cause}.")


def _check_depth(value: object, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise RecursionError
        for member in value.values() if isinstance(value, dict) else value:
            _check_depth(member, depth + 1)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) is not value and fields[key] != value:
            raise ValueError(f"the key {key!r} has two values")
    return fields

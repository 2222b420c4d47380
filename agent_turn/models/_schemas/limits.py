"""Limits in a schema that becomes a grammar: those it cannot hold, and those it must not."""

import json
import math
from dataclasses import dataclass
from typing import Any

from agent_turn.models._schemas.reshape import noted, rewritten
from agent_turn.models._schemas.restore import Schema

_CHARACTERS_PER_VALUE = 12
_LENGTHS = ("minItems", "maxItems")
_LEAST_SLACK = 32
"""Characters. A text that is cut must still be too long once its white space is stripped."""
_LONGEST_TEXT = 2000
"""llama.cpp refuses a grammar that counts this far."""


def loosened(schema: Schema) -> Any:
    """The schema with room beyond each `maxLength`, and the real limit in words.

    A grammar closes a text at its limit, even within a number, and the answer would validate. With
    this one, a text that was stopped is too long, so it is asked for again. Some limit stays, since
    a small model can repeat itself for ever.
    """

    def loosen(node: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(node.get("maxLength"), int):
            return node
        real = node.pop("maxLength")
        if (loose := real + max(real // 2, _LEAST_SLACK)) < _LONGEST_TEXT:
            node["maxLength"] = loose
        return noted(node, f"At most {real} characters.")

    return rewritten(schema, loosen)


@dataclass
class Allowance:
    """What is left for one request. What does not fit is said in words, and still validated."""

    enum_values: float
    """A long value counts as several."""
    list_items: float = math.inf
    """The limits on the lengths of lists, added up. Those of nested lists multiply."""

    def fit(self, schema: Schema, repeats: int = 1) -> Schema:
        """`schema` must have no references."""
        fitted: dict[str, Any] = dict(schema)
        if values := schema.get("enum"):
            size = sum(math.ceil(len(str(value)) / _CHARACTERS_PER_VALUE) for value in values)
            is_kept = size <= self.enum_values or len(values) == 1  # That can be a union's tag.
            if is_kept:
                self.enum_values -= size
            else:
                del fitted["enum"]
            # litellm drops an enum of integers on the way to some Gemini models.
            if not is_kept or schema.get("type") != "string":
                fitted = noted(fitted, f"One of {json.dumps(values, ensure_ascii=False)}.")
        if lengths := {key: schema[key] for key in _LENGTHS if key in schema}:
            size = repeats * max(1, *lengths.values())
            if size <= self.list_items:
                self.list_items -= size
                repeats = size
            else:
                rest = {key: part for key, part in fitted.items() if key not in lengths}
                fitted = noted(rest, json.dumps(lengths))
        if "items" in schema:
            fitted["items"] = self.fit(schema["items"], repeats)
        if "anyOf" in schema:
            fitted["anyOf"] = [self.fit(option, repeats) for option in schema["anyOf"]]
        if fields := schema.get("properties"):
            fitted["properties"] = {name: self.fit(each, repeats) for name, each in fields.items()}
        return fitted

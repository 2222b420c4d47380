"""Random data that fits a JSON Schema."""

import math
import random
import uuid
from collections.abc import Mapping
from typing import Any

from agent_turn._errors import UsageError

Schema = Mapping[str, Any]

_WORDS = ("amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heron", "inlet", "larch")
_FORMATS = {
    "date": "2020-01-{:02}",
    "date-time": "2020-01-{:02}T12:00:00Z",
    "time": "12:{:02}:00",
    "duration": "P{}D",
    "email": "user{}@example.com",
    "uri": "https://example.com/{}",
    "ipv4": "192.0.2.{}",
}
_DEEP = 6
"""From this depth on, data is as small as the schema allows, so that recursive types end."""


def invent(schema: Schema, rng: random.Random) -> Any:
    """Random JSON data that fits a schema, for a fake model or server to answer with.

    Args:
        schema: A JSON Schema. Its types and bounds are kept, but a `pattern` is not matched.
        rng: The source of every choice, so that one seed gives the same data.
    """
    return _Inventor(schema.get("$defs", {}), rng).any(schema, 0)


class _Inventor:
    def __init__(self, definitions: Mapping[str, Schema], rng: random.Random) -> None:
        self.definitions = definitions
        self.rng = rng

    def any(self, schema: Schema, depth: int) -> Any:
        if depth > 10 * _DEEP:
            raise UsageError("No finite answer was found for this recursive schema.")
        if "$ref" in schema:
            return self.any(self.definitions[schema["$ref"].rpartition("/")[2]], depth)
        if "const" in schema:
            return schema["const"]
        if "enum" in schema:
            return self.rng.choice(schema["enum"])
        if options := schema.get("anyOf") or schema.get("oneOf"):
            if depth >= _DEEP:
                options = [option for option in options if "$ref" not in option] or options
            options = [option for option in options if "pattern" not in option] or options
            return self.any(self.rng.choice(options), depth)
        match schema.get("type"):
            case "object":
                return self.object(schema, depth + 1)
            case "array":
                return self.array(schema, depth + 1)
            case "integer" | "number":
                return self.number(schema)
            case "boolean":
                return self.rng.random() < 0.5
            case "null":
                return None
        return self.string(schema)

    def size(self, least: int, most: int | None, depth: int) -> int:
        if depth >= _DEEP:
            return least
        return self.rng.randint(least, least + 3 if most is None else min(most, least + 3))

    def object(self, schema: Schema, depth: int) -> dict[str, Any]:
        if "properties" in schema:
            return {
                name: self.any(member, depth)
                for name, member in schema["properties"].items()
                if depth < _DEEP or name in schema.get("required", ())
            }
        values = schema.get("additionalProperties")
        size = self.size(schema.get("minProperties", 0), schema.get("maxProperties"), depth)
        # Without a schema for the keys, digits suit both dict[str, ...] and dict[int, ...].
        keys = self.distinct(schema.get("propertyNames", {"type": "integer"}), size, depth)
        return {str(k): self.any(values if isinstance(values, dict) else {}, depth) for k in keys}

    def array(self, schema: Schema, depth: int) -> list[Any]:
        if "prefixItems" in schema:
            return [self.any(item, depth) for item in schema["prefixItems"]]
        item = schema.get("items", {})
        size = self.size(schema.get("minItems", 0), schema.get("maxItems"), depth)
        if schema.get("uniqueItems"):
            return self.distinct(item, size, depth)
        return [self.any(item, depth) for _ in range(size)]

    def distinct(self, schema: Schema, size: int, depth: int) -> list[Any]:
        drawn = [self.any(schema, depth) for _ in range(20 * size)]
        return list({repr(item): item for item in drawn}.values())[:size]

    def number(self, schema: Schema) -> float:
        low = schema.get("minimum", schema.get("exclusiveMinimum"))
        high = schema.get("maximum", schema.get("exclusiveMaximum"))
        if low is None:
            low = 0 if high is None or high > 0 else high - 100
        if high is None:
            high = low + 100
        step = schema.get("multipleOf", 1 if schema["type"] == "integer" else None)
        if step is None:
            return self.rng.uniform(low, high)
        first = (
            math.floor(low / step) + 1 if "exclusiveMinimum" in schema else math.ceil(low / step)
        )
        last = math.ceil(high / step) - 1 if "exclusiveMaximum" in schema else high // step
        multiple: float = self.rng.randint(first, int(last)) * step
        return multiple

    def string(self, schema: Schema) -> str:
        form = schema.get("format", "")
        if form in _FORMATS:
            return _FORMATS[form].format(self.rng.randint(1, 28))
        if form.startswith("uuid"):
            return str(uuid.UUID(int=self.rng.getrandbits(128), version=4))
        text = " ".join(self.rng.choices(_WORDS, k=self.rng.randint(1, 4)))
        return text.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]

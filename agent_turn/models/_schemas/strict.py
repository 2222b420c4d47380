"""Schemas for OpenAI's strict mode, without which it does not hold a reply to its schema."""

import json
from collections.abc import Iterator
from typing import Any

from agent_turn.models._schemas.reshape import noted
from agent_turn.models._schemas.restore import OMITTED, Schema

MOST_ENUM_VALUES = 1000
_MOST_FIELDS = 5000
_MOST_LEVELS = 10
# Strict mode refuses these on some models or with some values.
_SAID = ("default", "pattern", "minLength", "maxLength")


def all_required(schema: Schema) -> Schema:
    """A schema without references, in which null stands for a field that is left out."""
    made: dict[str, Any] = {key: part for key, part in schema.items() if key not in _SAID}
    if said := {key: schema[key] for key in _SAID if key in schema}:
        made = noted(made, json.dumps(said, ensure_ascii=False))
    if "items" in schema:
        made["items"] = all_required(schema["items"])
    if "anyOf" in schema:
        made["anyOf"] = [all_required(option) for option in schema["anyOf"]]
    if schema.get("properties"):
        fields = {name: all_required(each) for name, each in schema["properties"].items()}
        omitted = []
        for name, each in fields.items():
            options = each.get("anyOf", [each])
            takes_null = any(option.get("type") == "null" for option in options)
            if name not in schema.get("required", ()) and not takes_null:
                fields[name] = {"anyOf": [*options, {"type": "null"}]}
                omitted.append(name)
        made |= {"properties": fields, "required": list(fields), OMITTED: omitted}
    return made


def strict_format(schema: dict[str, Any]) -> dict[str, Any]:
    """The fields of a response format. A schema beyond strict mode's limits is only shown."""
    parts = list(_parts(schema, 0))
    objects = [(part, level) for part, level in parts if part.get("type") == "object"]
    is_open = any("properties" not in p or p.get("additionalProperties") for p, _ in objects)
    if (
        is_open
        or any(level > _MOST_LEVELS for _, level in objects)
        or sum(len(part["properties"]) for part, _ in objects) > _MOST_FIELDS
        or sum(len(part.get("enum", ())) for part, _ in parts) > MOST_ENUM_VALUES
    ):
        return {"schema": schema}
    for part, _ in objects:
        part.update(additionalProperties=False, required=list(part["properties"]))
    return {"schema": schema, "strict": True}


def _parts(schema: dict[str, Any], level: int) -> Iterator[tuple[dict[str, Any], int]]:
    """The schema and each one inside it, with the number of objects down to it."""
    level += schema.get("type") == "object"
    yield schema, level
    items = [schema["items"]] if "items" in schema else []
    for part in (*items, *schema.get("anyOf", ()), *schema.get("properties", {}).values()):
        yield from _parts(part, level)

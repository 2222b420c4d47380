"""From what a model wrote to the data that a schema describes.

A model may encode a list or an object twice. It may also have been shown a reshaped schema, in
which the keywords below mark each part that has to be changed back.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from agent_turn._data import read_json, write_json

Schema = Mapping[str, Any]

PAIRS = "x-agent-turn-pairs"
"""On an array of `key` and `value` entries that stands for an object."""
TEXT = "x-agent-turn-text"
"""On a string that holds JSON."""
NAMES = "x-agent-turn-names"
"""On an object: the true names of its renamed fields."""
REST = "x-agent-turn-rest"
"""On an object: the field whose entries are the object's own further fields."""
OMITTED = "x-agent-turn-omitted"
"""On an object: the fields in which null means that the field is left out."""


def restore(data: Any, schema: Schema, *, unfinished: bool = False) -> Any:
    """`data` in the shape of the original schema. What does not fit is left for validation."""
    return _Restorer(schema.get("$defs", {}), unfinished).any(data, [schema])


def restore_text(arguments: str, schema: Schema, *, is_cut: bool = False) -> str:
    """The same for JSON text, which comes back untouched unless something had to change.

    Text that `is_cut` at the output limit is read as far as it goes, since a batch can use that.
    """
    try:
        data = read_json(arguments, is_cut=is_cut)
        restored = {} if data is None else restore(data, schema)
        return arguments if restored == data else write_json(restored)
    except (ValueError, RecursionError):
        return arguments


def for_validation(data: Any, schema: Schema) -> str:
    """What `read_json` gave, restored, as the text from which Pydantic makes what the model meant.

    Pydantic reads every JSON number with a point through a float, and refuses null for a field
    that has a default. In `schema`, a Decimal has the type "decimal". Raises ValueError for a
    number that its field cannot hold.
    """
    restorer = _ForValidation(schema.get("$defs", {}), unfinished=False)
    return json.dumps({} if data is None else restorer.any(data, [schema]))


def is_pair(entry: object) -> bool:
    return isinstance(entry, dict) and entry.keys() == {"key", "value"}


class _Restorer:
    """Each method takes all the schemas that could apply, since a union leaves several."""

    def __init__(self, definitions: Mapping[str, Schema], unfinished: bool) -> None:
        self.definitions = definitions
        self.unfinished = unfinished

    def any(self, data: Any, schemas: Iterable[Any]) -> Any:
        if not isinstance(data, str | list | dict):
            return data
        options = [option for schema in schemas for option in self.options(schema, ())]
        if isinstance(data, str):
            return self.string(data, options)
        if isinstance(data, list):
            return self.array(data, _allowing("array", options))
        return self.object(data, _allowing("object", options))

    def options(self, schema: Any, inside: tuple[str, ...]) -> Iterator[Schema]:
        if not isinstance(schema, Mapping):
            yield from [{}] if schema else []
        elif reference := schema.get("$ref"):
            if reference not in inside:
                target = self.definitions.get(reference.rpartition("/")[2], {})
                yield from self.options(target, (*inside, reference))
        elif branches := schema.get("anyOf") or schema.get("oneOf"):
            for branch in branches:
                yield from self.options(branch, inside)
        else:
            yield schema

    def string(self, text: str, options: list[Schema]) -> Any:
        strings = _allowing("string", options)
        if not options or not all(TEXT in option for option in strings):
            return text
        try:
            data = read_json(text)
        except ValueError:
            return text
        if strings:
            return data
        wanted = _allowing("array" if isinstance(data, list) else "object", options)
        return self.any(data, options) if wanted and isinstance(data, list | dict) else text

    def array(self, items: list[Any], options: list[Schema]) -> Any:
        restored = [
            self.any(item, [_item(option, index) for option in options])
            for index, item in enumerate(items)
        ]
        if not options or not all(PAIRS in option for option in options):
            return restored
        pairs = [entry for entry in restored if is_pair(entry)]
        entries = {_key(entry["key"]): entry["value"] for entry in pairs}
        return entries if self.unfinished or len(entries) == len(items) else restored

    def object(self, members: dict[str, Any], options: list[Schema]) -> dict[str, Any]:
        fits = [_fit(members, option) for option in options]
        best = [option for option, fit in zip(options, fits, strict=True) if fit == max(fits)]
        names = {new: old for option in best for new, old in option.get(NAMES, {}).items()}
        restored = {}
        for key, member in members.items():
            if member is None and best and all(self.is_left_out(key, o) for o in best):
                continue
            name = names.get(key, key)
            schemas = [_member(option, key) for option in best]
            restored[key if name in members else name] = self.any(member, schemas)
        for rest in {option[REST] for option in best if REST in option}:
            further = restored.get(rest) or {}
            if isinstance(further, dict) and not further.keys() & restored.keys():
                restored = {key: value for key, value in restored.items() if key != rest} | further
        return restored

    def is_left_out(self, key: str, schema: Schema) -> bool:
        """Whether null in this field of an object says that the field is not given."""
        return key in schema.get(OMITTED, ())


class _ForValidation(_Restorer):
    def any(self, data: Any, schemas: Iterable[Any]) -> Any:
        if not isinstance(data, Decimal):
            return super().any(data, schemas)
        if math.isinf(data):
            raise ValueError(f"the number {data:.6} is too large")
        options = [option for schema in schemas for option in self.options(schema, ())]
        kinds = [option.get("type") for option in options]
        if "integer" in kinds and data == int(data):
            return int(data)
        # From a string, a Decimal field takes every digit, and an int field refuses a fraction.
        is_exact = "decimal" in kinds or ("integer" in kinds and "number" not in kinds)
        return str(data) if is_exact else float(data)

    def is_left_out(self, key: str, schema: Schema) -> bool:
        field = schema.get("properties", {}).get(key, True)
        takes_null = _allowing("null", list(self.options(field, ())))
        return not takes_null and key not in schema.get("required", ())


def _allowing(kind: str, options: list[Schema]) -> list[Schema]:
    return [option for option in options if kind in option.get("type", kind)]


def _item(schema: Schema, index: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[index] if index < len(first) else schema.get("items", True)


def _member(schema: Schema, key: str) -> Any:
    patterned = next(iter(schema.get("patternProperties", {}).values()), True)
    return schema.get("properties", {}).get(key, schema.get("additionalProperties", patterned))


def _fit(members: Mapping[str, Any], schema: Schema) -> tuple[bool, bool]:
    """Whether the tags agree, and whether every key is known."""
    fields = schema.get("properties")
    if fields is None:
        return True, True
    tags = {
        name: [field["const"]] if "const" in field else field["enum"]
        for name, field in fields.items()
        if name in members and isinstance(field, Mapping) and field.keys() & {"const", "enum"}
    }
    return all(members[name] in tags[name] for name in tags), members.keys() <= fields.keys()


def _key(key: object) -> str:
    return key if isinstance(key, str) else write_json(key)

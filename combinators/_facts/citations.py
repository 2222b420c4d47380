"""What each fact of a value cites."""

import dataclasses
from collections.abc import Mapping, Set
from typing import Any

from pydantic import BaseModel

from combinators._facts.values import facts_of
from combinators._fields.dumps import hidden_fields
from combinators.documents._document import Span


def citations_of(value: object) -> dict[str, list[Span]]:
    """For each fact that has any, the spans of the nearest record around it that holds some."""
    found = _cited(value)
    return {fact: list(found[fact]) for fact in facts_of(value) if fact in found}


def _cited(value: object) -> dict[str, dict[Span, None]]:
    found: dict[str, dict[Span, None]] = {}
    members = _members(value)
    for member in members:
        for fact, spans in _cited(member).items():
            found.setdefault(fact, {}).update(spans)
    if not isinstance(value, list | tuple | Set):
        inside = (one for member in members for one in (member, *_elements(member)))
        if own := dict.fromkeys(one for one in inside if isinstance(one, Span)):
            # In a free list, the whole record is one fact.
            found = dict.fromkeys([*facts_of(value), *facts_of([value])], own) | found
    return found


def _members(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, BaseModel):
        names = list(type(value).model_fields)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        return _elements(value)
    hidden = hidden_fields(value.__class__)
    return [getattr(value, name) for name in names if name not in hidden]


def _elements(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | Set) else []

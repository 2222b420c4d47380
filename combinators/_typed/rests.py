"""The lists that `Group(rest=)` names, into which the model may set entries aside."""

import functools
from collections.abc import Mapping

from pydantic import BaseModel

from agent_turn import UsageError
from agent_turn._data import type_name
from combinators._fields import rules
from combinators._fields.annotations import Typed, fields_of
from combinators._typed.exact import is_sequence


@functools.lru_cache(maxsize=256)
def rests_of(cls: type[BaseModel]) -> Mapping[str, str]:
    """For each Group of the class that may set entries aside, the list that takes them."""
    fields = fields_of(cls)
    rests: dict[str, str] = {}
    for name, typed in fields.items():
        for rest in {group.rest for group in typed.marked(rules.Group) if group.rest is not None}:
            if problem := _problem(typed.element(), fields.get(rest), rest in rests.values()):
                raise UsageError(
                    f"{cls.__name__}.{name} sets entries aside into {rest!r}, which {problem}. "
                    f"Name a field of its own, of type list[{type_name(typed.element().core)}], "
                    "with no rule."
                )
            rests[name] = rest
    return rests


def _problem(entry: Typed, sibling: Typed | None, is_taken: bool) -> str | None:
    if sibling is None:
        return "is not a field beside it"
    if sibling.rules or sibling.has(rules.Shown):
        return "has a rule or is Shown"
    element = sibling.element()
    if not is_sequence(sibling) or element.core != entry.core or element.optional:
        return "is not a list of the same entries"
    if sibling.optional:
        return "may be None"
    return "another Group uses" if is_taken else None

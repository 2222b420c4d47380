"""From a Pydantic model to its mergers, refusing every type that could not be trusted."""

import functools
import inspect
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, PydanticUserError

from agent_turn import UsageError
from agent_turn._data import type_name
from combinators._typed import exact, rules
from combinators._typed.annotations import Typed, everything_in, fields_of, peel
from combinators._typed.dumps import (
    Writer,
    hides_anything,
    is_rewritten,
    masked_fields,
    only_formats,
)
from combinators._typed.group import Grouped, can_be_grouped
from combinators._typed.keyed import Keyed
from combinators._typed.mergers import Free, Merger, Ruled
from combinators._typed.questions import Question, question_for
from combinators._typed.record import Counted, Record

_PER_KEY = (rules.Sum, rules.Min, rules.Max, rules.Concat, rules.Distinct, rules.Top)
"""On a dict, these apply to the values of equal keys."""

_MASKED = "its dump may leave some of it out (by exclude, a serializer or a secret type)"


@dataclass(frozen=True)
class _Place:
    """Where in the user's type the compiler stands."""

    path: str
    inside: tuple[type, ...] = ()
    shown: bool | None = None
    """Set by a Shown or Hidden here or further out."""
    masked: bool = False
    """Whether the dump of a class excludes this place, or passes it through a serializer."""

    def refusal(self, problem: str) -> UsageError:
        return UsageError(f"{self.path} {problem}")

    def allows(self, typed: Typed) -> bool:
        """Whether a prompt may hold a value of this type."""
        is_hidden = self.shown is False or any(p.has(rules.Hidden) for p in everything_in(typed))
        return not (self.masked or is_hidden)

    def shows(self, typed: Typed) -> bool:
        if not self.allows(typed):
            return False
        if self.shown is not None:
            return self.shown
        if typed.is_a(str):
            return not typed.has(rules.Concat)
        return not any(
            part.is_a(Collection) and not part.is_a(str) for part in everything_in(typed)
        )

    def opened(self, typed: Typed) -> "_Place":
        """For merging the members of a value, which a serializer of the whole would not see."""
        return replace(self, masked=self.masked or is_rewritten(typed))

    def marked(self, typed: Typed) -> "_Place":
        if typed.has(rules.Shown) and typed.has(rules.Hidden):
            raise self.refusal("cannot be both Shown and Hidden.")
        if typed.has(rules.Shown) or typed.has(rules.Hidden):
            return replace(self, shown=typed.has(rules.Shown))
        return self


@functools.lru_cache(maxsize=256)
def compile_model(cls: type[BaseModel]) -> Record:
    return _record(cls, _Place(cls.__name__))


def _record(cls: type[BaseModel], outer: _Place, key: str | None = None) -> Record:
    if cls in outer.inside:
        raise outer.refusal("is recursive. Give it a rule that keeps it whole, such as Concat.")
    typed_fields = fields_of(cls)
    fields: dict[str, Merger] = {}
    counts: dict[str, Counted] = {}
    formatted = []
    for name, typed in typed_fields.items():
        field, place = cls.model_fields[name], _place_of(cls, name, outer)
        _refuse_misplaced(typed, field.default, place)
        if name == key:
            if any(not isinstance(rule, rules.First | rules.Last) for rule in typed.rules):
                raise place.refusal("is the key of ByKey, so it can have no rule that changes it.")
            typed = replace(typed, marks=(rules.First(),))
        if isinstance(rule := _sole_rule(typed, place), rules.Count):
            _check_count(rule, typed, typed_fields, place)
            counts[name] = Counted(rule.field, place.opened(typed).shows(typed))
        elif not rule and not outer.masked and _is_formatted(cls, name):
            _check_free(typed, replace(place, masked=False))
            fields[name] = Free(question_for(field), Writer.of_field(cls, field))
            formatted.append(name)
        else:
            fields[name] = _merger(typed, place, question_for(field), Writer.of_field(cls, field))
    return Record(cls, fields, counts, formatted)


def _place_of(cls: type[BaseModel], name: str, outer: _Place) -> _Place:
    masked = outer.masked or name in masked_fields(cls)
    place = _Place(f"{outer.path}.{name}", (*outer.inside, cls), outer.shown, masked)
    return place.marked(fields_of(cls)[name])


def _is_formatted(cls: type[BaseModel], name: str) -> bool:
    has_serializer = name in masked_fields(cls) or is_rewritten(fields_of(cls)[name])
    return has_serializer and only_formats(cls, name)


def _merger(typed: Typed, place: _Place, question: Question, writer: Writer) -> Merger:
    """`question` is what the model is asked if the whole value turns out to be free."""
    rule = _sole_rule(typed, place)
    if typed.is_a(Mapping) and isinstance(rule, _PER_KEY):
        return _dict(typed, place, typed.rules, writer)
    if isinstance(rule, rules.Group | rules.ByKey):
        return _entries(rule, typed, place, writer)
    if rule:
        return Ruled(_reducer(rule, typed, place), writer if place.shows(typed) else None)
    has_rules = any(part.rules for part in everything_in(typed))
    if has_rules and typed.has(rules.Judged):
        raise place.refusal(
            "is Judged, which would ignore the rules inside it. Remove one of them."
        )
    if has_rules and typed.is_a(Mapping):
        return _dict(typed, place, [], writer)
    if has_rules and typed.is_model():
        return _record(typed.core, place.opened(typed))
    if has_rules:
        raise place.refusal(
            "has rules inside it that could not apply. Rules merge the fields of Pydantic models "
            "and the values of dicts; for a list, add Group, ByKey, Concat or Top."
        )
    _check_free(typed, replace(place, masked=place.masked or hides_anything(typed)))
    try:
        return Free(question, writer)
    except PydanticUserError as error:
        raise place.refusal(f"has no rule and no JSON Schema: {error.message}") from error


def _check_free(typed: Typed, place: _Place) -> None:
    for part in everything_in(typed, stop=rules.Judged):
        if exact.is_number(part) or part.is_a(Counter):
            raise place.refusal(
                f"{'is' if part is typed else 'holds'} a number with no rule, so the model would "
                "write it. Give it a rule such as Sum or Max, or mark it Judged."
            )
    if place.masked:
        raise place.refusal(
            f"has no rule, so the model must see it, but {_MASKED}. Give it a rule such as First "
            "or Distinct, or remove what hides it."
        )
    if not place.allows(typed):
        raise place.refusal("is Hidden but has no rule: the model must see what it merges.")


def _sole_rule(typed: Typed, place: _Place) -> rules.FieldRule | None:
    """A field has one rule, except that Top may also be Distinct."""
    found = list(dict.fromkeys(typed.rules))
    if any(isinstance(rule, rules.Top) for rule in found):
        found = [rule for rule in found if not isinstance(rule, rules.Distinct | rules.Concat)]
    if len(found) > 1:
        names = " and ".join(type(rule).__name__ for rule in found)
        raise place.refusal(f"has {names}, which are not associative together. Keep one.")
    if found and typed.has(rules.Judged):
        raise place.refusal("has a rule and is also Judged. Keep one.")
    return found[0] if found else None


def _reducer(rule: rules.FieldRule, typed: Typed, place: _Place) -> exact.Reducer:
    try:
        reduce = exact.reducer(rule, typed)
    except exact.Misfit as misfit:
        raise _misfit(rule, typed, place, str(misfit)) from None
    if isinstance(rule, rules.Sum | rules.Concat | rules.Distinct):
        _refuse_upper_bound(typed, place)
    if isinstance(rule, rules.Top):
        if (typed.bound("max_length") or rule.k) < rule.k:
            raise place.refusal(f"keeps {rule.k} elements, which its max_length forbids.")
        if typed.has(rules.Distinct):
            distinct = exact.reducer(rules.Distinct(), typed)
            return lambda values: reduce([distinct(values)])
    return reduce


def _dict(
    typed: Typed, place: _Place, outer_rules: list[rules.FieldRule], writer: Writer
) -> Merger:
    _refuse_upper_bound(typed, place)
    values: Any = int if typed.is_a(Counter) else (typed.args or (Any,))[-1]
    entry = peel(values, outer_rules)
    inner = replace(place.opened(typed), path=f"{place.path}[...]").marked(entry)
    merger = _merger(entry, inner, Question(values), Writer(writer.owner, values))
    keys = Writer(writer.owner, (typed.args or (Any,))[0])
    return Keyed(merger, None, keys, writer if inner.shown and place.allows(typed) else None)


def _entries(
    rule: rules.Group | rules.ByKey, typed: Typed, place: _Place, writer: Writer
) -> Merger:
    element = typed.element()
    if not exact.is_sequence(typed) or not element.is_model() or element.optional:
        raise _misfit(rule, typed, place, "it needs a list of one Pydantic model")
    inner = replace(place.opened(typed).opened(element), path=f"{place.path}[...]")
    if isinstance(rule, rules.ByKey):
        if rule.field not in element.core.model_fields:
            raise _misfit(rule, typed, place, f"its elements have no field {rule.field!r}")
        _refuse_upper_bound(typed, place)
        cls, key = element.core, rule.field
        shows_keys = _place_of(cls, key, inner).allows(fields_of(cls)[key])
        keys = Writer.of_field(cls, cls.model_fields[key]) if shows_keys else None
        whole = writer if place.shown and place.allows(typed) else None
        return Keyed(_record(cls, inner, key), key, keys, whole)
    if inner.masked:
        raise place.refusal(f"has Group, so the model must see its entries, but {_MASKED}.")
    if place.shown is False:
        raise place.refusal("is Hidden, but the model must see the entries that it groups.")
    entry = _record(element.core, replace(inner, shown=None))
    if not can_be_grouped(entry):
        raise place.refusal(
            "has entries that hold another Group, or keyed entries with free fields. One request "
            "cannot decide both levels: give the inner fields rules."
        )
    if "group_number" in entry.fields:
        raise place.refusal("has entries with a field group_number, which Group uses. Rename it.")
    limits = (limit for limit in (rule.max, typed.bound("max_length")) if limit)
    return Grouped(entry, min(limits, default=None))


def _refuse_misplaced(typed: Typed, default: Any, place: _Place) -> None:
    """What looks like a rule and is none would leave the field to the model."""
    if issubclass(default if isinstance(default, type) else type(default), rules.Mark):
        raise place.refusal("has a rule as its default. Put it in the type: Annotated[..., rule].")
    if not typed.rules and any(map(inspect.isroutine, typed.marks)):
        raise place.refusal("has a bare function in its type. To merge with it, write Rule(...).")


def _check_count(
    rule: rules.Count, typed: Typed, siblings: Mapping[str, Typed], place: _Place
) -> None:
    if typed.core is not int:
        raise _misfit(rule, typed, place, "it needs an int")
    counted = siblings.get(rule.field)
    if not counted or not counted.is_a(Collection) or counted.is_a(str):
        raise place.refusal(f"counts {rule.field!r}, which is not a collection beside it.")
    if counted.has(rules.Top) and not counted.is_a(Mapping):
        raise place.refusal(
            f"counts {rule.field!r}, which Top cuts short, so the two are not associative "
            "together as a count. Use Sum."
        )
    if not any(part.rules for part in everything_in(counted)):
        raise place.refusal(f"counts {rule.field!r}, which the model writes. Give that a rule.")
    _refuse_upper_bound(typed, place)


def _refuse_upper_bound(typed: Typed, place: _Place) -> None:
    for name in ("le", "lt", "max_length", "max_digits"):
        if typed.bound(name) is not None:
            raise place.refusal(
                f"only grows, so a large fold would pass its {name} after paying for most of the "
                "work. Remove the bound, or use Top or Group."
            )


def _misfit(rule: rules.FieldRule, typed: Typed, place: _Place, why: str) -> UsageError:
    fault = f"has {type(rule).__name__}, which does not fit {type_name(typed.core)}"
    return place.refusal(f"{fault}{why and ': '}{why}. Choose another rule, or write a Rule.")

"""What a class's own dump leaves out or rewrites. No prompt or report may show more."""

import dataclasses
import enum
import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Annotated, Any, Literal, get_origin

import pydantic
from pydantic import (
    BaseModel,
    PlainSerializer,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    WrapSerializer,
)
from pydantic.fields import FieldInfo

from agent_turn import InputError
from agent_turn._data import everything
from agent_turn.extend import to_data
from combinators._fields.annotations import Typed, declared_fields, everything_in, peel

HIDDEN = "(hidden)"

_SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_START = datetime(2001, 2, 3, 4, 5)
_DAYS = (_START, _START.replace(day=4), _START.replace(month=3), _START.replace(year=2002))
_EXAMPLES: dict[type, list[Any]] = {
    datetime: list(_DAYS),
    date: [day.date() for day in _DAYS],
    time: [time(4, 5), time(4, 6), time(5, 5)],
}


@functools.lru_cache(maxsize=1024)
def masked_fields(cls: Any) -> frozenset[str]:
    """The fields that the class excludes, or passes through a serializer that is declared on it."""
    fields = declared_fields(cls)
    masked = {name for name, field in fields.items() if field.exclude or field.exclude_if}
    if decorators := getattr(cls, "__pydantic_decorators__", None):
        named = {n for each in decorators.field_serializers.values() for n in each.info.fields}
        masked |= fields.keys() if decorators.model_serializers or "*" in named else named
    encoders = _config(cls).get("json_encoders") or ()
    for name, field in fields.items() if encoders else ():
        if any(part.is_a(*encoders) for part in everything_in(peel(field.annotation))):
            masked.add(name)
    return frozenset(masked)


def is_rewritten(typed: Typed) -> bool:
    """Whether the type itself is a secret, or has a serializer."""
    has_serializer = any(isinstance(m, PlainSerializer | WrapSerializer) for m in typed.marks)
    return has_serializer or typed.is_a(*_SECRETS)


@functools.lru_cache(maxsize=1024)
def hidden_fields(cls: Any) -> tuple[str, ...]:
    """The fields that the class's dump may leave out or mask, in whole or in part.

    The fields of a nested class do not count here. Call this on that class for those.
    """
    return tuple(
        name
        for name, field in declared_fields(cls).items()
        if name in masked_fields(cls)
        or _is_rewritten_within(peel(field.annotation, field.metadata))
        if not only_formats(cls, name)
    )


def hides_anything(typed: Typed) -> bool:
    """Whether a dump of this type may leave out or mask anything, at any depth."""
    classes = (part.core for part in everything_in(typed) if declared_fields(part.core))
    return _is_rewritten_within(typed) or any(map(hidden_fields, classes))


def _is_rewritten_within(typed: Typed, outer: tuple[Any, ...] = ()) -> bool:
    if is_rewritten(typed):
        return True
    inside = () if typed.core in outer else map(peel, typed.args)  # An alias may be recursive.
    return any(_is_rewritten_within(part, (*outer, typed.core)) for part in inside)


@functools.lru_cache(maxsize=1024)
def only_formats(cls: Any, name: str) -> bool:
    """Whether the field is a date or a choice, and its dump tells different values apart."""
    field = declared_fields(cls)[name]
    values = _examples(peel(field.annotation))
    if not values or field.exclude_if or not issubclass(cls, BaseModel):
        return False
    try:
        dumps = {repr(dump_field(cls.model_construct(**{name: v}), name)) for v in values}
    except Exception:  # The dump lacks the field, or depends on other fields.
        return False
    return len(dumps) == len(values)


def _examples(typed: Typed) -> list[Any]:
    if get_origin(typed.core) is Literal:
        return list(typed.args)
    if isinstance(typed.core, enum.EnumType):
        return list(typed.core)
    return _EXAMPLES.get(typed.core, []) if isinstance(typed.core, type) else []


def dump_field(model: BaseModel, name: str) -> Any:
    return model.model_dump(mode="json", include={name}, by_alias=False, warnings=False)[name]


@dataclass(frozen=True, eq=False)
class Writer:
    """Writes a value as JSON data, as a field of this type in this class would be written."""

    owner: type
    annotation: Any

    @classmethod
    def of_field(cls, owner: type, field: FieldInfo) -> "Writer":
        return cls(owner, Annotated[field.annotation, *field.metadata, None])

    def __call__(self, value: Any) -> Any:
        if value is None:
            return None
        try:
            return to_data((value,), self._adapter)[0]
        except InputError:  # Pydantic leaves a default as it was written, such as 0 for a Decimal.
            with suppress(ValidationError):
                return to_data(self._adapter.validate_python((value,)), self._adapter)[0]
            raise

    def view(self, value: Any) -> "View":
        return View(self, value)

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        # In a tuple, since Pydantic takes no config for a bare model.
        return TypeAdapter(tuple[self.annotation], config=_config(self.owner))  # type: ignore[name-defined]


@dataclass(frozen=True)
class View:
    """A value for a prompt. It is serialized only if a request is made: many merges make none."""

    writer: Writer
    value: Any


def written(data: Any) -> Any:
    """The data of a prompt, with every View in it written."""
    if isinstance(data, View):
        return data.writer(data.value)
    if type(data) is dict:
        return {key: written(member) for key, member in data.items()}
    return list(map(written, data)) if type(data) is list else data


def hidden_values(value: object) -> list[Any]:
    """The value of each hidden field, at any depth."""
    return [
        getattr(part, name) for part in everything(value) for name in hidden_fields(part.__class__)
    ]


def redacted(message: str, cls: type[BaseModel], values: Mapping[str, Any]) -> str:
    """A validator's message, without the hidden values that it quotes."""
    hidden = [*(values.get(name) for name in hidden_fields(cls)), *hidden_values(values)]
    for text in sorted(set(_texts(hidden)), key=len, reverse=True):
        if text and text in message:
            message = re.sub(rf"(?<!\w){re.escape(text)}(?!\w)", HIDDEN, message)
    return message


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        value = [getattr(value, name) for name in declared_fields(type(value))]
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        for member in value:
            yield from _texts(member)
    elif value is not None:
        yield str(value)


def visible(owner: Any, name: str) -> Any:
    """The field `name` of `owner`, or its dumped form if the field itself would show more."""
    cls, member = type(owner), getattr(owner, name)
    if name in hidden_fields(owner.__class__):
        return HIDDEN
    field = declared_fields(cls)[name]
    if not any(declared_fields(part.core) for part in everything_in(peel(field.annotation))):
        return member
    try:  # An instance of a subclass has fields that the declared class's dump leaves out.
        declared = Writer.of_field(cls, field)(member)
        return member if declared == to_data(member) else declared
    except (InputError, PydanticUserError):  # It has no JSON.
        return member


def _config(cls: Any) -> Any:
    return getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})

"""Reading annotations: through Annotated, `| None`, aliases and NewType, to the type inside."""

import dataclasses
import functools
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

from annotated_types import GroupedMetadata
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    PydanticUndefinedAnnotation,
    WrapValidator,
)
from pydantic.fields import FieldInfo
from typing_extensions import is_typeddict

from agent_turn import UsageError
from combinators._fields.rules import FieldRule, Mark

M = TypeVar("M")

_VALIDATORS = (AfterValidator, BeforeValidator, WrapValidator)


@dataclass(frozen=True)
class Typed:
    """A type without its wrappers, and the marks and constraints that they held."""

    core: Any
    marks: tuple[Any, ...] = ()
    optional: bool = False

    @property
    def args(self) -> tuple[Any, ...]:
        return get_args(self.core)

    @property
    def rules(self) -> list[FieldRule]:
        return self.marked(FieldRule)

    def marked(self, kind: type[M]) -> list[M]:
        return [mark for mark in self.marks if isinstance(mark, kind)]

    def has(self, kind: type[Mark]) -> bool:
        return any(isinstance(mark, kind) for mark in self.marks)

    def is_a(self, *classes: type) -> bool:
        """Whether it is one of `classes`; of a union, whether every member is."""
        if is_union(self.core):
            return all(peel(member).is_a(*classes) for member in self.args if member is not None)
        base = get_origin(self.core) or self.core
        return isinstance(base, type) and not is_typeddict(base) and issubclass(base, classes)

    def is_model(self) -> bool:
        return self.is_a(BaseModel) and not is_union(self.core)

    def element(self) -> "Typed":
        """The type of a collection's elements, or of a dict's values."""
        inside = [arg for arg in self.args if arg is not Ellipsis]
        return peel(inside[-1] if inside else Any)

    def bound(self, *names: str) -> Any:
        """The tightest of the named constraints, or None."""
        found = (getattr(mark, name, None) for mark in self.marks for name in names)
        return min((value for value in found if value is not None), default=None)


def peel(annotation: Any, marks: Iterable[Any] = (), optional: bool = False) -> Typed:
    marks = tuple(_flatten(marks))
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return peel(args[0], marks + args[1:], optional)
    if is_union(annotation) and type(None) in args:
        rest = tuple(arg for arg in args if arg is not type(None))
        return peel(Union[rest], marks, optional=True)  # noqa: UP007
    if _is_alias(annotation):
        return peel(annotation.__value__, marks, optional)
    if _is_alias(origin):
        given = dict(zip(origin.__type_params__, args, strict=False))
        value = origin.__value__
        return peel(value[tuple(given[name] for name in value.__parameters__)], marks, optional)
    if hasattr(annotation, "__supertype__"):
        return peel(annotation.__supertype__, marks, optional)
    return Typed(annotation, marks, optional)


def fields_of(model: type[BaseModel]) -> dict[str, Typed]:
    try:
        model.model_rebuild()
    except PydanticUndefinedAnnotation as error:
        raise UsageError(f"{model.__name__} is not fully defined: {error.message}.") from error
    return {
        name: peel(field.annotation, field.metadata) for name, field in model.model_fields.items()
    }


def declared_fields(cls: Any) -> Mapping[str, FieldInfo]:
    """The fields of a model, a dataclass, a TypedDict or a NamedTuple. Other types have none."""
    cls = get_origin(cls) or cls
    return _declared_fields(cls) if isinstance(cls, type) else {}


@functools.lru_cache(maxsize=1024)
def _declared_fields(cls: type) -> Mapping[str, FieldInfo]:
    if issubclass(cls, BaseModel):
        fields_of(cls)  # Resolves forward references.
    if (known := getattr(cls, "__pydantic_fields__", None)) is not None:
        return dict(known)
    is_dataclass = dataclasses.is_dataclass(cls)
    if not (is_dataclass or is_typeddict(cls) or _is_named_tuple(Typed(cls))):
        return {}
    try:
        hints = get_type_hints(cls, include_extras=True)
    except NameError:  # A name that is local to a function.
        hints = dict.fromkeys(cls.__annotations__, Any)
    if not is_dataclass:
        return {name: FieldInfo.from_annotation(hint) for name, hint in hints.items()}
    return {
        field.name: FieldInfo.from_annotated_attribute(hints.get(field.name, Any), field)
        for field in dataclasses.fields(cls)
    }


def everything_in(typed: Typed, stop: type[Mark] | None = None) -> Iterator[Typed]:
    """`typed` and each type within it, leaving out whatever is marked `stop`."""
    stack, opened = [typed], []
    while stack:
        typed = stack.pop()
        if stop and typed.has(stop):
            continue
        yield typed
        if typed.core not in opened:
            opened.append(typed.core)
            stack.extend(_inside(typed))


def without_validators(annotation: Any, aliases: tuple[Any, ...] = ()) -> Any:
    """The annotation with no Annotated validator, except inside the classes that it names."""
    if _is_alias(annotation) and annotation not in aliases:
        bare = without_validators(annotation.__value__, (*aliases, annotation))
        return annotation if bare is annotation.__value__ else bare
    origin, args = get_origin(annotation), get_args(annotation)
    kept = [without_validators(arg, aliases) for arg in args if not isinstance(arg, _VALIDATORS)]
    if list(map(id, kept)) == list(map(id, args)):
        return annotation
    if origin is Annotated and len(kept) == 1:
        return kept[0]
    generic: Any = Union if is_union(annotation) else origin
    return generic[tuple(kept)]


@functools.lru_cache(maxsize=256)
def has_validators(model: type[BaseModel]) -> bool:
    """Whether building the model runs code of the user's."""
    declared = model.__pydantic_decorators__
    marks = (mark for typed in fields_of(model).values() for mark in typed.marks)
    return bool(
        declared.field_validators
        or declared.model_validators
        or model.__pydantic_post_init__
        or any(isinstance(mark, _VALIDATORS) for mark in marks)
    )


def _inside(typed: Typed) -> Iterable[Typed]:
    if typed.is_model():
        return fields_of(typed.core).values()
    if dataclasses.is_dataclass(typed.core) or is_typeddict(typed.core) or _is_named_tuple(typed):
        return map(peel, get_type_hints(typed.core, include_extras=True).values())
    if typed.is_a(dict) and len(typed.args) == 2:  # A key names its entry and is not a quantity.
        return [typed.element()]
    return map(peel, typed.args)


def _flatten(marks: Iterable[Any]) -> Iterator[Any]:
    for mark in marks:
        if isinstance(mark, FieldInfo):
            yield from _flatten(mark.metadata)
        elif isinstance(mark, GroupedMetadata):
            yield from _flatten(mark)
        elif isinstance(mark, type) and issubclass(mark, Mark):
            try:
                yield mark()
            except TypeError:
                raise UsageError(
                    f"{mark.__name__} needs arguments: {mark.__name__}(...)."
                ) from None
        else:
            yield mark


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, types.UnionType)


def _is_alias(annotation: Any) -> bool:
    return type(annotation).__name__ == "TypeAliasType"  # typing's or typing_extensions'


def _is_named_tuple(typed: Typed) -> bool:
    return typed.is_a(tuple) and hasattr(typed.core, "_fields")

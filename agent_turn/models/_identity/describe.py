"""An object's settings as JSON data that is the same in every process, for cache keys.

One setting too many costs a miss, and one too few gives another model's answer. So what cannot be
read, such as a connection, gets a description that no other object and no other process shares.
"""

import asyncio
import copyreg
import hashlib
import inspect
import itertools
import logging
import threading
import uuid
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, TypeVar

from pydantic import BaseModel, SecretBytes, SecretStr

from agent_turn.models._identity.credentials import is_credential

T = TypeVar("T")

UNREADABLE = f"unreadable-{uuid.uuid4().hex}"
"""In a description that holds only in this process. The name of a class follows it."""

_MOST_VALUES = 5000
"""In one attribute. This bounds the time that a model's growing log can cost."""

_SCALARS = (str, int, float, bytes, type(None), Enum)
_NO_SETTINGS = (
    *(logging.Logger, SecretStr, SecretBytes, type(threading.Lock()), type(threading.RLock())),
    *(threading.Semaphore, threading.Event, asyncio.Lock, asyncio.Semaphore, asyncio.Event),
)
_FRAMEWORKS = {"agent_turn", "builtins", "pydantic", "types", "typing", "abc"}


class _Unreadable(Exception):
    pass


@dataclass
class _Walk:
    path: list[int] = field(default_factory=list)
    values_left: int = _MOST_VALUES
    steps_left: int = 10 * _MOST_VALUES
    """For the whole model, since functions that call each other can be met on many paths."""


# A walk goes on through the identity() of each model that it meets, which takes no arguments.
_walk: ContextVar[_Walk | None] = ContextVar("agent_turn.describe", default=None)


def is_describing() -> bool:
    return _walk.get() is not None


def describe_model(model: object, besides: Collection[str] = ()) -> object:
    """A model's class and attributes. Stored keys depend on the form that plain ones take here."""
    settings: dict[str, object] = {}
    with _inside(model):
        for name, value in attributes(model).items():
            if name in besides or isinstance(value, _NO_SETTINGS):
                continue
            if isinstance(value, list | Set) and not value:
                continue
            plain = not isinstance(value, list) and _is_plain(value)
            settings[name] = repr(value) if plain else describe(value)
    return [type(model).__qualname__, settings]


def attributes(model: object) -> dict[str, object]:
    """Those of the object, of its slots and of its class, and what its methods close over."""
    found = dict(getattr(model, "__dict__", {}))
    if isinstance(model, BaseModel):
        found |= {**(model.__pydantic_private__ or {}), **(model.__pydantic_extra__ or {})}
    for kind in type(model).__mro__:
        if kind.__module__.partition(".")[0] in _FRAMEWORKS:
            continue
        for name, member in vars(kind).items():
            for key, value in _of_class(model, name, member):
                if not is_credential(name):
                    found.setdefault(key, value)
    return found


def _of_class(model: object, name: str, member: Any) -> Iterator[tuple[str, object]]:
    if name.startswith("__") and name.endswith("__"):
        return
    if isinstance(member, staticmethod | classmethod):
        member = member.__func__
    if isinstance(member, FunctionType):
        method = inspect.unwrap(member)
        if isinstance(method, FunctionType):
            models = {k: v for k, v in _globals(method).items() if is_model(v)}
            for variable, value in {**models, **_closure(method)}.items():
                if not isinstance(value, type | ModuleType):
                    yield f"{name}.{variable}", value
    elif isinstance(member, MemberDescriptorType):
        with suppress(AttributeError):  # A slot that is not set.
            yield name, member.__get__(model)
    elif not (
        name in ("_abc_impl", "_is_protocol", "model_config")
        or hasattr(type(member), "__get__")
        or isinstance(member, type)
    ):
        yield name, member


def is_model(value: object) -> bool:
    """HTTP clients have a `request` too, but theirs takes more than one argument."""
    request = getattr(type(value), "request", None)
    return isinstance(request, FunctionType) and request.__code__.co_argcount == 2


def own_identity(model: object) -> Callable[[], object] | None:
    """Not one that a wrapper's __getattr__ borrows, which knows nothing of the wrapper."""
    has_one = (
        hasattr(model, "identity") and inspect.getattr_static(model, "identity", None) is not None
    )
    return method if has_one and callable(method := getattr(model, "identity")) else None  # noqa: B009


def describe(value: object) -> object:
    with _inside(None) as walk:
        outer, walk.values_left = walk.values_left, _MOST_VALUES
        try:
            return _read(value, walk)
        except (_Unreadable, RecursionError):
            return _by_address(value)
        finally:
            walk.values_left = outer


@contextmanager
def _inside(value: object) -> Iterator[_Walk]:
    token = _walk.set(walk := _walk.get() or _Walk())
    walk.path.append(id(value))
    try:
        yield walk
    finally:
        walk.path.pop()
        _walk.reset(token)


def _read(value: Any, walk: _Walk) -> object:
    walk.values_left -= 1
    walk.steps_left -= 1
    if min(walk.values_left, walk.steps_left) < 0:
        raise _Unreadable
    if isinstance(value, _SCALARS):
        return repr(value)
    if isinstance(value, _NO_SETTINGS):
        return None
    if isinstance(value, type | ModuleType):
        return _name(value)
    if id(value) in walk.path:
        return ["cycle", walk.path[::-1].index(id(value))]
    walk.path.append(id(value))
    try:
        return _read_parts(value, walk)
    finally:
        walk.path.pop()


def _read_parts(value: Any, walk: _Walk) -> object:
    def each(parts: Iterable[object]) -> list[object]:
        return [_read(part, walk) for part in list(itertools.islice(parts, _MOST_VALUES + 1))]

    if type(value) in (list, tuple):
        return each(value)
    if type(value) in (set, frozenset):
        return {"set": sorted(each(value), key=repr)}
    if type(value) is dict:
        names = [name for name in list(value) if not is_credential(str(name))]
        return {"keys": each(names), "values": each(map(value.get, names))}
    if is_model(value):
        identity = own_identity(value)
        return [_name(type(value)), identity() if identity else describe_model(value)]
    if isinstance(value, MethodType):
        return each([value.__func__, value.__self__])
    if isinstance(value, FunctionType):
        return _function(value)
    if isinstance(value, Mapping) and not hasattr(value, "__dict__"):
        return each([type(value), dict(value)])
    # What pickle would save is all of an object's state. Nothing is pickled.
    reduce = copyreg.dispatch_table.get(type(value))
    try:
        state = reduce(value) if reduce else value.__reduce_ex__(2)
    except Exception as error:  # Each class refuses in its own way.
        raise _Unreadable from error
    if isinstance(state, str):
        return [getattr(value, "__module__", None), state]
    maker, *parts = state
    read = (each(part) if isinstance(part, Iterator) else _read(part, walk) for part in parts)
    return [_name(maker), *read]


def _function(function: FunctionType) -> object:
    """Its code and the values that it uses. Functions of other modules go by their names."""
    used = {
        name: _name(value)
        if isinstance(value, FunctionType) and value.__globals__ is not function.__globals__
        else value
        for name, value in _globals(function).items()
    }
    used |= {**_closure(function), **(function.__kwdefaults__ or {})}
    used |= {str(place): value for place, value in enumerate(function.__defaults__ or ())}
    values = {name: describe(value) for name, value in used.items() if not is_credential(name)}
    return [function.__qualname__, _digest(function.__code__), values]


def _digest(code: CodeType) -> str:
    constants = [_digest(c) if isinstance(c, CodeType) else describe(c) for c in code.co_consts]
    return hashlib.sha256(repr([code.co_code, code.co_names, constants]).encode()).hexdigest()


def _globals(function: FunctionType) -> dict[str, object]:
    def names(code: CodeType) -> Iterator[str]:
        yield from code.co_names
        for inner in code.co_consts:
            yield from names(inner) if isinstance(inner, CodeType) else ()

    known = function.__globals__
    return {name: known[name] for name in names(function.__code__) if name in known}


def _closure(function: FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


def _name(thing: object) -> str:
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", "")
    return f"{getattr(thing, '__module__', '')}.{name}"


def _is_plain(value: object, depth: int = 0) -> bool:
    """Whether its repr says all about it."""
    if isinstance(value, _SCALARS):
        return not isinstance(value, Enum) or isinstance(value, str | int) or depth > 0
    if not isinstance(value, tuple | list | dict) or depth > 20:
        return False
    members = list(value.items() if isinstance(value, dict) else value)
    return all(_is_plain(member, depth + 1) for member in members)


def _by_address(value: Any) -> object:
    """This very object, with the members that it has now."""
    members = value if isinstance(value, dict | list | tuple) else getattr(value, "__dict__", {})
    members = list(members.values() if isinstance(members, dict) else members)
    shallow = [m if isinstance(m, str | int | float) else id(m) for m in members[:_MOST_VALUES]]
    token = kept_with(value, _tokens, lambda: uuid.uuid4().hex)
    return [f"{UNREADABLE} {type(value).__name__}", token, len(members), hash(tuple(shallow))]


_tokens: dict[int, str] = {}
_never_freed: list[object] = []


def kept_with(owner: object, table: dict[int, T], make: Callable[[], T]) -> T:
    """The entry for `owner`, which lasts as long as it does. An owner need not be hashable."""
    if id(owner) not in table:
        table.setdefault(id(owner), make())
        try:
            weakref.finalize(owner, table.pop, id(owner), None)
        except TypeError:  # It allows no weak reference, and its id must not pass to another.
            _never_freed.append(owner)
    return table[id(owner)]

"""Telling a model's settings from what it notes down as it answers, such as a count or a log.

If those were part of the cache's key, no request would be found a second time. So a change that is
made while the model has a request in flight leaves its description as it was, unless it is to
an attribute that the model never assigns itself.
"""

import dis
import functools
import inspect
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType

from agent_turn.models._identity.describe import (
    UNREADABLE,
    attributes,
    describe_model,
    is_describing,
    is_model,
    kept_with,
)


@dataclass
class _Seen:
    besides: Collection[str]
    settings: object = None
    """The description that keys are made from."""
    at_rest: object = None
    """The description when the model was last seen with no request in flight."""
    outside_settings: dict[str, object] = field(default_factory=dict)
    in_flight: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


_seen: dict[int, _Seen] = {}


def settings_of(model: object, besides: Collection[str] = ()) -> object:
    """A model's class and attributes, but for those named in `besides`."""
    if is_describing():  # It is a part of another model, whose requests are the ones counted.
        return describe_model(model, besides)
    seen = kept_with(model, _seen, lambda: _Seen(besides))
    with seen.lock:
        if not seen.in_flight:
            if (now := describe_model(model, besides)) != seen.at_rest:
                seen.settings = seen.at_rest = now
        elif (outside := _outside_settings(model)) != seen.outside_settings:
            seen.settings = [f"{UNREADABLE} attribute", describe_model(model, besides)]
            seen.outside_settings = outside
        return seen.settings


def _outside_settings(model: object) -> dict[str, object]:
    """The attributes that only someone else can have changed, even during a request."""
    assigned = _assigned_by(type(model))  # type: ignore[arg-type]
    return {
        name: id(value) if is_model(value) else repr(value)
        for name, value in attributes(model).items()
        if isinstance(value, str | int | float | None) or is_model(value)
        if name.isidentifier() and name not in assigned
    }


@functools.lru_cache
def _assigned_by(kind: type) -> set[str]:
    """The attributes that a class's methods assign after __init__."""
    members = (m for base in kind.__mro__ for name, m in vars(base).items() if name != "__init__")
    methods = (inspect.unwrap(member) for member in members if isinstance(member, FunctionType))
    steps = (step for m in methods if inspect.isfunction(m) for step in dis.get_instructions(m))
    return {step.argval for step in steps if step.opname == "STORE_ATTR"}


@contextmanager
def answering(model: object) -> Iterator[None]:
    """Held around each request that goes to `model`."""
    if not (seen := _seen.get(id(model))):
        yield
        return
    with seen.lock:
        if not seen.in_flight:
            seen.outside_settings = _outside_settings(model)
        seen.in_flight += 1
    try:
        yield
    finally:
        with seen.lock:
            seen.in_flight -= 1
            if not seen.in_flight:
                seen.at_rest = describe_model(model, seen.besides)
                if _outside_settings(model) != seen.outside_settings:
                    seen.settings = [f"{UNREADABLE} attribute", seen.at_rest]

"""The type of each message: where it is declared, and how a value crosses as JSON."""

import functools
import hashlib
import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from agent_turn import InputError, Run, Turn, UsageError
from agent_turn.extend import adapter, explain, to_data, type_name
from combinators import Combiner, Extractor
from combinators._steps import ABSENT
from combinators.choreography._errors import ProtocolError

MAX_MESSAGE_BYTES = 256 * 2**20


def result_type(function: Any) -> Any:
    """What `function` is declared to give once awaited, or ABSENT."""
    if isinstance(function, Turn):
        return function.output_type
    if isinstance(function, Combiner | Extractor):
        return function.type
    if isinstance(function, type):
        return function
    try:
        declared = inspect.signature(function, eval_str=True).return_annotation
    except (NameError, ValueError):
        return ABSENT
    while get_origin(declared) in (Run, Awaitable, Coroutine):
        declared = get_args(declared)[-1]
    return ABSENT if declared is inspect.Signature.empty else declared


def name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    if isinstance(function, Turn):
        return f"turn to {type_name(function.output_type)}"
    return getattr(function, "__name__", None) or getattr(function, "name", type(function).__name__)


def require_schema(schema: Any, what: str) -> None:
    if schema is ABSENT:
        raise UsageError(f"The type of {what} is not declared. Annotate it, or pass returns=.")
    adapter(schema)


def encode(value: Any, schema: Any, what: str) -> bytes:
    """JSON that is sure to come back as an equal value."""
    validator = adapter(schema)
    try:
        data = validator.dump_json(value, by_alias=False, round_trip=True, warnings=False)
        is_whole = decode(data, schema, what) == value
    except ValueError as error:
        raise InputError(f"{what} cannot be written as JSON: {error}") from error
    except ProtocolError as error:
        raise InputError(str(error)) from error
    if not is_whole:
        raise InputError(
            f"{what} would not arrive as it is under the type {type_name(schema)}. Declare its "
            "exact type, as in has(value, list[date]), with no secret or excluded field."
        )
    if len(data) > MAX_MESSAGE_BYTES:
        raise InputError(f"{what} is over the limit of 256 MiB. Send where to find it instead.")
    return data


def decode(data: bytes, schema: Any, what: str) -> Any:
    try:
        return adapter(schema).validate_json(data, by_name=True, by_alias=False)
    except ValidationError as error:
        message = f"{what} is not a valid {type_name(schema)}: {explain(error)}."
        raise ProtocolError(message) from error


def fingerprint(value: object) -> str:
    """The same for equal data in any process. What is not data is known only by its name."""
    try:
        text = json.dumps(to_data(value), sort_keys=True)
    except InputError:
        text = name_of(value) if callable(value) else type(value).__name__
    return hashlib.sha256(text.encode()).hexdigest()

"""A tool that is given as a JSON Schema and a function."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from agent_turn._data import read_json
from agent_turn._errors import UsageError
from agent_turn._signature import code_of, signature
from agent_turn.models._protocol import ToolSpec
from agent_turn.tools._output import check_tool_name

_MOST_PROBLEMS = 10


class Tool:
    """A tool whose parameters are a JSON Schema, for when no typed function describes them.

        schema = {"type": "object", "properties": {"city": {"type": "string"}}}
        weather = Tool("weather", "Give today's weather.", schema, lambda a: forecast[a["city"]])

    Args:
        name: Up to 64 ASCII letters, digits, `_` and `-`, starting with a letter or `_`.
        description: Tells the model what the tool does.
        parameters: The JSON Schema of the arguments, with an object at the root.
        function: Takes the arguments as one dict, and may be async. What it returns or raises
            reaches the model as from any other tool.
        check: Whether arguments must fit the schema before `function` is called. Turn it off
            only if `function` checks them itself. The check fills in no `default`, and ignores
            `format`. A `$ref` must point into the schema itself, and is never fetched.

    Raises:
        UsageError: The name or the schema is not valid, or `function` does not take one dict.
    """

    def __init__(
        self,
        name: str,
        description: str,
        parameters: Mapping[str, Any],
        function: Callable[[dict[str, Any]], object],
        *,
        check: bool = True,
    ) -> None:
        # Only a program that makes a Tool needs jsonschema, which is slow to import.
        from agent_turn.tools._json_schema import BRANCHES, portable, validator

        check_tool_name(name)
        if not isinstance(description, str) or not callable(function):
            raise UsageError("A Tool takes a name, a description, a JSON Schema and a function.")
        try:
            with suppress(ValueError):  # Some built-in functions have no signature.
                signature(function).bind({})
        except TypeError:
            raise UsageError(
                f"The function of {name} must take its arguments as one dict."
            ) from None
        try:
            self._validator = validator(parameters) if check else None
            shown = portable(parameters, strict=check)
        except ValueError as error:
            raise UsageError(f"The parameters of the tool {name} are not valid: {error}.") from None
        if parameters.keys() & BRANCHES:  # litellm drops a root's description on the way to Claude.
            description += f"\nIts arguments: {shown.pop('description')}"
        self.name = name
        """The name by which the model calls it."""
        self.spec = ToolSpec(name, description.strip() or name, shown)
        """The tool as the model sees it."""
        self.is_async = inspect.iscoroutinefunction(code_of(function))
        self._function = function

    def bind(self, arguments: str) -> Callable[[], object]:
        """The call that the JSON `arguments` ask for. Raises ValueError if they are not valid."""
        data = read_json(arguments or "{}", parse_float=_exact, parse_constant=_refuse)
        if not isinstance(data, dict):
            raise ValueError("they must be a JSON object")
        errors = (
            islice(self._validator.iter_errors(data), _MOST_PROBLEMS) if self._validator else ()
        )
        if problems := [f"{error.json_path}: {error.message}" for error in errors]:
            raise ValueError("; ".join(problems))
        return partial(self._function, data)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


def _exact(text: str) -> float | int:
    """The function gets plain JSON data, which has no Decimal."""
    if isinstance(number := read_json(text), float):
        return number
    if math.isfinite(number) and number == int(number):
        return int(number)
    raise ValueError(f"the number {text} would be rounded: write at most 15 digits")


def _refuse(constant: str) -> None:
    """Python reads NaN and Infinity, and NaN would pass every bound."""
    raise ValueError(f"{constant} is not JSON")

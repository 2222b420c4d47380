"""A typed function as a tool: its signature as a schema, and a call's JSON as its arguments.

Only the types of the parameters that the model fills in must exist at run time. The others may be
imported under TYPE_CHECKING.
"""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from inspect import Parameter
from typing import Annotated, Any

from pydantic import BaseModel, Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo

from agent_turn._errors import UsageError
from agent_turn._signature import code_of, evaluated, signature
from agent_turn.models._protocol import ToolSpec
from agent_turn.tools._output import OutputTool, check_tool_name


class FunctionTool:
    """What a partial has bound is hidden from the model, which therefore cannot override it."""

    def __init__(self, function: Callable[..., object]) -> None:
        if not callable(function):
            # Only the type is named: the repr of an MCP client can hold its server's secrets.
            raise UsageError(
                f"A tool must be a function, a Turn or a Tool, not a {type(function).__name__}. "
                "For an MCP server's, pass tools=[*await mcp_tools(client), ...]."
            )
        target: Any = function
        bound: set[str] = set()
        while isinstance(target, partial):
            target, bound = target.func, bound | target.keywords.keys()
        own_name = getattr(function, "__name__", None)
        self.name: str = own_name or getattr(target, "__name__", type(target).__name__)
        check_tool_name(self.name)
        self._function = function
        self._description = inspect.getdoc(function if own_name else target) or self.name
        code = code_of(target)
        if inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code):
            raise UsageError(f"The tool {self.name} is a generator. Return a list instead.")
        self.is_async = inspect.iscoroutinefunction(code)
        try:
            parameters = signature(function).parameters.values()
            # Fields are numbered, as a parameter may have a name that BaseModel keeps for itself.
            self._parameters = {f"p{n}": p for n, p in enumerate(parameters) if p.name not in bound}
            fields: dict[str, Any] = {
                key: _field(p, function) for key, p in self._parameters.items()
            }
            self._arguments: type[BaseModel] = create_model("Arguments", **fields)
        except (PydanticUserError, NameError, TypeError, ValueError) as error:
            cause = str(error).splitlines()[0].partition(". ")[0].rstrip(".")
            raise UsageError(
                f"{self.name} cannot be a tool: {cause}. Give each parameter a type that Pydantic "
                "validates, or bind it with functools.partial."
            ) from error

    @cached_property
    def _form(self) -> OutputTool:
        return OutputTool(self.name, self._arguments)

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self._description, self._form.spec.parameters)

    def bind(self, arguments: str) -> Callable[[], object]:
        """The call that the JSON `arguments` ask for. Raises ValueError if they are not valid."""
        parsed = self._form.parse(arguments or "{}")
        positional, named = [], {}
        for key, parameter in self._parameters.items():
            given = key in parsed.model_fields_set or isinstance(parameter.default, FieldInfo)
            value = getattr(parsed, key) if given else parameter.default  # Pydantic's is a copy.
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        return partial(self._function, *positional, **named)


def _field(parameter: Parameter, function: Callable[..., object]) -> tuple[Any, Any]:
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise TypeError(f"a schema cannot describe {parameter}")
    if parameter.annotation is Parameter.empty:
        raise TypeError(f"its parameter {parameter.name} has no type")
    hint = evaluated(parameter.annotation, function)
    default = ... if parameter.default is Parameter.empty else parameter.default
    return Annotated[hint, Field(alias=parameter.name)], default

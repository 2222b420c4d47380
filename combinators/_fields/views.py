"""Writing a field's value for a prompt, as its declared type and only once it is needed."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from agent_turn import InputError
from agent_turn.extend import to_data

LEFT_OUT: Any = object()
"""Stands for a field that a dump does not have."""

_PLAIN = {"str": str, "int": int, "bool": bool}


@dataclass(slots=True)
class View:
    """A value for a prompt. It is serialized only if a request is made: many merges make none."""

    write: Callable[[Any], Any]
    value: Any


@dataclass(frozen=True, eq=False)
class Writer:
    """Writes a value as JSON data, as a field of this type in this class would be written."""

    owner: type
    annotation: Any

    @classmethod
    def of_field(cls, owner: type, field: FieldInfo) -> "Writer":
        return cls(owner, Annotated[field.annotation, *field.metadata, None])

    def __call__(self, value: Any) -> Any:
        if value is None or type(value) is self._plain_type:
            return value
        try:
            return to_data((value,), self._adapter)[0]
        except InputError:  # Pydantic leaves a default as it was written, such as 0 for a Decimal.
            with suppress(ValidationError):
                return to_data(self._adapter.validate_python((value,)), self._adapter)[0]
            raise

    def view(self, value: Any) -> View:
        return View(self, value)

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        # In a tuple, since Pydantic takes no config for a bare model.
        return TypeAdapter(tuple[self.annotation], config=config_of(self.owner))  # type: ignore[name-defined]

    @functools.cached_property
    def _plain_type(self) -> type | None:
        """The declared type, if its values are their own JSON."""
        (schema,) = self._adapter.core_schema.get("items_schema", [{}])
        return None if "serialization" in schema else _PLAIN.get(schema.get("type"))


def written(data: Any) -> Any:
    """The data of a prompt, with every View in it written."""
    if type(data) is View:
        return data.write(data.value)
    if type(data) is dict:
        return {key: shown for key, v in data.items() if (shown := written(v)) is not LEFT_OUT}
    return list(map(written, data)) if type(data) is list else data


def config_of(cls: Any) -> Any:
    return getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})

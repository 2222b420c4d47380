"""Refusing a part that holds something which a merge, by building a new value, would lose."""

from typing import Any

from pydantic import BaseModel, RootModel

from agent_turn import InputError
from agent_turn._data import everything
from combinators._fields.dumps import hidden_fields


def refuse_losses(cls: type[BaseModel], value: BaseModel) -> None:
    """Refuse `value` if rebuilding it as a `cls` would drop data, or reveal a hidden field."""
    _refuse_private(cls, value)
    if type(value) is cls and not value.model_extra:
        return
    declared = cls.model_fields.keys() | cls.model_computed_fields.keys()
    if extras := [name for name, _ in value if name not in declared]:
        raise InputError(
            f"A merge would lose {', '.join(extras)}, which {cls.__name__} does not "
            "declare. Declare each as a field."
        )
    if bared := [name for name in hidden_fields(type(value)) if name not in hidden_fields(cls)]:
        raise InputError(
            f"{type(value).__name__} hides {', '.join(bared)}, which a merged {cls.__name__} would "
            f"show. Use {type(value).__name__} as the combiner."
        )


def refuse_private_within(value: Any) -> None:
    for part in everything(value):
        if isinstance(part, BaseModel):
            _refuse_private(type(part), part)


def _refuse_private(cls: type[BaseModel], value: BaseModel) -> None:
    """A private attribute is safe while it has the value that the class itself gives it.

    So is one that the class makes anew for each value, such as a lock.
    """
    if not (held := value.__pydantic_private__):
        return
    fields = (
        value.root
        if isinstance(value, RootModel)
        else {n: getattr(value, n) for n in cls.model_fields}
    )

    def fresh() -> dict[str, Any]:
        return cls.model_validate(fields, by_name=True, by_alias=False).__pydantic_private__ or {}

    def is_safe(name: str) -> bool:
        if name not in made or made[name] == held[name]:
            return name in made
        return type(made[name]) is type(held[name]) and made[name] != fresh()[name]

    made = fresh()
    if reset := [name for name in held if not is_safe(name)]:
        raise InputError(
            f"A merge would reset {', '.join(reset)}, a private attribute of {cls.__name__}. Make "
            "it a field with a rule; Field(exclude=True) keeps it out of dumps and prompts."
        )

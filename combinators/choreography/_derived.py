"""parallel, scatter and gather: `each` with a run or a send in it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from types import GenericAlias
from typing import Any, TypeVar, cast, overload

from agent_turn import InputError
from combinators._engine.steps import ABSENT
from combinators._fields.annotations import peel
from combinators._typed.exact import is_sequence
from combinators.choreography._language import (
    Choreo,
    Faceted,
    Held,
    Including,
    Pending,
    Role,
    Roles,
)
from combinators.choreography._located import Located

L = TypeVar("L")
R = TypeVar("R")
T = TypeVar("T")


@overload
def parallel(
    c: Choreo[L],
    roles: Roles[L],
    f: Callable[..., Awaitable[T]],
    *held: Held[L],
    returns: Any = ...,
) -> Pending[Faceted[T, L]]: ...
@overload
def parallel(
    c: Choreo[L], roles: Roles[L], f: Callable[..., T], *held: Held[L], returns: Any = ...
) -> Pending[Faceted[T, L]]: ...
def parallel(
    c: Choreo[L], roles: Iterable[Role[L]], f: Any, *held: Any, returns: Any = ABSENT
) -> Pending[Faceted[Any, L]]:
    """Have several roles call the same function at once. Each holds its own result as a facet.

    Args:
        c: The current Choreo.
        roles: The roles that call `f`.
        f: A function or a Turn, as for `Role.run`.
        held: Its arguments. All of `roles` must hold a located one; of a faceted one, each role
            gets its own facet.
        returns: The result's type, in place of the return annotation of `f`.
    """
    return c.each(roles, lambda c, role: role.run(c, f, *held, returns=returns))


def scatter(
    c: Including[L, R], sender: Role[L], values: Located[Sequence[T], L], *, to: Roles[R]
) -> Pending[Faceted[T, R]]:
    """Send each of several roles its own element of a sequence, which becomes its facet.

    Args:
        c: The current Choreo.
        sender: The role that holds `values`.
        values: Exactly one element for each receiver, in the receivers' order.
        to: The receivers.
    """
    c = cast(Choreo[L | R], c)
    c.require_owners(values, [sender.name])
    positions = {role: position for position, role in enumerate(to)}
    whole = peel(values.schema)
    schema: Any = whole.args[0] if whole.args and is_sequence(whole) else Any
    is_sender = c.me == sender.name
    if is_sender and len(values.value) != len(positions):
        raise InputError(f"scatter has {len(values.value)} values for {len(positions)} roles.")

    def share(c: Choreo[L | R], role: Role[R]) -> Pending[Located[T, R]]:
        element = values.value[positions[role]] if is_sender else ABSENT
        return sender.send(c, sender.has(element, schema), to=role)

    return c.each(to, share)


def gather(
    c: Including[L, R], faceted: Faceted[T, L], *, to: Roles[R]
) -> Pending[Located[list[T], R]]:
    """Collect the facets of a value into one list, in the order of their roles.

    Args:
        c: The current Choreo.
        faceted: The value whose roles each send their facet.
        to: The role or roles that get the list.
    """
    c = cast(Choreo[L | R], c)
    sending = c.each(faceted, lambda c, role: role.send(c, faceted, to=to))

    async def run() -> Located[list[T], R]:
        sent = list((await sending).facets.values())
        schema: Any = GenericAlias(list, sent[0].schema if sent else Any)
        if c.me not in to.names:
            return to.elsewhere(schema)
        return to.has([facet.value for facet in sent], schema)

    return run()

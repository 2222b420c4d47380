"""What a role really does at a step of its own: transmit, receive or compute."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from agent_turn import InputError, Turn, UsageError, workflow
from agent_turn._data import adapter, type_name
from agent_turn._errors import explain
from agent_turn._threads import in_thread
from agent_turn.extend import progress
from combinators._crossing.values import decode, encode, fingerprint, name_of
from combinators._engine.steps import Merge, Step, resolved
from combinators.choreography._errors import ProtocolError
from combinators.choreography._located import Located
from combinators.choreography._mailbox import Mailbox
from combinators.choreography._path import Path, dotted


async def transmit(
    mailbox: Mailbox, path: Path, operator: str, located: Located[Any, Any], to: Sequence[str]
) -> Any:
    """Write the value to the box of each other role in `to`, and return it as they will read it."""
    schema, what = located.schema, _message(mailbox.me, path)
    data = encode(located.value, schema, what)
    for receiver in to:
        if receiver == mailbox.me:
            continue
        sent = await mailbox.put(receiver, dotted(path), operator, data)
        if sent != data and decode(sent, schema, what, ProtocolError) != located.value:
            raise ProtocolError(
                f"{what} is not what it sent before the restart. Compute it inside role.run, "
                "or choose a new run id."
            )
    return decode(data, schema, what, ProtocolError)


async def receive(mailbox: Mailbox, path: Path, operator: str, sender: str, schema: Any) -> Any:
    """Wait for what `sender` transmits at this step, and read it as the type `schema`."""
    data = await mailbox.receive(mailbox.me, dotted(path), operator, sender)
    return decode(data, schema, _message(sender, path), ProtocolError)


async def compute(
    mailbox: Mailbox,
    path: Path,
    function: Callable[..., Any],
    held: list[Located[Any, Any]],
    schema: Any,
) -> Any:
    """Call `function` on the `held` values and journal its result, unless the journal has one."""
    name, args = name_of(function), [located.value for located in held]
    operator, what = f"run {name}", f"What {name} returns"
    progress().advance(total=1)
    mailbox.working += 1
    try:
        if (data := await mailbox.recall(dotted(path), operator)) is None:
            value = await workflow(name, lambda: _call(function, args))
            data = encode(_conformed(value, schema, what), schema, what)
            data = await mailbox.put(mailbox.me, dotted(path), operator, data)
    except Exception as error:
        error.add_note(f"While {mailbox.me} ran {name}, at step {dotted(path)}.")
        raise
    finally:
        mailbox.working -= 1
    progress().advance(done=1)
    return decode(data, schema, what, ProtocolError)


async def _call(function: Callable[..., Any], args: list[Any]) -> Any:
    before = list(map(fingerprint, args))
    if inspect.iscoroutinefunction(function) or isinstance(function, Turn | Step | Merge):
        result = function(*args)
    else:
        # On the loop it would stop the heartbeats. The program need not wait for it at exit,
        # because a step that was not journaled runs again at the next start.
        result = await in_thread(function, *args, daemon=True)
    value = await resolved(result)
    if list(map(fingerprint, args)) != before:
        raise UsageError(
            f"{name_of(function)} changed its argument, which a replay after a restart would not "
            "do. Return the new value instead."
        )
    return value


def _message(sender: str, path: Path) -> str:
    return f"What {sender} sends at step {dotted(path)}"


def _conformed(value: Any, schema: Any, what: str) -> Any:
    try:
        return adapter(schema).validate_python(value)
    except ValueError as error:
        raise InputError(f"{what} is not a valid {type_name(schema)}: {explain(error)}.") from error

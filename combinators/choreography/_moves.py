"""The two things that a role really does: compute, and transmit."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from agent_turn import InputError, Turn, UsageError, workflow
from agent_turn._data import adapter, type_name
from agent_turn._errors import explain
from agent_turn._threads import signal
from agent_turn.extend import progress
from combinators._crossing.values import decode, encode, fingerprint, name_of
from combinators._engine.steps import Merge, Step, resolved
from combinators.choreography._diagram import Path, dotted
from combinators.choreography._errors import ProtocolError
from combinators.choreography._located import Located
from combinators.choreography._mailbox import Mailbox


async def transmit(
    mailbox: Mailbox,
    path: Path,
    operator: str,
    located: Located[Any, Any],
    sender: str,
    receivers: Sequence[str],
) -> Located[Any, Any]:
    schema, owners = located.schema, frozenset([sender, *receivers])
    what = f"What {sender} sends at step {dotted(path)}"
    if mailbox.me == sender:
        data = encode(located.value, schema, what)
        for receiver in receivers:
            sent = await mailbox.put(receiver, dotted(path), operator, data)
            if sent != data and decode(sent, schema, what, ProtocolError) != located.value:
                raise ProtocolError(
                    f"{what} is not what it sent before the restart. Compute it inside role.run, "
                    "or choose a new run id."
                )
    elif mailbox.me in receivers:
        data = await mailbox.receive(mailbox.me, dotted(path), operator, sender)
    else:
        return Located(schema, owners)
    return Located(schema, owners, decode(data, schema, what, ProtocolError))


async def compute(
    mailbox: Mailbox, path: Path, function: Callable[..., Any], args: list[Any], schema: Any
) -> Any:
    """The journal's result for this step, after making it if there is none."""
    name = name_of(function)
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
    is_async = inspect.iscoroutinefunction(function) or isinstance(function, Turn | Step | Merge)
    value = await resolved(function(*args) if is_async else await _in_thread(function, args))
    if list(map(fingerprint, args)) != before:
        raise UsageError(
            f"{name_of(function)} changed its argument, which a replay after a restart would not "
            "do. Return the new value instead."
        )
    return value


async def _in_thread(function: Callable[..., Any], args: list[Any]) -> Any:
    """On the loop it would stop the heartbeats, and in a pool it could wait behind other roles."""
    outcome: Future[tuple[Any, BaseException | None]] = signal()

    def work() -> None:
        try:
            outcome.set_result((function(*args), None))
        except BaseException as error:
            outcome.set_result((None, error))

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    value, error = await asyncio.wrap_future(outcome)
    if error:
        raise error
    return value


def _conformed(value: Any, schema: Any, what: str) -> Any:
    try:
        return adapter(schema).validate_python(value)
    except ValueError as error:
        raise InputError(f"{what} is not a valid {type_name(schema)}: {explain(error)}.") from error

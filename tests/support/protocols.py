"""Protocols with known answers, and with faults. As a script, it plays roles over NATS."""

import asyncio
import json
import os
import sys
import time
from contextvars import ContextVar
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

from combinators.choreography import (
    Located,
    NatsTransport,
    Role,
    Roles,
    gather,
    parallel,
    project,
    scatter,
)


class Party: ...


a, b, c_, d = (Role(Party, name) for name in "abcd")
DELIVERY = date(2030, 1, 2)


folder = ContextVar("folder", default=None)
"""Where a run and its test meet, whichever processes they are in."""


def log(line):
    if folder.get():
        with open(folder.get() / "log", "a") as file:
            print(line, file=file)


def hold() -> int:
    """A step that lasts until the test gives its cue. Its result differs in each process."""
    log("holding")
    while not (folder.get() / "cue").exists():
        time.sleep(0.05)
    return os.getpid()


def add(amount: int, total: int) -> int:
    log(f"add {amount}")
    return total + amount


async def relay(c, total):
    for amount, role, following in zip([1, 2, 4], [a, b, c_], [b, c_, d], strict=True):
        total = await role.send(c, await role.run(c, partial(add, amount), total), to=following)
    return await d.run(c, partial(add, 8), total)


def price_of(title: str) -> int:
    return {"Emma": 80, "Ulysses": 120}[title]


def covers(price: int, *funds: int) -> bool:
    return price <= sum(funds)


def delivery() -> date:
    return DELIVERY


async def settle(c, decision) -> Located[date | None, Party]:
    if await a.broadcast(c, decision):
        return await b.send(c, await b.run(c, delivery), to=a)
    return a.has(None)


async def bookseller(c, title):
    price = await b.send(c, await b.run(c, price_of, await a.send(c, title, to=b)), to=a)
    return await settle(c, await a.run(c, covers, price, a.has(100)))


async def two_buyers(c, title):
    price = await b.send(c, await b.run(c, price_of, await a.send(c, title, to=b)), to=a | c_)
    share = await c_.send(c, c_.has(50), to=a)
    return await (a | b).conclave(c, settle, await a.run(c, covers, price, a.has(100), share))


async def mergesort(c, xs, roles=(a, b, c_)):
    here, left, right = roles
    if await here.broadcast(c, await here.run(c, len, xs, returns=int)) < 2:
        return xs
    halves = []
    for start, role, rotated in [(0, left, (left, right, here)), (1, right, (right, here, left))]:
        half = await here.run(c, lambda xs, start=start: xs[start::2], xs, returns=list[int])
        done = await mergesort(c, await here.send(c, half, to=role), rotated)
        halves.append(await role.send(c, done, to=here))
    return await here.run(c, lambda x, y: sorted(x + y), *halves, returns=list[int])


Store = dict[str, int]
Command = tuple[str, int | None]
COMMANDS = [("x", None), ("x", 1), ("y", 2), ("x", 3), ("x", None), ("y", None)]


def apply(store: Store, command: Command) -> Store:
    key, value = command
    return store if value is None else {**store, key: value}


def agreed_reply(stores: list[Store], command: Command) -> int | None:
    (reply,) = {store.get(command[0]) for store in stores}
    return reply


async def key_value_store(c, servers):
    """`a` is the client, `b` the primary and the rest of `servers` its backups."""
    stores, replies = servers.has({}, Store), a.has([], list[int | None])
    for command in COMMANDS:
        received = await a.send(c, a.has(command, Command), to=b)
        stores = await parallel(c, servers, apply, stores, await b.send(c, received, to=servers))
        reply = await b.run(c, agreed_reply, await gather(c, stores, to=b), received)
        reply = await b.send(c, reply, to=a)
        replies = await a.run(c, lambda xs, x: [*xs, x], replies, reply, returns=list[int | None])
    return replies


async def two_phase_commit(c, banks):
    balances = banks.has(10)
    for changes in ([-7, 7], [-7, 7], [17, -17], [1, -1]):
        asked = await scatter(c, a, a.has(changes, list[int]), to=banks)
        after = await parallel(c, banks, lambda x, y: x + y, balances, asked, returns=int)
        votes = await gather(
            c, await parallel(c, banks, lambda x: x >= 0, after, returns=bool), to=a
        )
        if await a.broadcast(c, await a.run(c, all, votes, returns=bool)):
            balances = after
    return await gather(c, balances, to=a)


async def at_once(c):
    """Two sends at once, then two conclaves at once."""

    async def swap(c, sender, receiver, value) -> Located[int, Party]:
        return await sender.send(c, value, to=receiver)

    one, two = await asyncio.gather(a.send(c, a.has(1), to=b), a.send(c, a.has(2), to=b | c_))
    three, four = await asyncio.gather(
        (b | a).conclave(c, swap, b, a, one), (c_ | d).conclave(c, swap, c_, d, two)
    )
    back = await d.send(c, four, to=a)
    return await a.run(c, lambda *xs: xs, three, back, returns=tuple[int, ...])


async def large_value(c):
    text = await a.send(c, a.has("é" * 4 * 2**20), to=b)
    return await b.run(c, lambda text: text.count("é"), text, returns=int)


def count_up(total: int) -> int:
    log(f"step {total}")
    time.sleep(0.02)  # The step's work, so that a kill can fall inside a step as well as between.
    return total + 1


async def ping_pong(c):
    """Thirty steps that add one, each followed by a broadcast. It cannot end before its cue."""
    total = 0
    for role in [a, b] * 15:
        total = await role.broadcast(c, await role.run(c, count_up, role.has(total)))
    await a.run(c, hold)
    return total


async def roll_call(c, roles):
    await a.broadcast(c, await gather(c, await parallel(c, roles, int), to=a))


def fail_once() -> None:
    log("trying")
    if not (folder.get() / "cue").exists():
        raise KeyError("private detail")


async def troubled(c, step):
    """Once all are up, `a` and `d` wait for `b`'s step; `c` has nothing to do."""
    await roll_call(c, FOUR)
    await b.send(c, await b.run(c, step), to=a | d)
    return "done"


async def echo(c, number):
    received = await a.send(c, number, to=b)
    await b.run(c, hold)
    return await b.broadcast(c, received)


async def two_messages(c):
    first = await a.broadcast(c, await a.run(c, hold))
    return first, await a.broadcast(c, a.has("second"))


async def misread(c):
    """`b` runs a version of the program in which the message is a number."""
    await roll_call(c, FOUR)
    await a.send(c, a.elsewhere(int) if c.mailbox.me == "b" else a.has("text"), to=b)


async def all_hold(c):
    return await a.broadcast(c, await gather(c, await parallel(c, FOUR, hold), to=a))


async def wide(c, roles):
    """The seconds from before a step of one second at every role until all have reported."""
    await roll_call(c, roles)
    began = await a.run(c, time.time, returns=float)
    go = await a.send(c, a.has(1), to=roles)
    await gather(c, await parallel(c, roles, time.sleep, go, returns=None), to=a)
    return await a.run(c, lambda began: time.time() - began, began, returns=float)


class Case(NamedTuple):
    choreography: object
    census: Roles
    args: tuple = ()
    owner: Role = a
    expected: object = None


EIGHT = a | Roles(Role(Party, f"r{n}") for n in range(7))
FOUR = a | b | c_ | d
KNOWN = {
    "relay": Case(relay, FOUR, (a.has(0),), d, 15),
    "cheap book": Case(bookseller, a | b, (a.has("Emma"),), a, DELIVERY),
    "dear book": Case(bookseller, a | b, (a.has("Ulysses"),), a, None),
    "two buyers": Case(two_buyers, a | b | c_, (a.has("Ulysses"),), a, DELIVERY),
    "mergesort": Case(
        mergesort, a | b | c_, (a.has([5, 3, 9, 1, 3], list[int]),), a, [1, 3, 3, 5, 9]
    ),
    "no backups": Case(key_value_store, a | b, (Roles([b]),), a, [None, 1, 2, 3, 3, 2]),
    "two backups": Case(key_value_store, FOUR, (b | c_ | d,), a, [None, 1, 2, 3, 3, 2]),
    "two-phase commit": Case(two_phase_commit, a | b | c_, (b | c_,), a, [20, 0]),
    "at once": Case(at_once, FOUR, (), a, (1, 2)),
    "8 MiB": Case(large_value, a | b, (), b, 4 * 2**20),
}
CASES = {
    **KNOWN,
    **{f"echo {n}": Case(echo, a | b, (a.has(n),)) for n in range(100)},
    "ping pong": Case(ping_pong, a | b),
    "b raises": Case(troubled, FOUR, (fail_once,)),
    "b holds": Case(troubled, FOUR, (hold,)),
    "two messages": Case(two_messages, a | b),
    "misread": Case(misread, FOUR),
    "all hold": Case(all_hold, FOUR),
    "one wide": Case(wide, a, (a,)),
    "eight wide": Case(wide, EIGHT, (EIGHT,)),
}


def outcome(result, role):
    """What a role knows of its result. The repr tells a date from a string, as JSON would not."""
    if not isinstance(result, Located):
        return {"value": repr(result)}
    return {"value": repr(result.value)} if result.is_held_by(role) else {}


async def play(transport, name, role, deadline, report):
    case, report = CASES[name], Path(report)
    (me,) = (each for each in case.census if each.name == role)
    folder.set(report.parent)
    options = {"transport": transport, "run_id": report.parent.name, "deadline": deadline}
    try:
        result = await project(case.choreography, case.census, *case.args, me=me, **options)
        ending = outcome(result, role)
    except Exception as error:
        ending = {"error": f"{type(error).__name__}: {error}", "role": getattr(error, "role", None)}
    report.write_text(json.dumps(ending))


async def serve(url):
    """Play a part for each line of input, all on one connection. Its end cancels them."""
    async with NatsTransport(url) as transport:
        print("ready", flush=True)
        parts = []
        while line := await asyncio.to_thread(sys.stdin.readline):
            parts.append(asyncio.create_task(play(transport, *json.loads(line))))
        for part in parts:
            part.cancel()
        await asyncio.gather(*parts, return_exceptions=True)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))

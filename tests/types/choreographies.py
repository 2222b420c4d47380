"""Checked by mypy and never run. A `type: ignore` marks a program that must be rejected."""

from typing import Any, assert_type

from agent_turn import Turn
from combinators.choreography import (
    Choreo,
    Faceted,
    Located,
    MemoryTransport,
    Role,
    Roles,
    gather,
    parallel,
    project,
    scatter,
    simulate,
)


class A: ...


class B: ...


class C: ...


a, b, outsider = Role(A), Role(B), Role(C)


def measure(text: str) -> int:
    return len(text)


async def measure_later(text: str) -> int:
    return len(text)


def repeat(text: str, times: int) -> str:
    return text * times


async def at_b(c: Choreo[B], x: Located[str, B]) -> int:
    return measure(c.naked(x))


async def between(c: Choreo[A | B], x: Located[str, A]) -> Located[str, B]:
    return await a.send(c, x, to=b)


async def accepted(
    c: Choreo[A | B], x: Located[str, A], xs: Located[list[str], A], bs: Roles[B]
) -> None:
    both = await a.send(c, x, to=b)
    assert_type(both, Located[str, A | B])
    assert_type(c.naked(both), str)
    assert_type(await b.run(c, measure, both), Located[int, B])
    assert_type(await a.run(c, measure_later, both), Located[int, A])
    assert_type(await a.run(c, repeat, x, a.has(2)), Located[str, A])
    assert_type(await a.run(c, Turn(str, int, instructions=""), x), Located[int, A])
    assert_type(await a.broadcast(c, x), str)
    assert_type(await b.conclave(c, at_b, both), Located[int, B])
    assert_type(await (a | b).conclave(c, between, x), Located[str, B])
    shares = await scatter(c, a, xs, to=bs)
    assert_type(shares, Faceted[str, B])
    lengths = await parallel(c, bs, measure, shares)
    assert_type(await gather(c, lengths, to=a), Located[list[int], A])
    assert_type(await gather(c, lengths, to=b), Located[list[int], B])
    assert_type(await scatter(c, b, b.has([], list[int]), to=a), Faceted[int, A])
    assert_type(await b.send(c, both, to=b), Located[str, B])
    assert_type(await simulate(between, a | b, a.has("")), dict[Role[Any], Located[str, B]])
    run = project(between, a | b, a.elsewhere(str), me=b, transport=MemoryTransport(), run_id="r")
    assert_type(await run, Located[str, B])


async def not_owned(c: Choreo[A | B], x: Located[str, A], xs: Faceted[str, A]) -> None:
    await b.run(c, measure, x)  # type: ignore[arg-type]
    await b.run(c, repeat, x, b.has(2))  # type: ignore[arg-type]
    await b.send(c, x, to=a)  # type: ignore[arg-type]
    await b.broadcast(c, x)  # type: ignore[arg-type]
    await b.conclave(c, at_b, x)  # type: ignore[arg-type]
    await parallel(c, b, measure, xs)  # type: ignore
    measure(x)  # type: ignore[arg-type]
    await simulate(between, a | b, b.has(""))  # type: ignore[arg-type]


async def outside_the_census(c: Choreo[A | B], x: Located[str, A], y: Located[str, C]) -> None:
    await outsider.run(c, measure, y)  # type: ignore[arg-type]
    await outsider.send(c, y, to=a)  # type: ignore[arg-type]
    await outsider.broadcast(c, y)  # type: ignore[arg-type]
    await a.send(c, x, to=outsider)  # type: ignore[misc]
    await a.conclave(c, between, x)  # type: ignore[arg-type]
    await (a | b | outsider).conclave(c, between, x)  # type: ignore[arg-type]
    await simulate(between, a | outsider, a.has(""))  # type: ignore[arg-type]


async def outside_with_facets(
    c: Choreo[A | B], xs: Located[list[str], A], ours: Faceted[str, A], theirs: Faceted[str, C]
) -> None:
    await scatter(c, a, xs, to=outsider)  # type: ignore[misc]
    await gather(c, ours, to=outsider)  # type: ignore[misc]
    await gather(c, theirs, to=a)  # type: ignore[misc]


async def not_known_to_all(c: Choreo[A | B], x: Located[str, A]) -> None:
    c.naked(x)  # type: ignore[arg-type]
    await a.run(c, measure, a.has(1))  # type: ignore[arg-type]

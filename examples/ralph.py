"""The Ralph loop: a manager hands a worker the same todo again and again, with the work so far.

In one process:    python examples/ralph.py
In two terminals:  python examples/ralph.py manager RUN_ID
                   python examples/ralph.py worker RUN_ID
with `nats-server -js -a 127.0.0.1` running, or NATS_URL set. The worker needs AGENT_TURN_MODEL.
"""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from typing import Annotated

from pydantic import BaseModel, Field

import telemetry
from agent_turn import Turn
from combinators.choreography import Choreo, Located, NatsTransport, Role, project, simulate

# The bounds keep a small model from writing for ever. Raise them for real work.
Path = Annotated[str, Field(max_length=40)]
Lines = Annotated[list[Annotated[str, Field(max_length=100)]], Field(max_length=12)]


class WorkState(BaseModel):
    """A virtual file system."""

    files: Annotated[dict[Path, Lines], Field(max_length=4)]


class Task(BaseModel):
    todo: str
    state: WorkState


class Manager: ...


class Worker: ...


manager, worker = Role(Manager), Role(Worker)

Work = Callable[[Choreo[Worker], Located[Task, Worker]], Awaitable[Located[WorkState, Worker]]]


async def ralph(
    c: Choreo[Manager | Worker],
    todo: Located[str, Manager],
    iterations: Located[int, Manager],
    work: Work,
) -> Located[WorkState, Manager]:
    state = manager.has(WorkState(files={}))
    for _ in range(await manager.broadcast(c, iterations)):
        task = await manager.send(c, await manager.run(c, assign, todo, state), to=worker)
        done = await worker.conclave(c, work, task, returns=WorkState)
        state = await worker.send(c, done, to=manager)
    return state


def assign(todo: str, state: WorkState) -> Task:
    return Task(todo=todo, state=state)


improve = Turn(
    Task,
    WorkState,
    instructions="Take one step toward the todo, and deliver all the files, changed or not.",
    output_tool="deliver_work_state",
)


async def one_turn(c: Choreo[Worker], task: Located[Task, Worker]) -> Located[WorkState, Worker]:
    """The worker's part. A turn keeps no history, so each round starts with a fresh context."""
    return await worker.run(c, improve, task)


TODO, ITERATIONS = "Write add.py, with a function that adds two numbers.", 2


async def main(name: str | None = None, run_id: str = "ralph") -> None:
    me = {None: None, "manager": manager, "worker": worker}[name]
    if me is worker:
        args = manager.elsewhere(str), manager.elsewhere(int), one_turn
    else:
        args = manager.has(TODO), manager.has(ITERATIONS), one_turn
    if me is None:
        state = (await simulate(ralph, manager | worker, *args))[manager]
    else:
        async with NatsTransport(os.environ.get("NATS_URL", "nats://127.0.0.1:4222")) as nats:
            state = await project(
                ralph, manager | worker, *args, me=me, transport=nats, run_id=run_id
            )
    if me is not worker:
        print(state.value.model_dump_json(indent=2))


if __name__ == "__main__":
    os.environ.setdefault("OTEL_SERVICE_NAME", sys.argv[1] if sys.argv[1:] else "ralph")
    telemetry.setup()
    asyncio.run(main(*sys.argv[1:]))

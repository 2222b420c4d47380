"""Kills, deadlines and width, with a process for each role on a real nats-server."""

import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from nats_stage import Performance, Stage, eventually, with_a_kill

DEADLINE = 5


def time_the_blame(fault, run, began):
    blamed = {run.outcome(role)["role"] for role in "acd"}
    waited = (time.perf_counter() - began) / DEADLINE
    print(f"A role {fault}: all peers name {blamed} after {waited:.2f} of the deadline")


with tempfile.TemporaryDirectory() as folder, Stage(Path(folder)) as stage:
    for victim, times in ((None, 20), ("server", 5)):
        runs = [with_a_kill(stage, seed, victim) for seed in range(times)]
        right = sum(outcomes == {role: {"value": "30"} for role in "ab"} for outcomes, _ in runs)
        most = max(repeated for _, repeated in runs)
        print(f"SIGKILL of {victim or 'a role'}: {right} of {times} right, at most {most} repeated")

    run = Performance(stage, "b raises", DEADLINE)
    eventually(run.effects)
    time_the_blame("raises", run, time.perf_counter())
    for fault, stop in (("is cancelled", stage.cancel), ("never comes back", stage.kill)):
        run = Performance(stage, "b holds", DEADLINE)
        run.await_holding()
        time.sleep(2)
        began = time.perf_counter()
        stop("b")
        time_the_blame(fault, run, began)

    one, eight = (
        float(Performance(stage, f"{n} wide").outcomes()["a"]["value"]) for n in ("one", "eight")
    )
    print(f"each over 8 roles, a step of 1 s: {eight / one:.2f} times one role's time")

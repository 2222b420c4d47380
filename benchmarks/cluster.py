"""One worker against two, on a real PostgreSQL and a loopback model server.

Each process makes 16 requests at once. On a cluster, a request also waits for the coordinator to
admit it through the database, so one worker is slower than no cluster. PostgreSQL runs with
fsync=off, which leaves out the time that a commit waits for the disk. With no latency, the workers
share the cores with the database and the server, and the ratio varies from 1.2 to 1.8 between runs.
"""

import asyncio
import sys
import time
from pathlib import Path

from faulty_folds import faithful

from agent_turn import scope
from combinators import fold
from combinators.cluster import Cluster

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from cluster_jobs import Report, read, tickets
from cluster_stage import JOBS, Workers, postgres
from servers import OpenAIProtocol

ITEMS = 1024
LATENCIES = {"waiting on the model (0.5 s a request)": 0.5, "busy on the CPU (no latency)": 0}


def timed(run):
    began = time.perf_counter()
    assert run.wait().ids == list(range(ITEMS))
    return time.perf_counter() - began


def on_cluster(url, count=ITEMS):
    return fold(tickets(count), f"{JOBS}:Report", leaf=f"{JOBS}:read", on=Cluster(url))


latency = 0


async def respond(body):
    return await asyncio.sleep(latency, faithful(body))


with postgres() as url, OpenAIProtocol(respond) as server, Workers(url, server.url) as workers:
    seconds = {case: [] for case in LATENCIES}
    for count in (0, 1, 2):
        latency = 0
        with scope(model=server.model()):
            if count:
                workers.start()
            (
                on_cluster(url, 512) if count else fold(tickets(9), Report, leaf=read)
            ).wait()  # Warm up.
            for case, latency in LATENCIES.items():  # noqa: B007
                run = on_cluster(url) if count else fold(tickets(ITEMS), Report, leaf=read)
                seconds[case].append(timed(run))
    for case, (alone, one, two) in seconds.items():
        print(
            f"{case}: no cluster {alone:.1f} s, one worker {one:.1f} s, two {two:.1f} s: "
            f"{one / two:.2f} times"
        )

"""Workers batch the items of their own subtrees."""

import batch_jobs
import cluster_stage
import pytest
from batch_models import rows
from cluster_stage import INITDB, Workers, postgres
from servers import OpenAIProtocol

from agent_turn import LimitExceeded, scope
from combinators import fold
from combinators.cluster import Cluster


@pytest.mark.skipif(not INITDB, reason="PostgreSQL is not installed")
async def test_a_cluster_batches_as_planned_and_stores_each_answer(monkeypatch):
    monkeypatch.setattr(cluster_stage, "JOBS", jobs := batch_jobs.__file__)

    def folded(items, on, **options):
        return fold(items, f"{jobs}:Words", leaf=f"{jobs}:read", on=on, fan_in=4, **options)

    with postgres() as url, OpenAIProtocol() as server, Workers(url, server.url) as workers:
        workers.start()
        items = rows(64)
        for on_error, requests in (("raise", 8), ("skip", 9)):  # With skip, the first goes alone.
            run = folded(items, Cluster(url, unit=16), on_error=on_error)
            assert run.plan().requests == requests
            assert (await run).words == [item.upper() for item in items]
            seen = run.snapshot()
            assert (seen.usage.requests, seen.done, seen.total) == (requests, 85, 85)

        items[20] = batch_jobs.REFUSED
        result = await folded(items, Cluster(url, unit=16), on_error="skip").result()
        assert (list(result.missing), len(result.value.words)) == ([20], 63)

        named = Cluster(url, run_id="stopped", unit=16)
        with scope(max_requests=3, concurrency=1), pytest.raises(LimitExceeded):
            await folded(rows(64), named)
        rest = folded(rows(64), named)
        assert len((await rest).words) == 64
        assert rest.snapshot().cache_hits > 0

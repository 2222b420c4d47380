"""On a cluster, the workers embed."""

import pytest
from cluster_stage import INITDB, JOBS, Workers, postgres
from embedding_server import Embeddings

from agent_turn import LimitExceeded, OpenAIServer, UsageError, scope
from combinators import fold
from combinators.cluster import Cluster

pytestmark = pytest.mark.skipif(not INITDB, reason="needs PostgreSQL")


@pytest.fixture(scope="module")
def stage():
    with (
        postgres() as url,
        Embeddings() as server,
        Workers(url, server.url, "--embedder", f"e@{server.url}") as workers,
    ):
        workers.start()
        yield url, server


def folded(url, embedder, **limits):
    with scope(embedder=embedder, **limits):
        return fold(["a", "b"], f"{JOBS}:embedding", on=Cluster(url))


async def test_workers_embed_under_the_coordinators_limits(stage):
    url, server = stage
    for embedder in (None, f"e@{server.url}", OpenAIServer("e", base_url=server.url)):
        assert await (run := folded(url, embedder)) == "(2, 4)"
        assert run.snapshot().usage.input_tokens == 20
    with pytest.raises(LimitExceeded):
        await folded(url, None, max_requests=0)


async def test_a_worker_with_another_embedder_is_refused(stage):
    url, server = stage
    for embedder in (f"f@{server.url}", OpenAIServer("e", base_url=server.url, dimensions=2)):
        with pytest.raises(UsageError, match="same --embedder"):
            await folded(url, embedder)

"""Excerpts reach the workers with their places, and citations come back."""

import cited_jobs
import cluster_stage
import pytest
from cluster_stage import INITDB, Workers, postgres
from sample_texts import sentences
from servers import OpenAIProtocol

from combinators import fold
from combinators.cluster import Cluster
from combinators.documents import Document, excerpts


@pytest.mark.skipif(not INITDB, reason="PostgreSQL is not installed")
async def test_a_cluster_cites_as_one_machine_does(monkeypatch):
    monkeypatch.setattr(cluster_stage, "JOBS", jobs := cited_jobs.__file__)
    document = Document(text="".join(sentences(40)), source="log.txt")
    with postgres() as url, OpenAIProtocol() as server, Workers(url, server.url) as workers:
        workers.start()
        for items in (excerpts(document, 400), sentences(9), [{"id": n} for n in range(9)]):
            there = await fold(
                items, f"{jobs}:Claims", leaf=f"{jobs}:read", on=Cluster(url, unit=4)
            )
            here = await fold(items, cited_jobs.Claims, leaf=cited_jobs.read)
            assert here.claims
            assert there.model_dump() == here.model_dump()

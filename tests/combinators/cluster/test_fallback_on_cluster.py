"""Workers fall back by themselves, under the run's one budget."""

import cluster_stage
import pytest
from cluster_stage import INITDB, Workers, postgres
from servers import OpenAIProtocol, failure, invented

from agent_turn import scope
from combinators import fold
from combinators.cluster import Cluster

JOBS = """
from pydantic import BaseModel

class Note(BaseModel):
    text: str
"""


@pytest.mark.skipif(not INITDB, reason="PostgreSQL is not installed")
async def test_workers_move_on_and_the_run_pays_the_second_price(monkeypatch, tmp_path):
    (jobs := tmp_path / "notes_job.py").write_text(JOBS)
    monkeypatch.setattr(cluster_stage, "JOBS", str(jobs))

    def respond(body):
        return failure(402, "no credit") if body["model"] == "first" else invented(body)

    names = "openai/first,openai/second"
    flags = ["--model", names, "--prices", "9,9", "--prices", "openai/second=0,1000"]
    flags += ["--max-output-tokens", "300", "--concurrency", "1"]
    with (
        postgres() as url,
        OpenAIProtocol(respond) as server,
        Workers(url, server.url, *flags) as workers,
    ):
        workers.start()
        with scope(model=names, max_cost=5):
            notes = [{"text": f"note {n}"} for n in range(16)]
            run = fold(notes, f"{jobs}:Note", fan_in=2, on=Cluster(url, unit=4))
            await run
    asked = [body["model"] for body in server.requests]
    assert asked.count("second") == 15
    assert 1 <= asked.count("first") < 5
    assert run.snapshot().usage.cost == pytest.approx(15 * 0.005)
    assert {body["max_tokens"] for body in server.requests} == {300}

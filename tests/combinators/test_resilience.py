"""Whole folds over HTTP, under faults. benchmarks/resilience.py runs the same at full size."""

import asyncio
import sys

import faulty_folds
import pytest

from agent_turn._run import outage


def test_failing_requests_do_not_change_the_value(monkeypatch):
    monkeypatch.setattr(outage, "FIRST_PAUSE", 0.001)
    same, faults = faulty_folds.with_faults(items=100)
    assert same
    assert set(faults) == {*faulty_folds.FAULTS, None}


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_fold_resumes_and_repeats_only_what_was_in_flight(tmp_path):
    same, repeated = faulty_folds.killed_and_rerun(tmp_path / "cache.db", items=100, seed=0)
    assert same
    assert repeated <= faulty_folds.CONCURRENCY


def test_a_cancellation_leaves_no_task_or_connection():
    _, tasks, connections = asyncio.run(faulty_folds.cancelled(in_flight=50))
    assert (tasks, connections) == (0, 0)

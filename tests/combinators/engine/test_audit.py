import operator
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

import telemetry
from agent_turn import LimitExceeded, scope
from agent_turn.testing import RandomModel
from combinators import fold


@given(st.integers(3, 40), st.sampled_from(["balanced", "stable", "left"]), st.integers(2, 5))
def test_an_audit_keeps_the_value_and_the_order_and_is_planned(count, shape, fan_in):
    calls = []

    def extend(first, *rest):
        calls.append(1)
        for part in rest:
            first.extend(part)
        return first

    run = fold([[n] for n in range(count)], extend, shape=shape, fan_in=fan_in, audit=1)
    plan = run.plan()
    assert run.wait() == list(range(count))
    seen = run.snapshot()
    assert (seen.drift, seen.noise) == (0, 0)
    assert plan.calls == len(calls) == seen.done == seen.total


async def test_drift_is_in_the_snapshot_and_on_the_spans(spans):
    plain = fold(range(1, 402), operator.sub, shape="left")
    audited = fold(range(1, 402), operator.sub, shape="left", audit=0.05)
    assert await audited == await plain
    assert plain.snapshot().drift is None
    audits = [span.attributes for span in spans("invoke_workflow audit")]
    assert len(audits) == 20
    assert all(audit["agent_turn.drift"] > 0 < audit["agent_turn.node.level"] for audit in audits)
    drift = audited.snapshot().drift
    assert drift == pytest.approx(sum(audit["agent_turn.drift"] for audit in audits) / 20)
    assert spans("invoke_workflow fold")[0].attributes["agent_turn.drift"] == drift


ENGLISH = ["Puffins are nesting.", "A storm hit us.", "The terns arrived.", "Fog hid the pier."]
CHINESE = ["海鹦正在筑巢。", "风暴袭击了港口。", "燕鸥已经到达。", "浓雾遮住码头。"]


@pytest.mark.parametrize("notes", [ENGLISH, CHINESE])
async def test_retention_stands_beside_drift(notes, spans, tmp_path):
    run = fold(notes, lambda *parts: " ".join(parts[:-1]), fan_in=4, audit=1)
    await run
    assert run.snapshot().retention == 0.75
    for name in ("audit", "fold"):
        assert spans(f"invoke_workflow {name}")[0].attributes["agent_turn.retention"] == 0.75
    telemetry.report(run, tmp_path / "run.html")
    assert "<td>75%</td>" in (tmp_path / "run.html").read_text()


async def test_wording_is_not_drift_and_numbers_have_no_retention():
    rng = random.Random(0)
    run = fold(ENGLISH, lambda *xs: " Also, ".join(rng.sample(xs, len(xs))), fan_in=4, audit=1)
    numbers = fold(range(9), operator.add, audit=1)
    await run, await numbers
    assert (run.snapshot().drift, run.snapshot().retention) == (0.001, 1)
    assert numbers.snapshot().retention is None


async def test_a_failed_audit_is_logged_and_spares_the_fold(caplog):
    run = fold([8, 0.5, 2], operator.floordiv, shape="left", audit=1)
    assert await run == 8
    assert run.snapshot().drift is None
    assert "audit of items 0 to 2 failed with ZeroDivisionError" in caplog.text


async def test_audits_go_together_with_skipped_leaves():
    run = fold(list("1x3x5678"), operator.add, leaf=int, on_error="skip", audit=1)
    result = await run.result()
    assert (result.value, result.telemetry.drift) == (30, 0)


async def test_audits_count_against_the_budget():
    class Note(BaseModel):
        text: str

    notes = [Note(text=str(n)) for n in range(9)]
    with scope(model=RandomModel(), max_requests=4):
        await fold(notes, Note, fan_in=3)
    model = RandomModel()
    with scope(model=model, max_requests=4, concurrency=1), pytest.raises(LimitExceeded):
        await fold(notes, Note, fan_in=3, audit=1)
    assert len(model.requests) == 4

"""A turn that changes providers between two steps, against servers that check signatures."""

import json
from itertools import permutations

import pytest
from dialects import SIGNATURE, AnthropicProtocol, DirectProtocol, GeminiProtocol
from servers import call, completion, failure, script
from tool_calls import ask

from agent_turn import Fallback, UsageError


@pytest.mark.parametrize(
    ("first", "second"), list(permutations([AnthropicProtocol, GeminiProtocol, DirectProtocol], 2))
)
async def test_each_provider_gets_back_only_its_own_thinking(first, second):
    counted = []

    def count(bird: str) -> str:
        """Count a bird."""
        counted.append(bird)
        return f"seven {bird}s"

    def step(bird):
        return completion(call("count", {"bird": bird}, id=f"call_{bird}"))

    def down():
        return failure(503, "overloaded")

    done = completion(call("answer", {"value": "done"}))
    with (
        first(script(step("tern"), down(), done)) as a,
        second(script(step("shag"), step("skua"), down())) as b,
    ):
        assert await ask(Fallback(a.model(), b.model()), count, reasoning="low") == "done"
    assert counted == ["tern", "shag", "skua"]
    taken_over, taken_back = json.dumps(b.requests[0]), json.dumps(a.requests[-1])
    assert "seven terns" in taken_over
    assert SIGNATURE not in taken_over
    assert all(f"seven {bird}s" in taken_back for bird in counted)
    assert taken_back.count(SIGNATURE) == (first is not DirectProtocol)
    assert "agent_turn_author" not in taken_back


async def test_a_stand_in_that_cannot_reason_is_refused_before_it_is_needed():
    with AnthropicProtocol(script(completion(call("answer", {"value": "done"})))) as server:
        model = Fallback(server.model(), server.model("openai/gpt-4.1-mini"))
        with pytest.raises(UsageError, match="mini cannot reason"):
            await ask(model, reasoning="low")
    assert not server.requests

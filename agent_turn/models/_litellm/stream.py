"""One reply from the chunks of a litellm stream."""

from typing import Any

from agent_turn.models._http.catalog import litellm
from agent_turn.models._http.order import Order
from agent_turn.models._http.streamed import Deltas
from agent_turn.models._http.wire import Wire
from agent_turn.models._litellm.tap import Tap
from agent_turn.models._litellm.whole import Received
from agent_turn.models._protocol import Stream


async def collect(stream: Any, wire: Wire, shown: Stream) -> Received:
    """The reply, with no response if the stream broke off. Closes the stream."""
    deltas, chunks, order, tap = Deltas(wire, shown), [], Order(), None
    try:
        tap = Tap(stream)
        async for chunk in stream:
            chunks.append(chunk)
            for delta in (choice.delta for choice in chunk.choices):
                parts = [part.model_dump(exclude_none=True) for part in delta.tool_calls or ()]
                deltas.add(delta.content, parts)
                _note_order(order, delta)
    finally:
        await stream.aclose()
        if tap:
            tap.close()
    calls = deltas.end()
    if not tap.has_finished:
        return Received(None, {})
    response = litellm().stream_chunk_builder(chunks)
    if not tap.has_usage:
        response.usage = None
    if tap.finish:
        response.choices[0].finish_reason = tap.finish
    message = response.choices[0].message.model_dump(exclude_none=True, exclude={"tool_calls"})
    message |= {"tool_calls": calls, **order.fields()}
    if tap.refusal:
        message["refusal"] = tap.refusal
    return Received(response, message, tap.cost)


def _note_order(order: Order, delta: Any) -> None:
    for block in getattr(delta, "thinking_blocks", None) or ():
        if block.get("signature") or block.get("data"):  # Each block ends with one of these.
            order.thought()
    order.wrote(delta.content or "")
    for part in delta.tool_calls or ():
        if part.id:
            order.called()

"""A web handler with its own budget, under one limiter for the whole process.

curl -d '["The lift is broken.", "No hot water."]' http://127.0.0.1:8080/digest
"""

from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from agent_turn import InputError, Limiter, LimitExceeded, scope
from combinators import Sum, fold

PROVIDER_LIMITS = Limiter(rpm=500, tpm=200_000, concurrency=32)


class Digest(BaseModel):
    """Merge residents' messages into one digest for the caretaker."""

    messages: Annotated[int, Sum]
    text: Annotated[str, Field(max_length=2000)]


async def digest(request: web.Request) -> web.Response:
    try:
        messages = TypeAdapter(list[str]).validate_json(await request.read())
        with scope(limiter=PROVIDER_LIMITS, max_requests=20, concurrency=4):
            result = await fold([Digest(messages=1, text=text) for text in messages], Digest)
    except (ValidationError, InputError):
        raise web.HTTPBadRequest(text="Send a JSON list of short messages.") from None
    except LimitExceeded:
        return web.Response(status=413, text="That is more than one request may spend.")
    return web.json_response(result.model_dump())


app = web.Application()
app.router.add_post("/digest", digest)

if __name__ == "__main__":
    # With handler_cancellation, a client that hangs up also cancels its fold.
    web.run_app(app, host="127.0.0.1", port=8080, handler_cancellation=True)

"""A loopback server that speaks the OpenAI chat protocol."""

import asyncio
import json
import random
import threading

from aiohttp import web

from agent_turn import LiteLLM
from agent_turn.testing import invent

KEY = "sk-test-0123456789"


def call(name, arguments, id="call_1"):
    text = json.dumps(arguments) if isinstance(arguments, dict) else arguments
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def completion(*calls, content=None, finish=None, prompt_tokens=20, **message):
    message = {"role": "assistant", "content": content, **message}
    if calls:
        message["tool_calls"] = list(calls)
    finish = finish or ("tool_calls" if calls else "stop")
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "test-model",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": 5,
            "total_tokens": prompt_tokens + 5,
        },
    }


def failure(status, message, code=None, **headers):
    error = {"message": message, "type": "invalid_request_error", "code": code}
    return web.json_response({"error": error}, status=status, headers=headers)


def invented(body):
    """A reply that calls the last tool with random arguments that fit its schema."""
    tool = body["tools"][-1]["function"]
    prompt = json.dumps(body["messages"])
    arguments = invent(tool["parameters"], random.Random(prompt))
    return completion(call(tool["name"], arguments), prompt_tokens=len(prompt) // 4)


def script(*replies):
    remaining = iter(replies)
    return lambda body: next(remaining)


class OpenAIProtocol:
    """A context manager. `respond(body)` gives a JSON body or a response, and may be async."""

    def __init__(self, respond=invented):
        self.respond = respond
        self.requests = []

    def model(self, name="openai/test-model", **options):
        return LiteLLM(name, **{"api_base": self.url, "api_key": KEY, **options})

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/chat/completions", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        body = await request.json()
        self.requests.append(body)
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if key != KEY:
            return failure(401, f"Incorrect API key provided: {key}.", "invalid_api_key")
        reply = self.respond(body)
        if asyncio.iscoroutine(reply):
            reply = await reply
        return web.json_response(reply) if isinstance(reply, dict) else reply

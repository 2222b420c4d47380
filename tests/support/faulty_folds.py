"""Folds through litellm against a loopback server that fails, with kills and cancellations."""

import asyncio
import json
import random
import subprocess
import sys
import threading
import time
from collections import Counter

from aiohttp import web
from pydantic import BaseModel
from servers import KEY, OpenAIProtocol, failure, invented

from agent_turn import LiteLLM, scope
from agent_turn._threads import background_loop
from combinators import combiner, extractor, fold

CONCURRENCY = 16
FAULTS = ["429", "500", "reset", "hang", "bad JSON"]


class Note(BaseModel):
    """Merge the notes."""

    text: str


def job(items, **options):
    """The server's answer follows from the whole prompt, so any loss or swap changes the value."""
    if isinstance(items, int):
        items = [f"item {n}" for n in range(items)]
    merge, read = combiner(Note, **options), extractor(Note, **options)
    return fold(items, merge, leaf=read, shape="stable")


def faithful(body):
    reply = invented(body)
    digest = random.Random(json.dumps(body["messages"])).getrandbits(64)
    function = reply["choices"][0]["message"]["tool_calls"][0]["function"]
    function["arguments"] = json.dumps({"text": f"{digest:x}"})
    return reply


class Reset(web.StreamResponse):
    async def prepare(self, request):
        request.transport.abort()
        raise asyncio.CancelledError


def with_faults(items):
    rng, faults = random.Random(0), Counter()

    async def unreliable(body):
        fault = rng.choice(FAULTS) if rng.random() < 0.2 else None
        faults[fault] += 1
        match fault:
            case "429" | "500":
                return failure(int(fault), "Try again")
            case "reset":
                return Reset()
            case "hang":
                await asyncio.Event().wait()
            case "bad JSON":
                return web.Response(text='{"choices": [', content_type="application/json")
        return faithful(body)

    with OpenAIProtocol(faithful) as server, scope(model=server.model()):
        clean = job(items).wait()
        server.respond = unreliable
        return job(items, retries=15, timeout=2).wait() == clean, faults


def killed_and_rerun(cache, items, seed):
    """Whether the value is the clean one, and how many requests were sent twice."""
    rng, reached = random.Random(seed), threading.Event()
    moment = rng.randrange(1, items)

    async def respond(body):
        if len(server.requests) >= moment:
            reached.set()
        await asyncio.sleep(rng.random() / 20)
        return faithful(body)

    with OpenAIProtocol(respond) as server:
        process = subprocess.Popen([sys.executable, __file__, server.url, cache, str(items)])
        assert reached.wait(120)
        time.sleep(rng.random() / 20)
        process.kill()
        process.wait()
        with scope(model=server.model(), cache=cache):
            resumed = job(items).wait()
        sent = [json.dumps(body) for body in server.requests]
        server.respond = faithful
        with scope(model=server.model()):
            return job(items).wait() == resumed, len(sent) - len(set(sent))


async def cancelled(in_flight):
    """The seconds that cancel() takes, and the tasks and requests that are still open after it."""
    open_requests = set()

    async def hang(body):
        open_requests.add(id(body))
        try:
            await asyncio.Event().wait()
        finally:
            open_requests.remove(id(body))

    def tasks():
        """But for those in which litellm logs earlier requests, whenever it gets to them."""
        found = asyncio.all_tasks() | asyncio.all_tasks(background_loop())
        return {task for task in found if "logging" not in task.get_coro().__qualname__.lower()}

    with OpenAIProtocol(faithful) as server, scope(model=server.model(), concurrency=in_flight):
        await job(2)
        server.respond, before = hang, tasks()
        run = job(2 * in_flight).start()
        async with asyncio.timeout(120):
            while len(open_requests) < in_flight:
                await asyncio.sleep(0.01)
        began = time.perf_counter()
        await run.cancel()
        seconds, left = time.perf_counter() - began, len(tasks() - before)
        for _ in range(500):  # The server learns of a closed connection a moment later.
            await asyncio.sleep(0.01 if open_requests else 0)
        return seconds, left, len(open_requests)


if __name__ == "__main__":  # The process to be killed.
    url, cache, items = sys.argv[1:]
    with scope(model=LiteLLM("openai/test-model", api_base=url, api_key=KEY), cache=cache):
        job(int(items)).wait()

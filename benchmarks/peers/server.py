"""A loopback chat server whose model joins the notes in the prompt. Prints its URL.

`POST /round` with a median, a sigma and a seed sets the latency, and returns what was counted
since the last one. The server stops when its standard input closes.

Every contender meets the same latencies only where the trees match, at a fan-in of 2, 4, 8 or 16.
"""

import asyncio
import json
import random
import re
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

from aiohttp import web

NOTE = re.compile(r"#\d+#")


@dataclass
class Round:
    median: float = 0.0
    sigma: float = 0.0
    seed: int = 0
    sizes: Counter[int] = field(default_factory=Counter)
    waiting: int = 0
    peak: int = 0
    cpu: float = field(default_factory=time.process_time)

    async def wait(self, size: int) -> None:
        """The nth request for so many notes takes the same time, whoever sends it."""
        self.sizes[size] += 1
        if not self.median:
            return
        draw = random.Random(f"{self.seed} {size} {self.sizes[size]}")
        self.waiting += 1
        self.peak = max(self.peak, self.waiting)
        await asyncio.sleep(self.median * draw.lognormvariate(0, self.sigma))
        self.waiting -= 1


class Server:
    def __init__(self) -> None:
        self.round = Round()

    async def next_round(self, request: web.Request) -> web.Response:
        last, self.round = self.round, Round(**await request.json())
        cpu = self.round.cpu - last.cpu
        return web.json_response({"requests": last.sizes.total(), "peak": last.peak, "server": cpu})

    async def complete(self, request: web.Request) -> web.Response:
        body = await request.json()
        notes = NOTE.findall(str(body["messages"][-1]["content"]))
        await self.round.wait(len(notes))
        name = body["tools"][0]["function"]["name"]
        function = {"name": name, "arguments": json.dumps({"text": " ".join(notes)})}
        call = {"id": "call_1", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        return web.json_response(
            {
                "id": "chatcmpl-1",
                "object": "chat.completion",
                "created": 1,
                "model": body["model"],
                "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
                "usage": {"prompt_tokens": 90, "completion_tokens": 30, "total_tokens": 120},
            }
        )


async def main() -> None:
    server, app = Server(), web.Application()
    app.router.add_post("/round", server.next_round)
    app.router.add_post("/v1/chat/completions", server.complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())

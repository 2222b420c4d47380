"""Anthropic's protocol with a prompt cache, which follows the rules that Anthropic documents.

The prompt is the tools, the system blocks and the messages' blocks, at four characters a token.
A prefix is kept only up to a mark, only from the least size on, and only once its reply begins.
"""

import asyncio
import itertools
import json

from dialects import AnthropicProtocol
from servers import call, completion

LOOKBACK = 20


def blocks_of(body):
    said = [block for message in body["messages"] for block in message["content"]]
    return [*body.get("tools", ()), *body.get("system", ()), *said]


def marked(body):
    return [block for block in blocks_of(body) if "cache_control" in block]


class CachingAnthropic(AnthropicProtocol):
    """`answer(body)` gives each reply, and may be async."""

    def __init__(self, answer=lambda body: completion(call("answer", {"value": "ok"})), least=4096):
        super().__init__(self._respond)
        self.answer, self.least, self.kept, self.usages = answer, least, set(), []

    def total(self, name):
        return sum(usage[name] for usage in self.usages)

    def bill(self):
        """In dollars, at the prices of Claude Haiku 4.5."""
        prices = {"input_tokens": 1, "cache_creation_input_tokens": 1.25}
        prices |= {"cache_read_input_tokens": 0.1, "output_tokens": 5}
        return sum(self.total(name) * price for name, price in prices.items()) / 1e6

    def objections(self, body, request):
        yield from super().objections(body, request)
        if len(marked(body)) > 4:
            yield "A maximum of 4 blocks with cache_control may be provided."

    async def _respond(self, body):
        blocks = blocks_of(body)
        texts = [json.dumps({k: v for k, v in b.items() if k != "cache_control"}) for b in blocks]
        prefixes = list(itertools.accumulate(texts))
        marks = [n for n, block in enumerate(blocks) if "cache_control" in block]
        marks = [n for n in marks if len(prefixes[n]) // 4 >= self.least]
        near = (prefix for n in marks for prefix in prefixes[max(n - LOOKBACK, 0) : n + 1])
        read = max((len(prefix) // 4 for prefix in near if prefix in self.kept), default=0)
        written = max((len(prefixes[n]) // 4 for n in marks), default=0) - read
        await asyncio.sleep(0.02)  # Reading the prompt takes a while, in which others miss too.
        reply = self.answer(body)
        reply = await reply if asyncio.iscoroutine(reply) else reply
        if not isinstance(reply, dict):
            return reply
        self.kept |= {prefixes[n] for n in marks}
        usage = {"input_tokens": len(prefixes[-1]) // 4 - read - written, "output_tokens": 5}
        usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        self.usages.append(usage)
        return {**reply, "counted": usage}

    def whole(self, reply, body):
        return {**super().whole(reply, body), "usage": reply["counted"]}

"""A loopback server with OpenAI's /embeddings, and its limits."""

import zlib

from servers import KEY, OpenAIProtocol, failure


def vector(text):
    return [1 + byte for byte in zlib.crc32(text.encode()).to_bytes(4)]


def embedded(body):
    """The rows come last first, as only their index says which is which."""
    rows = [
        {"object": "embedding", "index": index, "embedding": vector(text)}
        for index, text in enumerate(body["input"])
    ]
    usage = dict.fromkeys(["prompt_tokens", "total_tokens"], 10 * len(rows))
    return {"object": "list", "model": body["model"], "data": rows[::-1], "usage": usage}


class Embeddings(OpenAIProtocol):
    NAME = "openai/text-embedding-3-small"
    ROUTE = "/v1/embeddings"

    def __init__(self, respond=embedded):
        super().__init__(respond)
        self.keys = []

    @property
    def texts(self):
        return [text for body in self.requests for text in body["input"]]

    def authorize(self, request):
        self.keys.append(key := request.headers.get("Authorization"))
        if key not in (None, f"Bearer {KEY}"):
            return failure(401, f"Incorrect API key provided: {key}.")
        return None

    def objections(self, body, request):
        sizes = [len(text.encode()) for text in body["input"]]
        if not all(sizes) or len(sizes) > 2048 or max(sizes) > 8192 or sum(sizes) > 300_000:
            yield "Invalid 'input'."

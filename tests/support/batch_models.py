"""Fake models that answer about one item or about a batch, and a small job for them."""

from typing import Annotated

from pydantic import BaseModel

from agent_turn.testing import FunctionModel
from combinators import Concat, extractor


class Words(BaseModel):
    words: Annotated[list[str], Concat]


def shout(item):
    return {"words": [item.upper()]}


def rows(count):
    return [f"row {n}" for n in range(count)]


def shouted(items):
    return [Words(**shout(item)) for item in items]


READ = extractor(Words, batch=5)


def is_batch(request):
    return "answers" in request.output_schema["properties"]


def items_in(request):
    return list(request.input["items"].values()) if is_batch(request) else [request.input]


def answer_each(request, answer):
    """The reply in which `answer(item)` gives each item's fields."""
    if not is_batch(request):
        return answer(request.input)
    answers = [{"item": n, **answer(item)} for n, item in enumerate(items_in(request), 1)]
    return {"answers": answers}


class RowModel(FunctionModel):
    """`respond(request, reply)` may raise, or change the right reply. It is not in cache keys."""

    def __init__(self, answer, respond=lambda request, reply: reply, window=None):
        super().__init__(lambda request: respond(request, answer_each(request, answer)))
        self._window = window

    def identity(self):
        return "rows"

    def context_window(self):
        return self._window

    @property
    def sent(self):
        """The items of each request."""
        return list(map(items_in, self.requests))

    @property
    def sizes(self):
        return list(map(len, self.sent))

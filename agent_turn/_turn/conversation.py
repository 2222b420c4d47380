"""A turn that is called again and again, and remembers what was said."""

import hashlib
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Generic, TypeVar

from agent_turn._errors import UsageError
from agent_turn._run.run import Run
from agent_turn._turn.history import with_results, with_unique_ids
from agent_turn._turn.saved import Past, dump, load
from agent_turn.models._fallback import shown_to
from agent_turn.models._prompt import ModelMessage, Prompt, UserMessage
from agent_turn.models._protocol import ModelBase, Reply, Request

In = TypeVar("In")
Out = TypeVar("Out")

_DELIVERED = "The answer was delivered."
_NOT_RUN = "This call was not run."
_WAITING = ModelMessage("I am ready for the next input.")
"""Stands before each later input, since Mistral refuses a user's message after a tool's result."""
_NEWCOMER = ""
"""The author of no reply, to whom all of them are therefore retold as plain text."""


class Memory:
    """The past of one conversation. It changes only in `keep`, and then all at once."""

    def __init__(self, past: Past) -> None:
        self.past = past
        self._busy = threading.Lock()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Held for one turn. A queue would hang if a tool called the conversation that it is in."""
        if not self._busy.acquire(blocking=False):
            raise UsageError(
                "This conversation is still answering another input. Await that run first, or "
                "branch off with turn.conversation(chat.dump())."
            )
        try:
            yield
        finally:
            self._busy.release()

    def continued(self, request: Request, model: ModelBase) -> Request:
        """`request`, with the past before its input."""
        past, prompt = self.past, request.prompt
        if not past.opening:
            return request
        before = Prompt(prompt.instructions, past.opening, past.history)
        whole = replace(request, prompt=before.then(_WAITING, UserMessage(prompt.input)))
        return whole if past.setting == _setting(request, model) else shown_to(_NEWCOMER, whole)

    def keep(self, request: Request, answer: Reply, model: ModelBase) -> None:
        """Make a turn's last request, as the model was shown it, and its answer the new past."""
        # Providers refuse a history in which a call has no result, and the answer is a call too.
        results = [
            (_DELIVERED if call.name == request.output_tool else _NOT_RUN,) for call in answer.calls
        ]
        whole = with_results(request.prompt, with_unique_ids(answer, request.prompt), results)
        self.past = Past(whole.input, whole.history, _setting(request, model))


def _setting(request: Request, model: ModelBase) -> str:
    """A hash of what thinking is signed for. A provider may refuse it back in another setting."""
    tools = [vars(tool) for tool in request.tools]
    text = json.dumps([model.name, request.prompt.instructions, tools], default=repr)
    return hashlib.sha256(text.encode()).hexdigest()


class Conversation(Generic[In, Out]):
    """Calls of one turn that each see the ones before. `Turn.conversation` makes it.

        chat = review.conversation()
        await chat("Review this change.")
        await chat("And the second finding?")
        saved = chat.dump()

    It keeps the inputs with their images and PDFs, the answers, the tools' results and the model's
    thinking. Earlier tools do not run again. A call that fails or is cancelled adds nothing: what
    its tools did is not undone, and the model will not know of it.

    Each call is an ordinary turn, with its own `max_steps` and `reasks`, and its run counts only
    its own usage. Its `plan()` counts the next request with the history as it stands, and no
    compaction. With a cache, the same calls in the same order come from it, also after a `dump()`.

    When the history grows too long for the turn's `compact` option, the model's notes replace it,
    in the dump too. Notes lose detail, and keep no thinking, images or PDFs.
    """

    def __init__(
        self, start: Callable[[object, Memory], Run[Out]], saved: str | bytes | None
    ) -> None:
        self._start = start
        self._memory = Memory(Past() if saved is None else load(saved))

    def __call__(self, input: In | dict[str, Any]) -> Run[Out]:
        """Check `input` now, raising InputError, and return the run that will answer it.

        The run raises UsageError if it starts while another of this conversation is going.
        """
        return self._start(input, self._memory)

    def dump(self) -> str:
        """The calls that have succeeded, as JSON text from which `Turn.conversation` goes on.

        The text is ASCII and has a format version, so later releases will still open it. It holds
        all that the model has read and written, with images and PDFs as base64. It holds no
        instructions, tools, address or key, but names which model of a `Fallback` wrote each reply.

        It is neither encrypted nor signed, so whoever can change it can forge a tool's result.
        Loading it runs no code, and opens no file or address.

        While a call is going, this gives the history before that call.
        """
        return dump(self._memory.past)

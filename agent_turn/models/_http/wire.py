"""Between our requests and replies and the messages of OpenAI's chat protocol."""

import copy
import json
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from agent_turn._data import read_json, write_json
from agent_turn._media_formats import image_to_send
from agent_turn._snapshot import Usage
from agent_turn.models._chat import ChatMessage, to_chat
from agent_turn.models._http.order import in_order
from agent_turn.models._http.rules import Rules
from agent_turn.models._plain import Plain
from agent_turn.models._prompt import ToolCall
from agent_turn.models._protocol import Reply, Request
from agent_turn.models._schemas.limits import loosened
from agent_turn.models._schemas.reshape import unmarked
from agent_turn.models._schemas.restore import Schema, restore_text
from agent_turn.models._schemas.strict import strict_format

AS_WRITTEN = "calls_as_written"
"""In `Reply.replay`: for each call, the fields that the provider must get back as they were."""
UNENFORCED = "schema_enforcement_failed"
"""Claude's stop reason for a reply that must be thrown away, however whole it looks."""


class Completion(NamedTuple):
    """A reply as the server wrote it."""

    message: Mapping[str, Any] | None
    """None for a reply with nothing in it, or one that ended early."""
    finish: str | None = None
    usage: Usage | None = None
    id: str | None = None
    model: str | None = None

    def is_object(self) -> bool:
        """Whether its text is a JSON object."""
        try:
            return isinstance(json.loads((self.message or {}).get("content") or ""), dict)
        except (ValueError, RecursionError):
            return False


@dataclass(frozen=True)
class Wire:
    """One request. `schemas` has each tool's schema as this provider is shown it."""

    request: Request
    schemas: Mapping[str, Schema]
    as_format: bool
    """Whether the reply's text, held to a schema, stands in place of a call."""
    rules: Rules

    @property
    def plain(self) -> Plain:
        return Plain(self.request, self.schemas)

    def options(self, tool_choice: object) -> dict[str, Any]:
        request, name = self.request, self.request.output_tool
        splits = self.rules.takes_split_messages and not self.as_format
        limits = self.rules.image_limits(len(request.media))
        chat = to_chat(request.prompt, lambda image: image_to_send(image, limits))
        messages = [sent for each in chat for sent in in_order(_as_written(each), may_split=splits)]
        if self.as_format:
            schema = self._sent(self.plain.schema())
            held = strict_format(schema) if self.rules.is_openai else {"schema": schema}
            shape = {"type": "json_schema", "json_schema": {"name": name, **held}}
            return {"messages": self.plain.chat(messages), "response_format": shape}
        if not self.rules.takes_user_after_tool:
            messages = list(_with_results_acknowledged(messages))
        tools = [{**vars(t), "parameters": self._sent(self.schemas[t.name])} for t in request.tools]
        for tool in tools:
            if not (self.rules.takes_empty_parameters or tool["parameters"].get("properties")):
                del tool["parameters"]
            if self.rules.is_openai:  # Unless told, the Responses API makes every field required.
                tool["strict"] = False
        return {
            "messages": messages,
            "tools": [{"type": "function", "function": tool} for tool in tools],
            "tool_choice": tool_choice,
        }

    def _sent(self, schema: Schema) -> dict[str, Any]:
        return unmarked(loosened(schema) if self.rules.may_cut_texts else schema)

    def reply(self, message: Mapping[str, Any], finish: Any) -> Reply:
        replay = dict(message)
        text, written = replay.pop("content", None) or "", replay.pop("tool_calls", None) or []
        if refusal := replay.get("refusal") or replay.get("provider_specific_fields", {}).get(
            "refusal"
        ):
            return Reply(text=refusal, finish="content_filter")
        if self.as_format and text.strip() and finish != "content_filter":
            text, made = self.plain.read(text)
            written = [{"function": vars(call)} for call in made]
        calls, kept = [], []
        for call in written:
            name, arguments = (call["function"].get(key) or "" for key in ("name", "arguments"))
            arguments = arguments if arguments.strip() else "{}"
            restored = restore_text(
                arguments, self.schemas.get(name, {}), is_cut=finish == "length"
            )
            calls.append(ToolCall(name, restored, call.get("id") or ""))
            kept.append({k: call[k] for k in call.keys() - {"id", "type", "index", "function"}})
            if restored != arguments and arguments.lstrip().startswith("{"):
                kept[-1]["arguments"] = arguments
        if any(kept):
            replay[AS_WRITTEN] = kept
        return Reply(tuple(calls), text, finish, replay=replay)


def keep_digits(message: Mapping[str, Any], body: str | bytes) -> None:
    """Undo the rounding in arguments that were objects in `body`, and are text in `message`."""
    written: defaultdict[float, deque[str]] = defaultdict(deque)

    def as_written(number: str) -> object:
        return read_json(found.popleft() if (found := written[float(number)]) else number)

    with suppress(ValueError):  # The turn judges arguments that are not JSON.
        json.loads(body, parse_float=lambda number: written[float(number)].append(number))
        for call in message.get("tool_calls") or () if written else ():
            text = call["function"].get("arguments") or "{}"
            if (exact := read_json(text, parse_float=as_written)) != read_json(text):
                call["function"]["arguments"] = write_json(exact)


def _with_results_acknowledged(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    before = None
    for message in messages:
        if (before, message["role"]) == ("tool", "user"):
            yield {"role": "assistant", "content": "I have read the results."}
        yield message
        before = message["role"]


def _as_written(message: ChatMessage) -> dict[str, Any]:
    """A copy, as litellm changes messages in place, with calls as the provider wrote them."""
    sent: dict[str, Any] = {
        key: value if isinstance(value, str) else copy.deepcopy(value)
        for key, value in message.items()
    }
    for call, kept in zip(sent.get("tool_calls", ()), sent.pop(AS_WRITTEN, ()), strict=False):
        call["function"]["arguments"] = kept.pop("arguments", call["function"]["arguments"])
        call.update(kept)
    return sent

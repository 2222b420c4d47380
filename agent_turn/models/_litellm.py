"""Every provider that litellm knows."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from agent_turn._background import in_background, load, preload
from agent_turn._errors import ProviderError, UsageError
from agent_turn._snapshot import Usage
from agent_turn.models._failures import provider_error, refuses_forcing
from agent_turn.models._protocol import ForcingRefused, ModelBase, Reply, Request, ToolCall

# Otherwise litellm downloads a price map and tokenizers, and loads whatever .env it finds.
_QUIET = {"LITELLM_OFFLINE_MODE": "true", "LITELLM_MODE": "PRODUCTION"}

_OURS = {"messages", "tools", "tool_choice", "stream", "max_retries", "num_retries", "timeout", "n"}
_NO_TIMEOUT = 86_400.0  # litellm's timeout is per read; the turn sets the deadline.

_unforced: set[tuple[str, str | None]] = set()
"""The models, each with its server, that have refused a forced tool call."""


class LiteLLM(ModelBase):
    """A model by its litellm name. `params`, such as `temperature`, go to every request."""

    def __init__(
        self, name: str, *, api_base: str | None = None, api_key: str | None = None, **params: Any
    ) -> None:
        if taken := sorted(_OURS & params.keys()):
            raise UsageError(f"The turn sets {taken[0]} itself: do not pass it to LiteLLM.")
        if api_base and urlsplit(api_base).scheme not in ("http", "https"):
            raise UsageError("api_base must begin with http:// or https://.")
        self.name = name
        self.provider = name.partition("/")[0] if "/" in name else "litellm"
        self.address = urlsplit(api_base).hostname if api_base else None
        self._api_base = api_base
        self._api_key = api_key
        self._params = params

    def __repr__(self) -> str:
        return f"LiteLLM({self.name!r})"

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        _configure()
        await preload("litellm")
        yield

    def identity(self) -> object:
        return [self.name, self._api_base, sorted(self._params.items())]

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        try:
            costs = _litellm().cost_per_token(self.name, input_tokens, output_tokens)
        except Exception:  # litellm has no one class for a model that it does not know.
            return None
        return float(sum(costs))

    async def request(self, request: Request) -> Reply:
        forced = (self.name, self._api_base) not in _unforced
        options = self._options(request, forced)
        try:
            # litellm keeps a connection pool for each event loop and never closes it.
            response = await in_background(lambda: _litellm().acompletion(**options))
        except Exception as error:
            if forced and refuses_forcing(error):
                _unforced.add((self.name, self._api_base))
                raise ForcingRefused from None
            # The cause is left off because providers echo the key in their messages.
            raise provider_error(error, self.name, self._api_base, self._api_key) from None
        if not response.choices:
            raise ProviderError(f"{self.name} sent a reply with no choices.", transient=True)
        return _reply(response)

    def _options(self, request: Request, forced: bool) -> dict[str, Any]:
        named = {"type": "function", "function": {"name": request.output_tool}}
        options = {
            **self._params,
            "model": self.name,
            "api_base": self._api_base,
            "api_key": self._api_key,
            "messages": [dict(message) for message in request.messages],
            "tools": [{"type": "function", "function": vars(tool)} for tool in request.tools],
            "tool_choice": named if forced else None,
            "max_retries": 0,
            "timeout": _NO_TIMEOUT,
        }
        if request.max_output_tokens:
            options["max_tokens"] = request.max_output_tokens
        return options


def _configure() -> None:
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)


def _litellm() -> Any:
    _configure()
    litellm: Any = load("litellm")
    litellm.suppress_debug_info = True  # It would print a banner to standard output on each error.
    return litellm


def _reply(response: Any) -> Reply:
    choice = response.choices[0]
    replay = choice.message.model_dump(exclude_none=True)
    text = replay.pop("content", "")
    calls = tuple(
        ToolCall(call["function"].get("name", ""), call["function"]["arguments"], call["id"])
        for call in replay.pop("tool_calls", ())
    )
    refusal = replay.get("refusal") or replay.get("provider_specific_fields", {}).get("refusal")
    return Reply(
        calls=calls,
        text=refusal or text,
        finish="content_filter" if refusal else choice.finish_reason,
        usage=_usage(response),
        id=response.id,
        model=response.model,
        replay=replay,
    )


def _usage(response: Any) -> Usage | None:
    usage = getattr(response, "usage", None)
    if not usage or not usage.total_tokens:  # litellm fills in zeros for a missing report.
        return None
    return Usage(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        cached_tokens=getattr(usage.prompt_tokens_details, "cached_tokens", 0) or 0,
        reasoning_tokens=getattr(usage.completion_tokens_details, "reasoning_tokens", 0) or 0,
        cost=response._hidden_params.get("response_cost"),
    )

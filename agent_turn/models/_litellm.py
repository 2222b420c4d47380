"""Every provider that litellm knows."""

import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from agent_turn._background import in_background
from agent_turn._errors import ContextOverflow, ProviderError, UsageError, require_count
from agent_turn._run import progress
from agent_turn._snapshot import Usage
from agent_turn.models._catalog import list_price, litellm, preload_litellm
from agent_turn.models._cut import was_cut
from agent_turn.models._failures import MORE_CONTEXT, provider_error, refuses_forcing
from agent_turn.models._identity import ambient_base, provider_of, public, public_url, secrets
from agent_turn.models._plain import refuse_other_tools
from agent_turn.models._protocol import ForcingRefused, ModelBase, Reply, Request
from agent_turn.models._rules import Rules
from agent_turn.models._streamed import collect
from agent_turn.models._wire import Wire, says_truncated

Mode = Literal["tools", "json_schema"]

_OURS = {"model", "messages", "tools", "tool_choice", "response_format", "stream", "n"}
_OURS |= {"stream_options", "max_retries", "num_retries", "timeout", "logger_fn"}
_NO_TIMEOUT = 86_400.0  # litellm's timeout is per read; the turn sets the deadline.

# As OpenTelemetry's conventions spell them.
_SPAN_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}

_unforced: set[tuple[str, str | None, bool]] = set()
"""The models that have refused a forced call, each with its server and whether it was thinking."""


class LiteLLM(ModelBase):
    """A model by its litellm name. `params`, such as `temperature`, go to every request.

    `mode="json_schema"` is for a model that cannot call tools, on a server that can hold its
    output to a schema; the default is $AGENT_TURN_MODE, else "tools". `prices` are US dollars for
    a million input and a million output tokens. They and `context_window` override litellm's list.
    """

    def __init__(
        self,
        name: str,
        *,
        api_base: str | None = None,
        api_key: str | None = None,
        mode: Mode | None = None,
        prices: tuple[float, float] | None = None,
        context_window: int | None = None,
        **params: Any,
    ) -> None:
        if taken := sorted(_OURS & params.keys()):
            raise UsageError(f"The turn sets {taken[0]} itself: do not pass it to LiteLLM.")
        api_base = params.pop("base_url", None) or api_base
        if api_base and urlsplit(api_base).scheme not in ("http", "https"):
            raise UsageError("api_base must begin with http:// or https://.")
        self.mode = mode or os.environ.get("AGENT_TURN_MODE") or "tools"
        if self.mode not in get_args(Mode):
            source = "mode" if mode else "AGENT_TURN_MODE"
            raise UsageError(f"{source} must be tools or json_schema, not {self.mode!r}.")
        if prices is not None and not _are_prices(prices):
            raise UsageError(
                "prices must be two amounts, in dollars for a million input and a million output "
                f"tokens, not {prices!r}."
            )
        if context_window is not None:
            require_count("context_window", context_window, 1)
        self.name = name
        self._route = provider_of(name, params)
        self.provider = _SPAN_PROVIDERS.get(self._route, self._route)
        self._api_base = api_base
        self._api_key = api_key
        self._prices = prices
        self._window = context_window or params.get("num_ctx")
        self._params = params
        self._public = public(params)  # Now, since litellm writes into some of them.
        self._rules = Rules(params.get("base_model") or name, params)
        self.address = urlsplit(self._base() or "").hostname

    def __repr__(self) -> str:
        return f"LiteLLM({self.name!r})"

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        await preload_litellm()
        yield

    def identity(self) -> object:
        return [self.name, self._base(), self.mode, self._public]

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        usage = litellm().Usage(prompt_tokens=input_tokens, completion_tokens=output_tokens)
        if not self._prices and any("cache_control" in name for name in self._params):
            usage.prompt_tokens *= 2  # Writing to the provider's cache costs up to twice as much.
        return self._cost(usage)

    def output_limit(self, wanted: int) -> int:
        if own := self._own_limit():
            return own
        limit = wanted + self._rules.thinking_budget(None)
        most = self._rules.facts.get("max_output_tokens") or limit
        # Some servers count the limit against the context, which the prompt needs too.
        window = self.context_window()
        return int(min(limit, most, max(window // 2, 1) if window else limit))

    def context_window(self) -> int | None:
        if self._window or self._rules.is_ollama:  # There the server's setting decides.
            return self._window
        return self._rules.facts.get("max_input_tokens")

    async def request(self, request: Request) -> Reply:
        as_format = self.mode == "json_schema"
        if as_format:
            refuse_other_tools(request, f'{self.name} with mode="json_schema"')
        schemas = {
            t.name: self._rules.schema(t.parameters, as_format=as_format) for t in request.tools
        }
        wire = Wire(request, schemas, as_format, self._rules.takes_empty_parameters)
        setting = (self.name, self._base(), self._rules.thinks(request.reasoning))
        forced = not as_format and setting not in _unforced
        forced = forced and self._rules.can_force(request.reasoning)
        options = self._options(request) | wire.options(forced)
        try:
            # litellm keeps a connection pool for each event loop and never closes it.
            response, message = await in_background(lambda: _send(options, wire, self._rules))
        except Exception as error:
            if forced and refuses_forcing(error):
                _unforced.add(setting)
                raise ForcingRefused from None
            failure = self._failure(error)
        else:
            return self._reply(wire, response, message)
        raise failure  # Out here it has no context, in which providers echo the key.

    def _options(self, request: Request) -> dict[str, Any]:
        limit = request.max_output_tokens or self._own_limit()
        options = {
            **self._params,
            **self._rules.options(request.reasoning, limit),
            "model": self.name,
            "api_base": self._api_base,
            "api_key": self._api_key,
            "max_retries": 0,
            "timeout": _NO_TIMEOUT,
        }
        if limit:
            options[
                "max_completion_tokens" if "max_completion_tokens" in options else "max_tokens"
            ] = limit
        if request.stream:
            options |= {"stream": True, "stream_options": {"include_usage": True}}
        return options

    def _reply(self, wire: Wire, response: Any, message: dict[str, Any]) -> Reply:
        if response is None:
            raise ProviderError(f"{self.name} sent a reply with nothing in it.", transient=True)
        usage = self._usage(getattr(response, "usage", None))
        if usage and was_cut(wire.request, usage, self._window):
            with suppress(UsageError):  # Outside a run there is nothing to count it in.
                progress().spend(usage)
            raise ContextOverflow(
                f"{self.name}: the server read only {usage.input_tokens:,} tokens of a prompt of "
                f"{wire.request.characters():,} characters, and dropped the rest. {MORE_CONTEXT}"
            )
        reply = wire.reply(message, response.choices[0].finish_reason)
        return replace(reply, usage=usage, id=response.id, model=response.model)

    def _usage(self, usage: Any) -> Usage | None:
        if not usage or not usage.prompt_tokens:  # litellm fills in zeros for a missing report.
            return None
        return Usage(
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.completion_tokens,
            cached_tokens=getattr(usage.prompt_tokens_details, "cached_tokens", 0) or 0,
            reasoning_tokens=getattr(usage.completion_tokens_details, "reasoning_tokens", 0) or 0,
            cost=self._cost(usage),
        )

    def _cost(self, usage: Any) -> float | None:
        if self._prices is None:
            return list_price(self._rules.name, usage, self._params.get("service_tier"))
        read, written = self._prices
        return float(usage.prompt_tokens * read + usage.completion_tokens * written) / 1e6

    def _own_limit(self) -> int | None:
        return self._params.get("max_completion_tokens") or self._params.get("max_tokens")

    def _base(self) -> str | None:
        base = self._api_base or ambient_base(self._route)
        return base and public_url(base)

    def _failure(self, error: Exception) -> ProviderError:
        hidden = secrets({**os.environ, **self._params, "api_key": self._api_key})
        server = urlsplit(self._base() or "").netloc or "its provider"
        return provider_error(error, self.name, server, hidden)


async def _send(options: dict[str, Any], wire: Wire, rules: Rules) -> tuple[Any, dict[str, Any]]:
    if wire.request.stream:
        return await collect(await litellm().acompletion(**options), wire, wire.request.stream)
    bodies: list[object] = []
    if rules.hides_truncation:
        options["logger_fn"] = lambda details: bodies.append(details.get("original_response"))
    response = await litellm().acompletion(**options)
    if not response.choices:
        return None, {}
    if any(map(says_truncated, bodies)):
        response.choices[0].finish_reason = "length"
    return response, response.choices[0].message.model_dump(exclude_none=True)


def _are_prices(prices: object) -> bool:
    if not isinstance(prices, tuple | list) or len(prices) != 2:
        return False
    return all(isinstance(price, int | float) and 0 <= price < math.inf for price in prices)

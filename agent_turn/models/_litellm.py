"""Every provider that litellm knows."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from agent_turn._errors import UsageError
from agent_turn._snapshot import Usage
from agent_turn.models._catalog import list_price, litellm, preload_litellm
from agent_turn.models._identity import ambient_base, provider_of, public_url
from agent_turn.models._litellm_stream import collect
from agent_turn.models._protocol import Reasoning
from agent_turn.models._remote import Mode, Remote
from agent_turn.models._wire import Completion, Wire, says_truncated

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


class LiteLLM(Remote):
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
        api_base = params.pop("base_url", None) or api_base
        if api_base and urlsplit(api_base).scheme not in ("http", "https"):
            raise UsageError("api_base must begin with http:// or https://.")
        super().__init__(name, api_key, mode, prices, context_window, params)
        self._route = provider_of(name, params)
        self.provider = _SPAN_PROVIDERS.get(self._route, self._route)
        self._api_base = api_base
        self._window = context_window or params.get("num_ctx")
        self.address = urlsplit(self._base() or "").hostname

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        await preload_litellm()
        yield

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        usage = litellm().Usage(prompt_tokens=input_tokens, completion_tokens=output_tokens)
        if not self._prices and any("cache_control" in name for name in self._params):
            usage.prompt_tokens *= 2  # Writing to the provider's cache costs up to twice as much.
        return self._cost(usage)

    def output_limit(self, wanted: int) -> int:
        limit = wanted + self._rules.thinking_budget(None)
        most = self._rules.facts.get("max_output_tokens") or limit
        return super().output_limit(int(min(limit, most)))

    def context_window(self) -> int | None:
        if self._window or self._rules.is_ollama:  # There the server's setting decides.
            return self._window
        return self._rules.facts.get("max_input_tokens")

    def _base(self) -> str | None:
        base = self._api_base or ambient_base(self._route)
        return base and public_url(base)

    def _thinks(self, level: Reasoning | None) -> bool:
        return self._rules.thinks(level)

    def _can_force(self, level: Reasoning | None) -> bool:
        return self._rules.can_force(level)

    def _parameters(self, level: Reasoning | None, limit: int | None) -> dict[str, Any]:
        return {
            **self._rules.options(level, limit),
            "api_base": self._api_base,
            "api_key": self._api_key,
            "max_retries": 0,
            "timeout": _NO_TIMEOUT,
        }

    async def _send(self, options: dict[str, Any], wire: Wire) -> Completion | None:
        if shown := wire.request.stream:
            response, message = await collect(await litellm().acompletion(**options), wire, shown)
        else:
            response, message = await _whole(options, self._rules.hides_truncation)
        if response is None:
            return None
        finish, usage = response.choices[0].finish_reason, getattr(response, "usage", None)
        return Completion(message, finish, self._usage(usage), response.id, response.model)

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
        return super().price(usage.prompt_tokens, usage.completion_tokens)


async def _whole(options: dict[str, Any], hides_truncation: bool) -> tuple[Any, dict[str, Any]]:
    bodies: list[object] = []
    if hides_truncation:
        options["logger_fn"] = lambda details: bodies.append(details.get("original_response"))
    response = await litellm().acompletion(**options)
    if not response.choices:
        return None, {}
    if any(map(says_truncated, bodies)):
        response.choices[0].finish_reason = "length"
    return response, response.choices[0].message.model_dump(exclude_none=True)

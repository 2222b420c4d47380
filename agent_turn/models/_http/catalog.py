"""litellm itself, and what its bundled list says of a model. Nothing here makes a request."""

import functools
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

from agent_turn._threads import load, preload

# Otherwise litellm downloads a price map and tokenizers, and loads whatever .env it finds.
_QUIET = {"LITELLM_OFFLINE_MODE": "true", "LITELLM_MODE": "PRODUCTION"}
# These choose one of a provider's APIs, and are no part of the model's name.
_API = re.compile(r"(?<=/)(converse|invoke|responses)/")


@functools.cache
def _configure() -> None:
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)


async def preload_litellm() -> None:
    _configure()
    await preload("litellm")


@functools.cache
def litellm() -> Any:
    _configure()
    # Pydantic says this of litellm's own types, at the first stream or request to some providers.
    theirs = r"ChatCompletion|_C\w*ached|Mistral|AzureResponses"
    warnings.filterwarnings("ignore", rf"Items? .* on TypedDict class '({theirs})")
    module: Any = load("litellm")
    module.suppress_debug_info = True  # It would print a banner to standard output on each error.
    return module


def without_api(name: str) -> str:
    return _API.sub("", name, count=1)


def listed_as(name: str) -> str | None:
    """The model's key in the list. litellm's own look-up would ask an Ollama server."""
    models = litellm().model_cost
    for key in (name, name := without_api(name)):
        if key in models:
            return key
    provider, _, bare = name.partition("/")
    # A row may name a branch of its provider, such as bedrock_converse.
    listed = models.get(bare, {}).get("litellm_provider", "")
    is_theirs = listed == provider or listed.startswith((f"{provider}_", f"{provider}-"))
    return bare if is_theirs else None


def facts(name: str) -> Mapping[str, Any]:
    """Empty for a model that is not listed."""
    return litellm().model_cost[key] if (key := listed_as(name)) else {}

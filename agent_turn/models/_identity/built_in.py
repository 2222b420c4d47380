"""What decides the replies of our own models, worked out without importing litellm."""

import functools
import hashlib
import os
import sys
from collections.abc import Collection, Mapping, Set
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pydantic_core import to_jsonable_python

from agent_turn.models._identity.bookkeeping import settings_of
from agent_turn.models._identity.credentials import is_credential, may_be_secret
from agent_turn.models._identity.describe import describe

_FAMILIES = {
    "claude": "anthropic",
    "gpt-": "openai",
    "o1": "openai",
    "o3": "openai",
    "o4": "openai",
}


def provider_of(name: str, params: Mapping[str, Any]) -> str:
    if provider := params.get("custom_llm_provider") or ("/" in name and name.partition("/")[0]):
        return str(provider).removesuffix("_chat")
    return next((maker for start, maker in _FAMILIES.items() if name.startswith(start)), "litellm")


def ambient_base(provider: str) -> str | None:
    """The API base that litellm takes when it is given none."""
    stems = [
        provider.upper(),
        provider.upper().replace("_", ""),
        provider.upper().removesuffix("_AI"),
    ]
    stems = ["OPENAI"] if provider == "litellm" else stems
    ends = ["BASE_URL", "API_BASE"] if stems[0] == "OPENAI" else ["API_BASE", "BASE_URL"]
    found = (os.environ.get(f"{stem}_{end}") for stem in stems for end in ends)
    return getattr(sys.modules.get("litellm"), "api_base", None) or next(filter(None, found), None)


def ambient_settings(name: str) -> list[object]:
    """Those of litellm's global settings that send a request to another model, if any is set."""
    module = sys.modules.get("litellm")
    settings = {
        "alias": getattr(module, "model_alias_map", {}).get(name),
        "fallbacks": getattr(module, "model_fallbacks", None),
        "headers": getattr(module, "headers", None),
    }
    chosen = {key: value for key, value in settings.items() if value}
    return [public(chosen)] if chosen else []


def subclass_settings(model: object, inherited: Collection[str]) -> list[object]:
    """What a user's subclass adds to the attributes that it has `inherited` from our class."""
    is_ours = type(model).__module__.startswith("agent_turn.")
    return [] if is_ours else [settings_of(model, besides=inherited)]


@functools.lru_cache(maxsize=64)
def public_url(url: str) -> str:
    """Without a user, a password or a key in the query."""
    parts = urlsplit(url)
    query = "&".join(
        f"{name}={value}"
        for pair in parse_qsl(parts.query, keep_blank_values=True)
        for name, value in public(dict([pair]), in_http=True).items()
    )
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query).geturl().rstrip("/")


def public(value: object, *, in_http: bool = False) -> Any:
    """JSON data without credentials. What only may be one is given as its hash."""
    if isinstance(value, Mapping):
        shown = {}
        for name, part in sorted(((str(k), v) for k, v in value.items()), key=lambda p: p[0]):
            if isinstance(part, Mapping) or not is_credential(name, in_http=in_http):
                shown[name] = public(part, in_http=in_http or "headers" in name)
                if may_be_secret(name, in_http=in_http):
                    shown[name] = hashlib.sha256(repr(shown[name]).encode()).hexdigest()
        return shown
    if isinstance(value, Set):
        return sorted(map(public, value), key=repr)
    if isinstance(value, list | tuple):
        return [public(item, in_http=in_http) for item in value]
    return to_jsonable_python(value, fallback=describe)

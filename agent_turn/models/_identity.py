"""What decides a LiteLLM model's replies, worked out without importing litellm."""

import os
import re
import sys
from collections.abc import Mapping, Set
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pydantic_core import to_jsonable_python

_FAMILIES = {
    "claude": "anthropic",
    "gpt-": "openai",
    "o1": "openai",
    "o3": "openai",
    "o4": "openai",
}
_SECRET = re.compile(
    r"(^|[-_]|api)key(_id)?$|secret|password|credential|authorization"
    r"|(^|(access|ad|api|auth|bearer|identity|refresh|session)[-_]?)token$",
    re.I,
)
_SECRET_HEADER = re.compile(r"key|token|auth|secret|cookie|jwt|sig|trace|request-id", re.I)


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


def public_url(url: str) -> str:
    """Without a user, a password or a key in the query."""
    parts = urlsplit(url)
    query = "&".join(f"{k}={v}" for k, v in parse_qsl(parts.query) if not _SECRET_HEADER.search(k))
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=query).geturl().rstrip("/")


def public(value: object, secret: re.Pattern[str] = _SECRET) -> Any:
    """JSON data that is the same in every process, without credentials."""
    if isinstance(value, Mapping):
        return {
            str(key): public(value[key], _SECRET_HEADER if "headers" in str(key) else secret)
            for key in sorted(value, key=str)
            if not secret.search(str(key))
        }
    if isinstance(value, Set):
        return sorted(map(public, value), key=repr)
    if isinstance(value, list | tuple):
        return [public(item, secret) for item in value]
    return to_jsonable_python(value, fallback=lambda other: type(other).__qualname__)


def secrets(params: Mapping[Any, Any], secret: re.Pattern[str] = _SECRET) -> list[str]:
    """The strings that `public` leaves out."""
    found = []
    for key, value in params.items():
        if isinstance(value, Mapping):
            found += secrets(value, _SECRET_HEADER if "headers" in str(key) else secret)
        elif isinstance(value, str) and secret.search(str(key)):
            found.append(value.removeprefix("Bearer "))
    return found

"""From a client library's exception to one line that names the cause and the fix."""

import os
import re
from urllib.parse import urlsplit

from agent_turn._errors import ContextOverflow, ProviderError

_OVERFLOW = re.compile(
    r"context[ _](window|length|size)|prompt is too long|exceeds the maximum number of tokens", re.I
)
_NO_CREDIT = re.compile(
    r"insufficient_quota|exceeded your current quota.*openai|credit balance", re.I
)
_BAD_KEY = re.compile(r"api[ _]key|missing credentials", re.I)
_UNREACHABLE = re.compile(r"connection error|cannot connect|connection refused", re.I)
_CLIENT_PREFIX = re.compile(r"^((litellm\.)?\w+(Error|Exception)\s*[:-]\s*)+")


def refuses_forcing(error: Exception) -> bool:
    named = re.search(r"tool[_ ]choice|forced tool", str(error), re.I)
    return getattr(error, "status_code", None) == 400 and named is not None


def provider_error(
    error: Exception, model: str, api_base: str | None, api_key: str | None
) -> ProviderError:
    status = getattr(error, "status_code", None)
    text = " ".join(_redact(str(error), api_key).split())
    said = _CLIENT_PREFIX.sub("", text)[:300].rstrip(". ")
    server = urlsplit(api_base).netloc.rpartition("@")[2] if api_base else "its provider"

    def failure(cause: str, fix: str, *, transient: bool = False) -> ProviderError:
        return ProviderError(
            f"{model}: {cause} ({said}). {fix}",
            status=status,
            transient=transient,
            fatal=not transient,
            retry_after=_retry_after(error),
        )

    if status in (400, 413) and _OVERFLOW.search(text):
        return ContextOverflow(
            f"{model}: the prompt does not fit the context ({said}). Send less at a time.",
            status=status,
        )
    if status == 402 or _NO_CREDIT.search(text):
        return failure("the account has no credit left", "Check its billing.")
    if status in (401, 403) or (status != 429 and _BAD_KEY.search(text)):
        return failure("the API key is missing or was refused", "Set the provider's key.")
    if "LLM Provider NOT provided" in text:
        message = f"{model}: no provider is known for this name. Write it as in openai/{model}."
        return ProviderError(message, status=status, fatal=True)
    if status == 404:
        return failure(f"not found at {server}", "Check the model's name and the API base.")
    if _UNREACHABLE.search(text):
        fix = "Check the address, and that the server is running."
        return failure(f"cannot reach {server}", fix, transient=True)
    if status == 429:
        return failure("rate limited", "Lower the concurrency, or raise retries=.", transient=True)
    if status is not None and (status in (408, 409) or status >= 500 or status < 400):
        return failure("the server failed", "Try again, or raise retries=.", transient=True)
    return ProviderError(f"{model}: the request was rejected ({said}).", status=status)


def _retry_after(error: Exception) -> float | None:
    headers = getattr(error, "litellm_response_headers", None) or {}
    try:
        return float(headers["retry-after"])
    except (KeyError, ValueError):
        return None


def _redact(text: str, api_key: str | None) -> str:
    keys = [api_key, *(value for name, value in os.environ.items() if name.endswith("_API_KEY"))]
    for key in keys:
        if key and len(key) >= 8:  # Shorter ones are placeholders that would match ordinary words.
            text = text.replace(key, "[key]")
    return text

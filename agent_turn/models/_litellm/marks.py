"""Which models have a prompt cache that takes marks, and how each protocol writes them.

Claude keeps only what a request marks. OpenAI's models from GPT-5.6 on take marks too. Earlier ones
and Gemini cache by themselves, so they are sent nothing.
"""

from collections.abc import Mapping
from typing import Any

from agent_turn.models._http.prices import cache_rates
from agent_turn.models._http.rules import Rules
from agent_turn.models._prompt_cache import Marks, PromptCache

_ANTHROPIC = {"cache_control": {"type": "ephemeral"}}
_OPENAI = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def terms(route: str, rules: Rules) -> PromptCache | None:
    """None where marks are not known to help, or where the user's parameters place their own."""
    if any("cache_control" in name or name == "prompt_cache_options" for name in rules.sent):
        return None
    write, read = cache_rates(facts := rules.facts)
    least = int(facts.get("prompt_cache_min_tokens") or 1024)
    if route == "anthropic" or (rules.is_claude and facts.get("cache_creation_input_token_cost")):
        return PromptCache("anthropic", least, write, read, seconds=300)
    if route == "openai" and facts.get("supports_prompt_cache_breakpoint"):
        return PromptCache("openai", least, write, read, seconds=1800)
    return None


def marked(options: Mapping[str, Any], marks: Marks, cache: PromptCache) -> dict[str, Any]:
    """litellm's `options` with these marks."""
    messages, body = list(options["messages"]), options.get("extra_body") or {}
    places = {0} if marks.head else set()
    if marks.history:
        # A provider looks for what it kept near a mark, so the last request's end gets one too.
        ends = [n - 1 for n, message in enumerate(messages) if message["role"] == "assistant"]
        places |= {*ends[-1:], len(messages) - 1}
    for place in places:
        messages[place] = _with_mark(messages[place], cache)
    if cache.protocol == "anthropic":
        return {**options, "messages": messages}
    # Left alone, OpenAI writes every whole prompt to its cache, and charges for that.
    explicit = {"prompt_cache_options": {"mode": "explicit"}}
    return {**options, "messages": messages, "extra_body": {**body, **explicit}}


def _with_mark(message: Mapping[str, Any], cache: PromptCache) -> dict[str, Any]:
    mark = _ANTHROPIC if cache.protocol == "anthropic" else _OPENAI
    if message["role"] == "tool" and cache.protocol == "anthropic":
        return {**message, **mark}  # litellm makes the whole message one block.
    content = message["content"]
    *others, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {**message, "content": [*others, {**last, **mark}]}

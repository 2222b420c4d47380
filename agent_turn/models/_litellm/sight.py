"""Whether a model that litellm reaches can see an image or a PDF."""

from collections.abc import Mapping
from typing import Any

from agent_turn._media import Image, Media

# Some routes keep only the text of a message, and the model then answers without having looked.
_PASS_ON_ALL = {"anthropic", "azure", "gemini", "litellm_proxy", "openai", "openrouter"}
_PASS_ON_IMAGES = {*_PASS_ON_ALL, "hosted_vllm", "lm_studio", "ollama"}


def sees(route: str, facts: Mapping[str, Any], media: Media) -> bool:
    """As litellm's list says. Of a model that is not listed, only its server can tell."""
    is_image = isinstance(media, Image)
    if facts:
        return bool(facts.get("supports_vision" if is_image else "supports_pdf_input"))
    return route in (_PASS_ON_IMAGES if is_image else _PASS_ON_ALL)

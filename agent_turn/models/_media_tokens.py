"""How many tokens a provider counts for an image or a PDF. Where it varies, this errs high.

`max_cost`, `tpm`, plans, batches and compaction go by these figures. None was checked against a
hosted model. `Usage` has the provider's own count.
"""

import re
from math import ceil

from agent_turn._media import Image, Media, Pdf

_PAGE_TEXT = 3000
"""The upper end of what Anthropic gives as usual for a page."""
_PAGE_PIXELS = 1275, 1650
"""Providers add a picture of each page. This is a letter page at 150 dots an inch."""

_CLAUDE_UP_TO_4_6 = re.compile(r"claude-(3|\w+-4([-.][0-6])?(?![-.]\d\b)\b)")
_OPENAI_PATCHES = re.compile(r"gpt-(4\.1|5)-(mini|nano)|o4-mini")
_OPENAI_TILES = re.compile(r"gpt-4|gpt-5(\.1)?(?!\.)|\bo[13]\b")


def media_tokens(model: str, media: Media) -> int:
    """For the model with the name `model`, since many routes lead to each family."""
    name = model.lower()
    if isinstance(media, Image):
        return _image(name, *media.size)
    assert isinstance(media, Pdf)
    return media.pages * (560 if "gemini" in name else _PAGE_TEXT + _image(name, *_PAGE_PIXELS))


def _image(name: str, width: int, height: int) -> int:
    """Each provider shrinks a large image, which caps its count.

    Claude counts squares of 28 pixels, and so do we for an unknown family. Gemini 2 counts tiles,
    and later Geminis a flat amount. OpenAI counts squares of 32 pixels or tiles of 512, by model.
    """

    def squares(side: float) -> int:
        return ceil(width / side) * ceil(height / side)

    if "claude" in name:
        tokens = max(squares(28), ceil(width * height / 750))
        return min(tokens, 1600 if _CLAUDE_UP_TO_4_6.search(name) else 4784)
    if "gemini" in name:
        tile = min(max(min(width, height) / 1.5, 256), 768)
        return 258 * squares(tile) if "gemini-2" in name else 1120
    if _OPENAI_PATCHES.search(name):
        return ceil(min(squares(32), 1536) * (2.46 if "nano" in name else 1.72))
    if _OPENAI_TILES.search(name):
        shrunk = max(1, max(width, height) / 2048, min(width, height) / 768)
        base, each = (2833, 5667) if "gpt-4o-mini" in name else (85, 170)
        return base + each * squares(512 * shrunk)
    if "gpt-" in name:
        return ceil(min(squares(32), 10_000) * (2.46 if "nano" in name else 1.62))
    return min(max(squares(28), 1120), 16_384)

"""A provider's cache of prompts: its terms, and what a request asks it to keep."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class PromptCache:
    """The terms of a provider that charges for writing to its cache, and keeps what is marked."""

    protocol: Literal["anthropic", "openai"]
    least: int
    """The fewest tokens that it keeps."""
    write: float
    """What a token costs when it is written, as a multiple of a plain one."""
    read: float
    """Likewise, when it is read."""
    seconds: float
    """How long it keeps a prefix after its last use."""


class Marks(NamedTuple):
    """The prefixes of one request that the provider is to keep."""

    head: bool = False
    """The tools and the instructions."""
    history: bool = False
    """The whole prompt, which the next step will begin with."""

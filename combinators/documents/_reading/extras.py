"""The libraries that only some formats need."""

import importlib
from typing import Any

from agent_turn import InputError


def library(module: str, name: str, extra: str = "documents") -> Any:
    """Import `module` in order to read the file `name`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"To read {name}, install the extra agent-turn[{extra}].") from None

"""How much memory a model needs, and how much there is before Linux would kill the process."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agent_turn._errors import ProviderError
from agent_turn.models._local.notices import gigabytes

ROOT = Path("/")

_BESIDES_WEIGHTS = 500e6
# For each version of cgroups: its folder, its limit, its use, and the prefix in its statistics.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def to_run(parameters: int, bits: int) -> float:
    """In bytes. Loaded, quantized weights and their scales take twice what they do on disk."""
    return parameters * (32 if bits == 32 else 2 * (bits + 1)) / 8 + _BESIDES_WEIGHTS


def to_quantize(parameters: int, bits: int) -> float:
    """mistralrs reads all the weights in 16 bits before it quantizes any."""
    return parameters * (16 + bits) / 8 + _BESIDES_WEIGHTS


def require(needed: float, task: str, advice: str) -> None:
    if (free := available()) < needed:
        raise ProviderError(
            f"{task} needs about {gigabytes(needed)} of memory, and {gigabytes(free)} is "
            f"available. {advice}, close other programs, or raise the container's limit.",
            fatal=True,
        )


def available() -> float:
    """In bytes. Infinite on other systems, which swap and do not kill."""
    limits = [math.inf]
    with suppress(OSError, LookupError, ValueError):
        system = _figures(ROOT / "proc/meminfo")
        limits.append((system["MemAvailable:"] + system["SwapFree:"]) * 1024)
        limits += _left_in_cgroups()
    return max(min(limits), 0)


def _left_in_cgroups() -> Iterator[int]:
    """Under the limit of this process's group, and of each group above it."""
    for line in (ROOT / "proc/self/cgroup").read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        mount, limit, use, prefix = _CGROUPS[controller]
        own = Path(path.lstrip("/"))
        for group in (ROOT / mount / folder for folder in (own, *own.parents)):
            with suppress(OSError, LookupError, ValueError):  # Not mounted, or its limit is "max".
                left = int((group / limit).read_text()) - int((group / use).read_text())
                # Cached files count as used, but give way. After a download they fill the group.
                stats = _figures(group / "memory.stat")
                yield left + stats[f"{prefix}active_file"] + stats[f"{prefix}inactive_file"]


def _figures(file: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, file.read_text().splitlines())}

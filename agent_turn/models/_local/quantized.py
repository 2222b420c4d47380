"""Quantized copies of weights, which are made once and kept on disk.

A copy is written under a lock and a temporary name, and renamed once it is whole. Its name is a
hash of the original's files, so changed weights get a new copy, which replaces the old one.
Each version of mistralrs makes a copy of its own.
"""

import hashlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import platformdirs

from agent_turn._errors import ProviderError
from agent_turn.models._local.weights import (
    Reminders,
    Weights,
    cause,
    extra,
    files,
    gigabytes,
    tell,
)

_FORMATS = {4: "Q4K", 8: "Q8_0"}
_POLL = 0.2
_REMINDER = 20

# In a process of its own, because mistralrs holds Python's lock for the minutes that it takes,
# cannot be interrupted, and needs several times the memory that running the result does.
_PROGRAM = """
import sys, mistralrs
folder, output, kind = sys.argv[1:]
try:
    which = mistralrs.Which.Plain(folder, dtype=mistralrs.ModelDType.BF16, write_uqff=output)
    mistralrs.Runner(which, token_source="none", in_situ_quant=kind)
except Exception as error:
    sys.exit(str(error))
"""


def quantized(weights: Weights, bits: int, stop: threading.Event) -> Path:
    """The folder of the copy. Setting `stop` abandons the making of it."""
    root = os.environ.get("AGENT_TURN_CACHE_DIR") or platformdirs.user_cache_dir("agent-turn")
    family = f"{Path(weights.source).name}-{bits}-bits-{_hash(str(weights), version('mistralrs'))}"
    home = Path(root, "models", family).absolute()
    copy = home / _hash(str(weights.folder), files(weights.folder))
    try:
        if not copy.is_dir():
            os.makedirs(root, mode=0o700, exist_ok=True)  # The command keeps replies there too.
            home.mkdir(parents=True, exist_ok=True)
            _make_once(weights, bits, copy, stop)
    except OSError as error:
        raise ProviderError(
            f"Cannot keep the quantized {weights} in {home}: {error.strerror}. "
            "Set AGENT_TURN_CACHE_DIR to a folder with room for it.",
            fatal=True,
        ) from error
    return copy


def _make_once(weights: Weights, bits: int, copy: Path, stop: threading.Event) -> None:
    filelock = extra("filelock")
    lock, waiting = filelock.FileLock(copy.parent / "lock"), None
    while not copy.is_dir():
        try:
            with lock.acquire(timeout=_POLL):
                if not copy.is_dir():
                    _make(weights, bits, copy, stop)
        except filelock.Timeout:
            _give_up_if(stop)
            waiting = waiting or Reminders(f"Another process is quantizing {weights}", _REMINDER)
            waiting.tell()


def _make(weights: Weights, bits: int, copy: Path, stop: threading.Event) -> None:
    needed = memory_to_quantize(weights.parameters, bits)
    require_memory(needed, f"Quantizing {weights}, which is done once,", "Use a smaller model")
    for outdated in filter(Path.is_dir, copy.parent.iterdir()):  # Or left by a killed process.
        shutil.rmtree(outdated, ignore_errors=True)
    tell(f"The first start of {weights} takes some minutes, and {gigabytes(needed)} of memory.")
    with tempfile.TemporaryDirectory(dir=copy.parent, prefix="unfinished-") as scratch:
        (draft := Path(scratch, "copy")).mkdir()
        _write(weights, bits, draft, stop)
        for path in draft.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        draft.rename(copy)


def _write(weights: Weights, bits: int, draft: Path, stop: threading.Event) -> None:
    arguments = [str(weights.folder), str(draft / "weights.uqff"), _FORMATS[bits]]
    reminders = Reminders(f"Quantizing {weights} to {bits} bits", _REMINDER)
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    said = process.communicate(timeout=_POLL)[1].decode(errors="replace")
                    break
                _give_up_if(stop)
                reminders.tell()
        finally:
            process.kill()
    if process.returncode:
        needed = gigabytes(memory_to_quantize(weights.parameters, bits))
        why = cause(said) or f"the process was killed, perhaps for lack of {needed} of memory"
        message = f"Cannot quantize {weights}: {why}. With bits=32 it is loaded as it is."
        raise ProviderError(message, fatal=True)


def _give_up_if(stop: threading.Event) -> None:
    if stop.is_set():
        raise RuntimeError("quantizing was abandoned")


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


# How much memory a model needs, and how much there is before Linux would kill the process.

ROOT = Path("/")

_BESIDES_WEIGHTS = 500e6
# For each version of cgroups: its folder, its limit, its use, and the prefix in its statistics.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def memory_to_run(parameters: int, bits: int) -> float:
    """In bytes. Loaded, quantized weights and their scales take twice what they do on disk."""
    return parameters * (32 if bits == 32 else 2 * (bits + 1)) / 8 + _BESIDES_WEIGHTS


def memory_to_quantize(parameters: int, bits: int) -> float:
    """mistralrs reads all the weights in 16 bits before it quantizes any."""
    return parameters * (16 + bits) / 8 + _BESIDES_WEIGHTS


def require_memory(needed: float, task: str, advice: str) -> None:
    if (free := free_memory()) < needed:
        raise ProviderError(
            f"{task} needs about {gigabytes(needed)} of memory, and {gigabytes(free)} is "
            f"available. {advice}, close other programs, or raise the container's limit.",
            fatal=True,
        )


def free_memory() -> float:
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

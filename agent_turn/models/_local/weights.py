"""Finding a model's files, downloading them if need be, and telling its size from them."""

import functools
import json
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from agent_turn._errors import ProviderError, UsageError
from agent_turn._threads import load

# mistralrs would log to standard output, and huggingface_hub report usage to its makers.
_QUIET = {"RUST_LOG": "off", "HF_HUB_DISABLE_TELEMETRY": "1"}
_FILES = ["*.json", "*.jinja", "*.safetensors"]


@dataclass(frozen=True)
class Weights:
    """A model whose files are all on disk."""

    source: Path | str
    folder: Path
    config: Mapping[str, Any]

    def __str__(self) -> str:
        return str(self.source)

    @property
    def is_plain(self) -> bool:
        """Whether its publisher has not quantized it already."""
        return not self.config.get("quantization_config")

    @property
    def parameters(self) -> int:
        size = sum(path.stat().st_size for path in self.folder.glob("*.safetensors"))
        is_wide = "float32" in (self.config.get("dtype"), self.config.get("torch_dtype"))
        return size // (4 if is_wide else 2)

    @property
    def bytes_per_token(self) -> int:
        """What the engine keeps of a token that it has read: keys and values, in 16 bits."""
        heads = self.config.get("num_attention_heads") or 32
        width = self.config.get("head_dim") or self.config.get("hidden_size", 4096) // heads
        kept = self.config.get("num_key_value_heads") or heads
        return int(2 * 2 * self.config.get("num_hidden_layers", 32) * kept * width)


def fetch(source: Path | str) -> Weights:
    extra("mistralrs")  # Before any download, which would be of no use without it.
    folder = source if isinstance(source, Path) else _download(source)
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.")
    if not _holds_model(folder):
        raise UsageError(f"{source} lacks config.json, a tokenizer or .safetensors weights.")
    try:
        return Weights(source, folder, dict(json.loads((folder / "config.json").read_bytes())))
    except (OSError, ValueError, TypeError) as error:
        message = f"Cannot load {source}: its config.json cannot be read ({cause(error)})."
        raise ProviderError(message, fatal=True) from error


def files(source: Path | str) -> list[tuple[str, int, int]]:
    """The name, size and time of each of a folder's model files. A repository goes by its name."""
    paths = [p for kind in _FILES for p in source.glob(kind)] if isinstance(source, Path) else []
    found = {path.name: path.stat() for path in sorted(paths) if path.exists()}
    return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in found.items()]


def extra(module: str) -> Any:
    """A module that the local extra installs."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    try:
        return load(module)
    except ImportError as error:
        message = f"The embedded model needs the local extra, agent-turn[local] ({error})."
        raise UsageError(message) from error


def hub() -> Any:
    return extra("huggingface_hub")


def cause(error: object) -> str:
    """The first line, since mistralrs can append a Rust backtrace."""
    return str(error).strip().partition("\n")[0].rstrip(".:")


def _download(repo: str) -> Path:
    """The repository's folder in the Hugging Face cache, with no request if it is there already."""
    snapshot = functools.partial(hub().snapshot_download, repo, allow_patterns=_FILES)
    with suppress(OSError, ValueError):
        if _holds_model(folder := Path(snapshot(local_files_only=True))):
            return folder
    try:
        return Path(snapshot(tqdm_class=bar_of(repo)))
    except Exception as error:  # The hub's errors and its HTTP client's have no common base.
        raise ProviderError(
            f"{repo} is not a folder, and cannot be downloaded from Hugging Face "
            f"({cause(error)}). Check the name and the connection.",
            fatal=True,
        ) from error


def bar_of(repo: str) -> type:
    """A class in place of the hub's progress bars, which would draw over the live view."""
    reminders, tqdm = Reminders(f"Downloading {repo}", 5), extra("tqdm").tqdm

    class Bar(tqdm):  # type: ignore[misc,valid-type]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*arguments, **{**options, "disable": True})
            self.counts_bytes = options.get("unit") == "B"

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if self.counts_bytes and self.total:
                reminders.tell(f"{gigabytes(self.n)} of {gigabytes(self.total)}")

    return Bar


def _holds_model(folder: Path) -> bool:
    """Whether every file is there, which an interrupted download does not leave true."""
    weights = [path.name for path in folder.glob("*.safetensors")]
    shards = [int(match[1]) for name in weights if (match := re.search(r"-of-(\d+)", name))]
    described = (folder / "config.json").is_file() and any(folder.glob("tokenizer*"))
    return described and len(weights) >= max(shards, default=1)


# Telling someone at a terminal what a long start is doing.
#
# Every notice is a whole line, which the live view prints above itself. A bar would draw over it.


def tell(text: str) -> None:
    stream = getattr(sys.stderr, "rich_proxied_file", sys.stderr)  # The live view wraps it.
    if stream and not stream.closed and stream.isatty():
        sys.stderr.write("".join(c if c.isprintable() else "?" for c in text) + "\n")


class Reminders:
    """Says at once what has begun, and then how far it is, at most every so many seconds."""

    def __init__(self, task: str, seconds: float) -> None:
        self._task, self._seconds = task, seconds
        self._began = self._told = monotonic()
        tell(f"{task}.")

    def tell(self, progress: str = "") -> None:
        if (now := monotonic()) - self._told >= self._seconds:
            self._told = now
            tell(f"{self._task}: {progress or f'{now - self._began:.0f} s so far'}.")


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.{1 if size >= 1e9 else 2}f} GB"

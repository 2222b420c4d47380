"""A model that runs in this process, on mistralrs."""

import asyncio
import functools
import json
import os
import re
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from agent_turn._errors import ContextOverflow, ProviderError, UsageError
from agent_turn._gate import Gate
from agent_turn._snapshot import Usage
from agent_turn._threads import load
from agent_turn.models._identity.built_in import subclass_settings
from agent_turn.models._plain import Plain
from agent_turn.models._protocol import ModelBase, Reply, Request

T = TypeVar("T")

MAX_OUTPUT_TOKENS = 2048
"""Where the turn sets no limit: a small model can repeat itself for ever in an unbounded field."""

# mistralrs would log to standard output, and huggingface_hub report usage to its makers.
_QUIET = {"RUST_LOG": "off", "HF_HUB_DISABLE_TELEMETRY": "1"}
_FILES = ["*.json", "*.jinja", "*.safetensors"]

_GUIDANCE = {
    # A model that may write white space freely can go on writing it.
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    # What the grammar cannot express, such as uniqueItems, is left to the turn's validation.
    "lenient": True,
    "coerce_one_of": True,
}


class Local(ModelBase):
    """A chat model that runs in this process, with no key and no server. Needs the local extra.

    Decoding is constrained to a schema: the output's, or that of one call of a tool. The weights
    load at the first request, once for the process, and answer one request at a time.

    Args:
        repo_or_folder: A Hugging Face repository, which is downloaded once, or a folder with
            config.json, a tokenizer and safetensors weights.
        temperature: How freely tokens are sampled. At 0 the likeliest is always taken.
    """

    provider = "mistralrs"

    def __init__(self, repo_or_folder: str | os.PathLike[str], *, temperature: float = 0) -> None:
        self.name = os.fspath(repo_or_folder)
        if not self.name:
            raise UsageError("Name a Hugging Face repository or a folder, as in local/OWNER/NAME.")
        if not temperature >= 0:
            raise UsageError(f"temperature must be 0 or more, not {temperature!r}.")
        self.temperature = temperature
        path = Path(os.path.expanduser(self.name))
        is_path = not isinstance(repo_or_folder, str) or self.name.startswith((".", "~"))
        is_path = is_path or path.is_absolute() or os.path.isdir(path)
        self._source = path.resolve() if is_path else self.name

    def __repr__(self) -> str:
        return f"Local({self.name!r})"

    def identity(self) -> object:
        added = subclass_settings(self, {"name", "temperature", "_source"})
        files = _files(self._source)
        return [self.provider, str(self._source), float(self.temperature), *files, *added]

    def price(self, input_tokens: int, output_tokens: int) -> float:
        return 0.0

    def context_window(self) -> int | None:
        """From the model's config.json, so None until that has been downloaded."""
        try:
            if isinstance(self._source, Path):
                config = self._source / "config.json"
            else:
                config = Path(_hub().try_to_load_from_cache(self._source, "config.json"))
            return int(json.loads(config.read_bytes())["max_position_embeddings"])
        except (ImportError, OSError, ValueError, TypeError, KeyError):
            return None

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        engine = _engine(self._source)
        async with engine.queue:
            await engine.call(lambda runner: None)  # Also waits for a cancelled request to stop.
            yield

    async def request(self, request: Request) -> Reply:
        engine, stop = _engine(self._source), threading.Event()
        try:
            return await engine.call(
                lambda runner: _answer(runner, request, self.temperature, stop)
            )
        except (ValueError, RuntimeError) as error:
            if "sequence length is greater" in str(error):
                raise ContextOverflow(
                    f"{self.name}: the prompt does not fit the context. Send less at a time."
                ) from error
            raise ProviderError(f"{self.name} could not answer: {_cause(error)}.") from error
        finally:
            stop.set()


class _Engine:
    """One set of weights, and the one thread that may use them: a Runner cannot be shared."""

    def __init__(self, source: Path | str) -> None:
        self.queue = Gate(1)
        self.files = _files(source)
        self._source = source
        self._runner: Any = None
        # Not a daemon thread, which would abort the process if it were in mistralrs at exit.
        self._thread = ThreadPoolExecutor(1, "agent-turn-local")

    async def call(self, work: Callable[[Any], T]) -> T:
        """`work(runner)` on the engine's thread, once the weights are loaded."""

        def loaded() -> T:
            self._runner = self._runner or _runner(self._source)
            return work(self._runner)

        return await asyncio.wrap_future(self._thread.submit(loaded))


_engines: dict[Path | str, _Engine] = {}


def _engine(source: Path | str) -> _Engine:
    engine = _engines.get(source) or _engines.setdefault(source, _Engine(source))
    if engine.files != _files(source):  # Or old weights would answer under the new ones' key.
        engine = _engines[source] = _Engine(source)
    return engine


def _files(source: Path | str) -> list[tuple[str, int, int]]:
    """The name, size and time of each of a folder's model files. A repository goes by its name."""
    paths = [p for kind in _FILES for p in source.glob(kind)] if isinstance(source, Path) else []
    found = {path.name: path.stat() for path in sorted(paths) if path.exists()}
    return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in found.items()]


def _answer(runner: Any, request: Request, temperature: float, stop: threading.Event) -> Reply:
    plain = Plain(request, {tool.name: tool.parameters for tool in request.tools})
    chat = load("mistralrs").ChatCompletionRequest(
        model="default",
        messages=plain.chat(request.messages),
        grammar=_grammar(plain.schema()),
        grammar_type="json_schema",
        max_tokens=request.max_output_tokens or MAX_OUTPUT_TOKENS,
        temperature=temperature,
        enable_thinking=False,  # The grammar leaves no room for it.
        stream=True,  # Dropping a stream is the only way to stop the engine.
    )
    text, previews = "", request.stream and plain.previews(request.stream)
    for chunk in runner.send_chat_completion_request(chat):
        if stop.is_set():
            break
        text += (piece := chunk.choices[0].delta.content or "")
        if previews:
            previews.add(piece)
        if finish := chunk.choices[0].finish_reason:
            if previews:
                previews.end()
            said, calls = plain.read(text)
            return Reply(
                calls=calls,
                text=said,
                finish="length" if finish == "length" else "tool_calls",
                usage=Usage(
                    input_tokens=chunk.usage.prompt_tokens,
                    output_tokens=chunk.usage.completion_tokens,
                ),
            )
    raise RuntimeError("the engine stopped early")


def _hub() -> Any:
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    return load("huggingface_hub")


def _runner(source: Path | str) -> Any:
    try:
        hub, mistralrs = _hub(), load("mistralrs")
    except ImportError as error:
        message = f"The embedded model needs the local extra, agent-turn[local] ({error})."
        raise UsageError(message) from error
    folder = source if isinstance(source, Path) else _download(hub, source)
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}.")
    if not _holds_model(folder):
        raise UsageError(f"{source} lacks config.json, a tokenizer or .safetensors weights.")
    try:
        # Half precision is many times slower on most CPUs.
        weights = mistralrs.Which.Plain(str(folder), dtype=mistralrs.ModelDType.F32)
        return mistralrs.Runner(weights, token_source="none", prefix_cache_n=1)
    except (ValueError, RuntimeError) as error:
        raise ProviderError(f"Cannot load {source}: {_cause(error)}.", fatal=True) from error


def _download(hub: Any, repo: str) -> Path:
    """The repository's folder in the Hugging Face cache, with no request if it is there already."""
    snapshot = functools.partial(hub.snapshot_download, repo, allow_patterns=_FILES)
    with suppress(OSError, ValueError):
        if _holds_model(folder := Path(snapshot(local_files_only=True))):
            return folder
    try:
        return Path(snapshot())
    except Exception as error:  # The hub's errors and its HTTP client's have no common base.
        raise ProviderError(
            f"{repo} is not a folder, and cannot be downloaded from Hugging Face "
            f"({_cause(error)}). Check the name and the connection.",
            fatal=True,
        ) from error


def _holds_model(folder: Path) -> bool:
    """Whether every file is there, which an interrupted download does not leave true."""
    weights = [path.name for path in folder.glob("*.safetensors")]
    shards = [int(match[1]) for name in weights if (match := re.search(r"-of-(\d+)", name))]
    described = (folder / "config.json").is_file() and any(folder.glob("tokenizer*"))
    return described and len(weights) >= max(shards, default=1)


def _grammar(schema: Mapping[str, Any]) -> str:
    """The schema with its objects closed, or a small model would invent keys without end."""

    def close(node: dict[str, Any]) -> dict[str, Any]:
        has_fields = node.get("type") == "object" and "properties" in node
        return {"additionalProperties": False, **node} if has_fields else node

    closed = json.loads(json.dumps(dict(schema)), object_hook=close)
    return json.dumps({**closed, "x-guidance": _GUIDANCE})


def _cause(error: Exception) -> str:
    """The first line, since mistralrs can append a Rust backtrace."""
    return str(error).strip().partition("\n")[0].rstrip(".:")

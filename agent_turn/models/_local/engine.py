"""One set of loaded weights, and the one thread that may use them: a Runner cannot be shared."""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from agent_turn._errors import ProviderError
from agent_turn._gate import Gate
from agent_turn.models._local import memory
from agent_turn.models._local.decoding import decode
from agent_turn.models._local.notices import tell
from agent_turn.models._local.quantized import quantized
from agent_turn.models._local.weights import Weights, cause, extra, fetch, files
from agent_turn.models._protocol import Reply, Request

T = TypeVar("T")

LARGE = 500_000_000
"""A model with more parameters than this is quantized by default."""
KEPT_TOKENS = 65_536
"""mistralrs keeps its work on every request, so that no shared prefix is read twice. On a CPU it
never lets any go, so after this many tokens the model is loaded afresh."""
_BLOCK = 512
"""It keeps tokens in blocks of this many."""


class Engine:
    def __init__(self, source: Path | str, bits: int | None) -> None:
        self.queue = Gate(1)
        self.files = files(source)
        self._source, self._bits = source, bits
        self._runner: Any = None
        self._room = 0
        """How many more tokens the runner may keep."""
        self._most = 0
        """The room of a fresh runner, which is known once the first has loaded."""
        # Not a daemon thread, which would abort the process if it were in mistralrs at exit.
        self._thread = ThreadPoolExecutor(1, "agent-turn-local")

    async def prepare(self) -> None:
        """Load the weights if need be. This also waits for a cancelled request to stop."""
        await self._call(lambda stop: None)

    async def answer(self, request: Request, temperature: float) -> Reply:
        def work(stop: threading.Event) -> Reply:
            tokens = request.characters() // 3  # A request that is stopped reports no count.
            try:
                reply = decode(self._runner, request, temperature, stop)
                if reply.usage:
                    tokens = reply.usage.input_tokens + reply.usage.output_tokens
                return reply
            finally:
                self._room -= math.ceil(tokens / _BLOCK) * _BLOCK

        return await self._call(work)

    async def _call(self, work: Callable[[threading.Event], T]) -> T:
        """`work(stop)` on the engine's thread. `stop` is set when nobody waits for it any more."""
        stop = threading.Event()

        def loaded() -> T:
            if self._room <= 0:
                self._runner = None  # First, so that the weights are not in memory twice.
                self._load(stop)
            return work(stop)

        try:
            return await asyncio.wrap_future(self._thread.submit(loaded))
        finally:
            stop.set()

    def _load(self, stop: threading.Event) -> None:
        weights = fetch(self._source)
        bits = self._bits or (4 if weights.parameters > LARGE and weights.is_plain else 32)
        folder = weights.folder if bits == 32 else quantized(weights, bits, stop)
        if not self._most:
            advice = "Pass bits=4" if bits > 4 else "Use a smaller model"
            memory.require(memory.to_run(weights.parameters, bits), f"Running {weights}", advice)
            tell(f"Loading {weights}.")
        self._runner = _runner(weights, folder)
        self._room = self._most = self._most or _tokens_to_keep(weights)


_engines: dict[tuple[Path | str, int | None], Engine] = {}


def engine_for(source: Path | str, bits: int | None) -> Engine:
    key = source, bits
    engine = _engines.get(key) or _engines.setdefault(key, Engine(source, bits))
    if engine.files != files(source):  # Or old weights would answer under the new ones' key.
        engine = _engines[key] = Engine(source, bits)
    return engine


def _runner(weights: Weights, folder: Path) -> Any:
    mistralrs, is_copy = extra("mistralrs"), folder != weights.folder
    shards = sorted(path.name for path in folder.glob("*.uqff")) if is_copy else None
    try:
        # Half precision is many times slower on most CPUs.
        which = mistralrs.Which.Plain(str(folder), dtype=mistralrs.ModelDType.F32, from_uqff=shards)
        return mistralrs.Runner(which, token_source="none")
    except (ValueError, RuntimeError) as error:
        fix = f" If its quantized copy is damaged, delete {folder}." if is_copy else ""
        raise ProviderError(f"Cannot load {weights}: {cause(error)}.{fix}", fatal=True) from error


def _tokens_to_keep(weights: Weights) -> int:
    """Fewer than usual if they would take over half of the memory that is left."""
    fitting = memory.available() / 2 / weights.bytes_per_token
    return int(max(min(KEPT_TOKENS, fitting), 1))

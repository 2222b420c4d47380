"""`Local`: what it is called, what tells it from others, and how its errors read."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from agent_turn._errors import ContextOverflow, ProviderError, UsageError
from agent_turn._media import Media
from agent_turn.models._identity import require_declared
from agent_turn.models._local.decoding import MAX_OUTPUT_TOKENS
from agent_turn.models._local.engine import engine_for
from agent_turn.models._local.weights import cause, files, hub
from agent_turn.models._protocol import ModelBase, Reply, Request


class Local(ModelBase):
    """A chat model that runs in this process, with no key and no server. Needs the local extra.

    Decoding is constrained to a schema: the output's, or that of one call of a tool. Keywords that
    the grammar lacks, such as `uniqueItems`, are left to validation and re-asks, and a pattern with
    look-around is an error. An answer stops at the turn's `max_output_tokens`, or else at 2,048
    tokens. The model sees no images or PDFs, and ignores `reasoning`.

    The weights load at the first request, once for the process, and other threads stand still
    meanwhile. Downloading, quantizing and loading do not count toward `timeout`, and are reported
    on standard error if that is a terminal. RUST_LOG=off and HF_HUB_DISABLE_TELEMETRY=1 are set
    then, unless you have set them.

    Requests are answered one at a time. A cancelled one returns at once, and the engine stops at
    its next token. A prefix that requests share is read once, and counts as `cached_tokens`. On a
    CPU, mistralrs never frees what it has read, so the model is loaded afresh after 65,536 tokens,
    or sooner if they would take half of the free memory.

    Args:
        repo_or_folder: A Hugging Face repository, or a folder with config.json, a tokenizer and
            safetensors weights. A repository is downloaded once, and then needs no network.
        temperature: How freely tokens are sampled. At 0 the likeliest is always taken. There is no
            seed, because mistralrs refuses one on a CPU.
        bits: The size of each weight: 4 or 8 to quantize, and 32 not to. By default 4 for a model
            of over 500 million parameters. Quantized weights are made once, and kept under models/
            in $AGENT_TURN_CACHE_DIR, or else in your user's cache folder. They are safe to delete.
            Besides 0.5 GB, each billion parameters take 1.25, 2.25 or 4 GB of memory to run in 4,
            8 or 32 bits, and 2.5 or 3 GB while they are quantized to 4 or 8. On Linux, a start
            that would not fit raises ProviderError.
    """

    provider = "mistralrs"

    def __init__(
        self,
        repo_or_folder: str | os.PathLike[str],
        *,
        temperature: float = 0,
        bits: Literal[4, 8, 32] | None = None,
    ) -> None:
        self.name = os.fspath(repo_or_folder)
        if not self.name:
            raise UsageError("Name a Hugging Face repository or a folder, as in local/OWNER/NAME.")
        if not temperature >= 0:
            raise UsageError(f"temperature must be 0 or more, not {temperature!r}.")
        if bits not in (None, 4, 8, 32):
            raise UsageError(f"bits must be 4, 8 or 32, not {bits!r}.")
        self.temperature = temperature
        self._bits = bits and int(bits)
        path = Path(os.path.expanduser(self.name))
        is_path = not isinstance(repo_or_folder, str) or self.name.startswith((".", "~"))
        is_path = is_path or path.is_absolute() or os.path.isdir(path)
        self._source = path.resolve() if is_path else self.name

    def __repr__(self) -> str:
        return f"Local({self.name!r})"

    def identity(self) -> object:
        # The default follows from the model's size. It is not worked out here, because a replay
        # must find its keys on a machine that has never downloaded the weights.
        """The temperature, any `bits`, and the repository's name or the folder's model files.

        A file is known by its size and time. New weights in a repository are not noticed.
        """
        require_declared(self)
        chosen = [{"bits": self._bits}] if self._bits else []
        found = files(self._source)
        return [self.provider, str(self._source), float(self.temperature), *chosen, *found]

    def price(self, input_tokens: int, output_tokens: int) -> float:
        return 0.0

    def sees(self, media: Media) -> bool:
        return False

    def output_limit(self, wanted: int) -> int:
        return min(wanted, MAX_OUTPUT_TOKENS)

    def context_window(self) -> int | None:
        """From the model's config.json, so None until that has been downloaded."""
        try:
            if isinstance(self._source, Path):
                config = self._source / "config.json"
            else:
                config = Path(hub().try_to_load_from_cache(self._source, "config.json"))
            return int(json.loads(config.read_bytes())["max_position_embeddings"])
        except (UsageError, OSError, ValueError, TypeError, KeyError):
            return None

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        engine = engine_for(self._source, self._bits)
        async with engine.queue:
            await engine.prepare()
            yield

    async def request(self, request: Request) -> Reply:
        try:
            return await engine_for(self._source, self._bits).answer(request, self.temperature)
        except (ValueError, RuntimeError) as error:
            if "sequence length is greater" in str(error):
                raise ContextOverflow(
                    f"{self.name}: the prompt does not fit the context. Send less at a time."
                ) from error
            raise ProviderError(f"{self.name} could not answer: {cause(error)}.") from error

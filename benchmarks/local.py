"""The start, speed and memory of an embedded model: python benchmarks/local.py [REPO]

The first run of a large model quantizes it, so run this twice. Memory is in Linux's units.
"""

import asyncio
import os
import resource
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from agent_turn import Local, OutputError, Turn

TEXT = (Path(__file__).parent.parent / "examples/lighthouses.txt").read_text("utf-8")[:1000]


@contextmanager
def timed(what):
    """Prints the seconds on the clock, and of CPU in this process and its children."""
    before, began, tokens = sum(os.times()[:4]), time.monotonic(), []
    yield tokens
    cpu, seconds = sum(os.times()[:4]) - before, time.monotonic() - began
    rate = "".join(f"; {n} tokens, {n / seconds:.1f}/s, {n / cpu:.1f}/s of CPU" for n in tokens)
    print(f"{what}: {seconds:.1f} s, {cpu:.1f} s of CPU{rate}", flush=True)


async def usage_of(run):
    return (await run.result()).telemetry.usage


async def main(repo="HuggingFaceTB/SmolLM3-3B"):
    model = Local(repo)
    options = {"instructions": f"Answer from this text.\n\n{TEXT}", "model": model, "timeout": 1800}
    decide = Turn(str, bool, **options)
    write = Turn(str, Annotated[str, Field(min_length=200, max_length=200)], reasks=0, **options)
    with timed("start"):
        async with model.ready():
            pass
    await Turn(str, bool, instructions="Say yes.", model=model)("")  # Warms up.
    with timed("reading") as tokens:
        tokens.append((await usage_of(decide("Is it about lighthouses?"))).input_tokens)
    with timed("the same text, another question"):
        usage = await usage_of(decide("Does it name a king?"))
    print(f"  {usage.cached_tokens} of its {usage.input_tokens} tokens were not read again")
    with timed("writing") as tokens:
        run = write("Retell it.")
        with suppress(OutputError):  # The text runs past its limit, and only the speed counts.
            await run
        tokens.append(run.snapshot().usage.output_tokens)
    for who, name in (resource.RUSAGE_SELF, "running"), (resource.RUSAGE_CHILDREN, "quantizing"):
        peak = resource.getrusage(who).ru_maxrss / 1e6
        print(f"peak memory while {name}, with mapped files: {peak:.1f} GB")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

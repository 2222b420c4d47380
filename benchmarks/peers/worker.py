"""One contender's process. Each line of input is a size to run, and gets one line of figures."""

import asyncio
import json
import os
import resource
import sys
import time

import folds
import turns
from task import notes

SETTLE = 0.1
"""litellm logs a call after it has returned, and that CPU time counts too."""

refused = []


def loopback_only(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        refused.append(host)
        raise PermissionError(f"The benchmark may reach only its own server, not {host}")


def many_turns(name, url, fan_in, concurrency):
    join, parts = getattr(turns, name)(url), notes(fan_in)

    async def run(count):
        left = iter(range(count))

        async def lane():
            return [await join(parts) for _ in left]

        lanes = await asyncio.gather(*(lane() for _ in range(concurrency)))
        return [(text, parts) for texts in lanes for text in texts]

    return run


def one_fold(name, url, fan_in, concurrency):
    fold = getattr(folds, name)(url, fan_in, concurrency)

    async def run(count):
        return [(await fold(notes(count)), notes(count))]

    return run


async def main(kind, name, url, fan_in, concurrency):
    figures = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints goes to the log.
    run = {"turn": many_turns, "fold": one_fold}[kind](name, url, int(fan_in), int(concurrency))
    while line := await asyncio.to_thread(sys.stdin.readline):
        cpu, began = time.process_time(), time.perf_counter()
        answers = await run(int(line))
        seconds = time.perf_counter() - began
        await asyncio.sleep(SETTLE)
        cpu = time.process_time() - cpu
        if refused:
            sys.exit(f"{name} tried to reach {refused}")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        result = {
            "seconds": seconds,
            "cpu": cpu,
            "megabytes": peak / 2 ** (20 if sys.platform == "darwin" else 10),
            "whole": all(sorted(text.split()) == sorted(parts) for text, parts in answers),
            "ordered": all(text.split() == parts for text, parts in answers),
        }
        print(json.dumps(result), file=figures, flush=True)


if __name__ == "__main__":
    sys.addaudithook(loopback_only)
    asyncio.run(main(*sys.argv[1:]))

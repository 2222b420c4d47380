"""CPU time of typed previews as the answer grows. Linear time doubles when the answer does.

python benchmarks/streaming.py
"""

import json
import sys
import time
from pathlib import Path

from pydantic import BaseModel

from agent_turn import Turn
from agent_turn._turn.preview import Preview
from agent_turn.tools._output import output_tool

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
from servers import OpenAIProtocol, call, completion, pieces


class Sighting(BaseModel):
    bird: str
    count: int


class Survey(BaseModel):
    sightings: list[Sighting]


def ours(text: str) -> None:
    preview = Preview(output_tool("answer", Survey), lambda value: None)
    for piece in pieces(text):
        preview.add(piece)
    preview.end()


def whole_turn(text: str) -> None:
    """Through litellm and HTTP; the server's time is included."""
    with OpenAIProtocol(lambda body: completion(call("answer", text))) as server:
        Turn(str, Survey, instructions="List.", model=server.model(), stream=True)("").wait()


def answer(entries: int) -> str:
    return json.dumps({"sightings": [{"bird": "wren", "count": n} for n in range(entries)]})


def main() -> None:
    for way, sizes in [
        (ours, (250, 500, 1000, 2000, 4000)),
        (whole_turn, (250, 500, 1000, 2000)),
    ]:
        way(answer(5))
        before = None
        for entries in sizes:
            text, times = answer(entries), []
            for _ in range(3):
                began = time.process_time()
                way(text)
                times.append(time.process_time() - began)
            ratio = f"{min(times) / before:.1f} times the row above" if before else ""
            print(
                f"{way.__name__:15} {len(text):8,} characters {min(times) * 1000:7.0f} ms  {ratio}"
            )
            before = min(times)


if __name__ == "__main__":
    main()

"""Typed merges on a fake model, with tracing and the cache on. Each run has its own process."""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Annotated

from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from pydantic import BaseModel

import telemetry
from agent_turn import Reply, ToolCall, Usage, scope
from combinators import Sum, fold

SMALL, LARGE = 10_000, 100_000
ORDER = [SMALL, SMALL, LARGE, SMALL, SMALL, LARGE, SMALL, SMALL]
"""One short run varies by a third, so several stand around each long one."""


class Note(BaseModel):
    """Merge the notes."""

    total: Annotated[int, Sum]
    text: str


class Instant:
    """Keeps nothing, and gives each prompt its own answer, so that no merge hits the cache."""

    def identity(self):
        return "instant"

    async def request(self, request):
        answer = json.dumps({"text": str(hash(request.messages[1]["content"]))})
        return Reply((ToolCall("answer", answer),), usage=Usage(input_tokens=50, output_tokens=5))


class Counting(SpanExporter):
    spans = 0

    def export(self, spans):
        self.spans += len(spans)
        return SpanExportResult.SUCCESS


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts kilobytes.


def measure(merges, folder):
    telemetry.setup(exporter := Counting())
    with scope(model=Instant(), cache=f"{folder}/cache.db"):
        fold([Note(total=0, text="warm"), Note(total=0, text="up")], Note).wait()
        notes = [Note(total=1, text=str(n)) for n in range(merges + 1)]
        before, began = peak_megabytes(), time.perf_counter()
        run = fold(notes, Note, fan_in=2)
        assert (run.wait().total, run.snapshot().usage.requests) == (merges + 1, merges)
        telemetry.flush()
    assert exporter.spans == 2 * merges + 4
    return time.perf_counter() - began, peak_megabytes() - before


if __name__ == "__main__":
    if sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(measure(int(sys.argv[1]), folder)))
    else:
        runs = {SMALL: [], LARGE: []}
        for merges in ORDER:
            printed = subprocess.check_output([sys.executable, __file__, str(merges)])
            runs[merges].append(json.loads(printed))
        for merges, found in runs.items():
            times = ", ".join(f"{seconds:.1f}" for seconds, _ in found)
            megabytes = max(megabytes for _, megabytes in found)
            print(f"{merges:7,} merges: {times} s; {megabytes:.0f} MB beyond the input")
        small, large = (statistics.mean(seconds for seconds, _ in runs[n]) for n in (SMALL, LARGE))
        print(f"ratio of the mean times: {large / small:.1f}")

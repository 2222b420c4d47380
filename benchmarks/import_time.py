"""How long importing the library takes, against the least that any such library must import.

Usage: python benchmarks/import_time.py [ROUNDS]. Exits with 1 if the ratio is above the target.
"""

import statistics
import subprocess
import sys

TARGET = 2.0
OURS = "import agent_turn, combinators"
FLOOR = """
import opentelemetry.metrics, opentelemetry.trace, pydantic
class Point(pydantic.BaseModel):
    x: int
"""


def seconds(code: str) -> float:
    """Time `code` in a fresh process, leaving out the interpreter's own start."""
    timed = f"import time\nstart = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", timed]))


def main(rounds: int = 21) -> int:
    for code in (OURS, FLOOR):
        seconds(code)  # fills the bytecode and disk caches
    # Interleaved, so that a change in the machine's load falls on both sides alike.
    pairs = [(seconds(OURS), seconds(FLOOR)) for _ in range(rounds)]
    ours, floor = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratio = statistics.median(a / b for a, b in pairs)
    print(f"agent_turn and combinators              {ours * 1000:5.0f} ms")
    print(f"Pydantic, one model, OpenTelemetry API  {floor * 1000:5.0f} ms")
    print(f"median ratio over {rounds} rounds: {ratio:.2f} (target: at most {TARGET:g})")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:2])))

"""Real tool schemas as output types, on the three protocols.

    python benchmarks/tool_schemas.py SCHEMAS.jsonl [--generator PATH/TO/datamodel-codegen]

Each line has `id`, `name` and `schema`. datamodel-code-generator makes a model of each. A loopback
server answers with random data for the schema as it arrived. That round-trips if every field name
reached the server, the turn takes the answer, and every value written is in the result.
"""

import argparse
import importlib
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from agent_turn import AgentTurnError, Turn, UsageError
from agent_turn.testing import invent

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
from dialects import PROTOCOLS
from servers import call, completion

SAMPLES = 3


def generate(rows: list[dict[str, Any]], generator: str, folder: Path) -> list[Any]:
    (folder / "in").mkdir()
    for index, row in enumerate(rows):
        schema = {**row["schema"], "title": "Output"}
        (folder / "in" / f"s{index}.json").write_text(json.dumps(schema))
    options = ["--input-file-type", "jsonschema", "--output-model-type", "pydantic_v2.BaseModel"]
    paths = ["--input", str(folder / "in"), "--output", str(folder / "generated")]
    subprocess.run([generator, *options, *paths], check=True, capture_output=True)
    sys.path.insert(0, str(folder))
    return [importlib.import_module(f"generated.s{index}").Output for index in range(len(rows))]


def as_json_schema(node: Any) -> Any:
    """Gemini writes the values of an integer enum as strings."""
    if node.get("type") == "integer" and isinstance(node.get("enum"), list):
        return {**node, "enum": [int(value) for value in node["enum"]]}
    if "JSON text" in str(node.get("description")) and node.get("type") == "string":
        shape = re.search(r"JSON text for the schema (.*);", node["description"])
        return {
            "const": json.dumps(invent(json.loads(shape[1]) if shape else {}, random.Random(0)))
        }
    return node


def words(data: Any) -> Iterator[str]:
    """Every key and value, whichever way objects are written."""
    if isinstance(data, dict):
        for key, value in data.items():
            yield from () if key in ("key", "value") else [re.sub(r"\W", "_", key)]
            yield from words(value)
    elif isinstance(data, list):
        for item in data:
            yield from words(item)
    elif isinstance(data, str):
        with suppress(ValueError):
            yield from words(json.loads(data))
            return
        yield re.sub(r"\W", "_", data)
    else:
        yield str(float(data) if isinstance(data, int) else data)


def field_names(schema: Any) -> set[str]:
    names: set[str] = set()

    def note(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") == "object":
            names.update(re.sub(r"\W", "_", name) for name in node.get("properties", ()))
        return node

    json.loads(json.dumps(schema), object_hook=note)
    return names


def attempt(server: Any, row: dict[str, Any], output: Any, name: str, seed: int) -> str:
    written = {}

    def respond(body: dict[str, Any]) -> Any:
        schema = json.loads(json.dumps(server.schema(body)), object_hook=as_json_schema)
        written.update(invent(schema, random.Random(seed)))
        return completion(call(name, written))

    server.respond = respond
    server.requests.clear()
    options = {"model": server.model(), "output_tool": name, "reasks": 0, "retries": 0}
    try:
        value = Turn(str, output, instructions="Answer.", **options)("").wait()
    except AgentTurnError as error:
        clear = isinstance(error, UsageError) and not server.requests
        return "refused before any request" if clear else f"FAILED: {error}"
    if lost := field_names(row["schema"]) - field_names(server.schema(server.requests[0])):
        return f"FAILED: never shown {sorted(lost)}"
    result = to_jsonable_python(value.model_dump(by_alias=True, exclude_unset=True))
    if Counter(words(result)) != Counter(words(written)):
        return f"FAILED: wrote {written}, got {result}"
    return "round-trips"


def main() -> None:
    parser = argparse.ArgumentParser(description="Real tool schemas as output types.")
    parser.add_argument("schemas", type=Path)
    parser.add_argument("--generator", default="datamodel-codegen")
    arguments = parser.parse_args()
    rows = [json.loads(line) for line in arguments.schemas.read_text("utf-8").splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        outputs = generate(rows, arguments.generator, Path(folder))
    for protocol in PROTOCOLS:
        counts: Counter[str] = Counter()
        with protocol() as server:
            for row, output in zip(rows, outputs, strict=True):
                if attempt(server, row, output, row["name"], 0).startswith("refused"):
                    counts["refused before any request under its own name"] += 1
                outcomes = [attempt(server, row, output, "answer", n) for n in range(SAMPLES)]
                outcome = next((one for one in outcomes if one != "round-trips"), "round-trips")
                counts[outcome.partition(":")[0] + " as `answer`"] += 1
                if outcome.startswith("FAILED"):
                    print(f"  {row['id']}: {outcome[:600]}")
        print(f"{protocol.__name__}, {len(rows)} schemas: {dict(counts)}")


if __name__ == "__main__":
    main()

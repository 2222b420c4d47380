"""A fold's trace goes to a real Jaeger, and the whole tree comes back from its API.

conda-forge's Jaeger predates OTLP, so the spans travel as Zipkin JSON.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from urllib.request import urlopen

import pytest

# Every port that Jaeger opens; left alone, each would listen on all interfaces.
LISTENERS = [
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "collector.zipkin.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
    "query.grpc-server.host-port",
    "query.http-server.host-port",
]


def free_addresses(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in held]


def poll(url, ready):
    """The JSON at `url` once `ready` accepts it."""
    last = None
    for _ in range(300):
        try:
            with urlopen(url, timeout=5) as response:
                if ready(last := json.load(response)):
                    return last
        except OSError as error:
            last = error
        time.sleep(0.1)
    pytest.fail(f"{url} never gave what was expected; last: {last}")


@pytest.fixture
def jaeger():
    """The addresses of a running Jaeger, by flag."""
    binary = shutil.which("jaeger-all-in-one")
    if binary is None:
        pytest.skip("jaeger-all-in-one is not on PATH (conda-forge has it)")
    at = dict(zip(LISTENERS, free_addresses(len(LISTENERS)), strict=True))
    at["reporter.grpc.host-port"] = at["collector.grpc-server.host-port"]
    command = [binary, "--log-level=error", *(f"--{flag}={value}" for flag, value in at.items())]
    # Jaeger would send traces of itself to its default ports, which are not ours.
    with subprocess.Popen(command, env=os.environ | {"JAEGER_DISABLED": "true"}) as process:
        try:
            poll(f"http://{at['admin.http.host-port']}/", lambda health: "upSince" in health)
            yield at
        finally:
            process.kill()


FOLD = '''
from pydantic import BaseModel

import telemetry
from agent_turn import scope
from agent_turn.testing import RandomModel
from combinators import fold

class Note(BaseModel):
    """Merge the notes."""
    text: str

telemetry.setup()
with scope(model=RandomModel()):
    run = fold([Note(text=f"SECRET {n}") for n in range(8)], Note, fan_in=2)
    run.wait()
print(run.snapshot().usage.input_tokens)
'''


def test_jaeger_shows_the_whole_tree_of_a_fold(jaeger):
    variables = {
        "OTEL_TRACES_EXPORTER": "zipkin_json",
        "OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"http://{jaeger['collector.zipkin.host-port']}/api/v2/spans",
    }
    spent = subprocess.check_output(
        [sys.executable, "-c", FOLD], env=os.environ | variables, timeout=90
    )
    found = poll(
        f"http://{jaeger['query.http-server.host-port']}/api/traces?service=agent-turn",
        lambda found: sum(len(trace["spans"]) for trace in found["data"]) >= 1 + 7 + 7,
    )
    (trace,) = found["data"]

    def tree(parents):
        return [
            (span["operationName"], tree([span["spanID"]]))
            for span in trace["spans"]
            if [reference["spanID"] for reference in span["references"]] == parents
        ]

    assert tree([]) == [
        ("invoke_workflow Note", [("invoke_agent Note", [("chat random", [])])] * 7)
    ]
    tags = [{tag["key"]: tag["value"] for tag in span["tags"]} for span in trace["spans"]]
    assert sorted(
        (int(each["agent_turn.node.start"]), int(each["agent_turn.node.stop"]))
        for each in tags
        if "agent_turn.node.start" in each
    ) == [(0, 2), (0, 4), (0, 8), (2, 4), (4, 6), (4, 8), (6, 8)]
    assert sum(int(each.get("gen_ai.usage.input_tokens", 0)) for each in tags) == int(spent) > 0
    assert "SECRET" not in json.dumps(trace)

"""A real Jaeger on loopback."""

import json
import os
import shutil
import socket
import subprocess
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

"""A real nats-server on loopback, and roles as processes that use it."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import suppress

import protocols

BINARY = shutil.which("nats-server", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


def eventually(condition):
    for _ in range(6000):
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.01)
    raise TimeoutError


class Stage:
    """A context manager. Everything that it started is killed on the way out."""

    def __init__(self, folder, jetstream=True):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url, self.folder, self._jetstream = f"nats://127.0.0.1:{self.port}", folder, jetstream
        self._processes = []

    def __enter__(self):
        self.start_server()
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
            process.stdout.close()

    def spawn(self, *command, **env):
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | env, stdout=subprocess.PIPE, text=True
        )
        self._processes.append(process)
        return process

    def start_server(self):
        store = ["-js", "-sd", self.folder] if self._jetstream else []
        log = ["-l", self.folder / "server.log"]
        self.server = self.spawn(BINARY, "-a", "127.0.0.1", "-p", self.port, *store, *log)
        eventually(lambda: socket.create_connection(("127.0.0.1", self.port)).close() is None)


class Performance:
    """One run of a case in protocols.py, with a process for each role."""

    def __init__(self, stage, name, deadline=60):
        self.stage, self.name, self.deadline, self.id = stage, name, deadline, uuid.uuid4().hex
        self._log = stage.folder / f"{self.id}.log"
        self._log.touch()
        self.roles = {}
        for role in protocols.CASES[name].census.names:
            self.start(role)

    def start(self, role):
        arguments = self.name, role, self.stage.url, self.id, self.deadline
        self.roles[role] = self.stage.spawn(
            sys.executable, protocols.__file__, *arguments, PROTOCOL_LOG=str(self._log)
        )

    def effects(self):
        return Counter(self._log.read_text().splitlines())

    def outcome(self, role):
        return json.loads(self.roles[role].communicate(timeout=120)[0])

    def outcomes(self):
        return {role: self.outcome(role) for role in self.roles}


def with_a_kill(stage, seed, victim=None):
    """Kill a role or the server at a random step, and restart it. Gives the repeated steps too."""
    rng, run = random.Random(seed), Performance(stage, "ping pong")
    step, victim = rng.randrange(1, 25), victim or rng.choice("ab")
    eventually(lambda: run.effects().total() >= step)
    time.sleep(rng.random() / 30)
    process = stage.server if victim == "server" else run.roles[victim]
    process.kill()
    process.wait()
    stage.start_server() if victim == "server" else run.start(victim)
    return run.outcomes(), run.effects().total() - 30

"""A real PostgreSQL on loopback, and workers as processes that use it."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
from nats_stage import eventually
from servers import KEY

INITDB = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
JOBS = str(Path(__file__).with_name("cluster_jobs.py"))
COMMAND = [sys.executable, "-c", "from combinators.cli import main; main()"]


@contextmanager
def postgres():
    """The URL of a new server's database."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.

    def is_up():
        try:
            return psycopg.connect(url).close() is None
        except psycopg.OperationalError:
            return False

    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        setup = [INITDB, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, check=True, **quietly)
        serve = [Path(INITDB).with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port]
        with subprocess.Popen([*serve, "-k", ""], stderr=subprocess.DEVNULL, **quietly) as server:
            try:
                eventually(is_up)
                yield url
            finally:
                server.send_signal(signal.SIGQUIT)


class Workers:
    """A context manager. Everything that it started is killed on the way out."""

    def __init__(self, url, api_base, *flags, **env):
        self.url, self.processes = url, []
        self._flags = ["--model", "openai/test-model", "--api-base", api_base, *flags]
        self.env = os.environ | env | {"OPENAI_API_KEY": KEY}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        while self.processes:
            self.kill()

    def start(self, count=1):
        command = [*COMMAND, "worker", JOBS, "--database", self.url, *self._flags]
        for _ in range(count):
            self.processes.append(subprocess.Popen(command, env=self.env, stderr=subprocess.PIPE))
        for process in self.processes[-count:]:
            assert b"is ready" in (line := process.stderr.readline()), line

    def kill(self):
        with self.processes.pop(0) as process:
            process.kill()

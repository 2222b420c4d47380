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
        serve += ["-k", "", "-c", "fsync=off"]
        with subprocess.Popen(serve, stderr=subprocess.DEVNULL, **quietly) as server:
            try:
                eventually(is_up)
                yield url
            finally:
                server.send_signal(signal.SIGQUIT)


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Workers:
    """A context manager. Everything that it started is killed on the way out.

    No load can make a worker miss its deadline: time passes for the dead ones in `bury`.
    """

    def __init__(self, url, api_base, *flags, **env):
        self.url, self.processes = url, {}
        self._flags = ["--model", "openai/test-model", "--api-base", api_base, *flags]
        self.env = os.environ | env | {"OPENAI_API_KEY": KEY}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            with process:
                process.kill()

    def start(self, count=1):
        command = [*COMMAND, "worker", JOBS, "--database", self.url, "--deadline", "600"]
        options = {"env": self.env, "stderr": subprocess.PIPE, "text": True}
        started = [subprocess.Popen([*command, *self._flags], **options) for _ in range(count)]
        self.processes |= dict.fromkeys(started)
        for process in started:
            line = process.stderr.readline()
            assert "is ready" in line, line
            self.processes[process] = line.split()[1]

    def kill(self, count):
        for process in list(self.processes)[:count]:
            process.kill()
            process.wait()
        self.bury()

    def bury(self):
        """Let the deadline pass for the workers that have died. Returns how many they are."""
        dead = [process for process in self.processes if process.poll() is not None]
        for process in dead:
            process.stderr.close()
            sql(
                self.url,
                "UPDATE agent_turn.workers SET alive_until = alive_until - interval '600 s'"
                f" WHERE name = '{self.processes.pop(process)}'",
            )
        return len(dead)

"""Running the command in this process, in an empty folder, against a loopback server."""

import io
import json
import sys
from typing import NamedTuple

import pytest
from servers import KEY, OpenAIProtocol

from combinators.cli import main

COMMAND = [sys.executable, "-c", "from combinators.cli import main; main()"]


class Ended(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one line that a failure prints, after any notes on the input."""
        *notes, line = self.err.splitlines()
        assert (self.code, self.out) == (1, "")
        assert line.startswith("agent-turn: ")
        assert all("with the columns" in note or "Skipped" in note for note in notes)
        return line


@pytest.fixture
def cli(monkeypatch, tmp_path, capfd):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("AGENT_TURN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["agent-turn", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main()
        return Ended(ended.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def server(cli, monkeypatch):
    """`server.cli` is `cli` with this server as the model."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with OpenAIProtocol() as server:
        server.flags = ["--model", "openai/test-model", "--api-base", server.url]
        server.cli = lambda name, *more, **stdin: cli(name, *server.flags, *more, **stdin)
        yield server

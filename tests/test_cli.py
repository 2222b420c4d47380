import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest
from servers import KEY, OpenAIProtocol, call, completion
from test_chunk import sentences

from agent_turn.models import _wrappers
from combinators.cli import _files, main
from combinators.recipes import Summary, chunk

COMMAND = [sys.executable, "-c", "from combinators.cli import main; main()", "summarize"]
TEXT = "Título\n\nThe café on the quay opens at dawn, and the crews\nwait there for the tide.\n"


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (tmp_path / "a.txt").write_text(TEXT, encoding="utf-8")
    with OpenAIProtocol() as server:
        server.flags = ["--model", "openai/test-model", "--api-base", server.url]
        yield server


@pytest.fixture
def summarize(server, monkeypatch, capfd):
    def run(*arguments, flags=server.flags):
        monkeypatch.setattr(sys, "argv", ["agent-turn", "summarize", *flags, *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capfd.readouterr()

    return run


def only_error(result):
    code, out, err = result
    assert (code, out, err.count("\n")) == (1, "", 1)
    return err


def test_each_point_shows_its_file_and_line(summarize, tmp_path):
    (tmp_path / "b.txt").write_text("The tide turns at noon.")
    code, out, err = summarize("a.txt", "b.txt", "a.txt", "--quotes")
    assert code == 0
    assert out.endswith(
        "\n\n- The café on the quay opens at dawn, and the crews wait there for the tide.\n"
        "  (a.txt:3)\n\n- The tide turns at noon.\n  (b.txt:1)\n"
    )
    assert err.startswith("3 requests, ")


def test_every_chunk_of_a_long_file_reaches_the_server(summarize, server, tmp_path):
    text = "".join(sentences(1500))
    (tmp_path / "long.txt").write_text(text)
    code, out, _ = summarize("long.txt", "--quotes", "--json")
    sent = "".join(body["messages"][1]["content"] for body in server.requests)
    chunks = [" ".join(text[span.start : span.end].split()) for span in chunk(text)]
    assert code == 0
    assert len(chunks) > 60
    assert all(one in sent for one in chunks)
    for point in Summary.model_validate_json(out).points:
        assert [text[span.start : span.end] for span in point.spans] == [point.text]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_encodings_and_line_ends_make_no_difference(summarize, tmp_path, encoding, newline):
    expected = summarize("a.txt", "--json")[:2]
    (tmp_path / "a.txt").write_text(TEXT, encoding=encoding, newline=newline)
    assert summarize("a.txt", "--json")[:2] == expected


def test_a_legacy_encoding_is_named_and_never_guessed(summarize, tmp_path):
    expected = summarize("a.txt", "--json", "--quotes")[:2]
    (tmp_path / "a.txt").write_text(TEXT, encoding="cp1252")
    assert "--encoding cp1252" in only_error(summarize("a.txt"))
    assert "nonsense" in only_error(summarize("a.txt", "--encoding", "nonsense"))
    assert summarize("a.txt", "--json", "--quotes", "--encoding", "windows-1252")[:2] == expected


def test_control_characters_never_reach_the_terminal(summarize, server):
    said = "Red \x1b[31m \x9b \x7f \x07 \u202e alert."
    answer = {"overview": said, "points": [{"text": said, "sources": [1]}]}
    server.respond = lambda body: completion(call("answer", answer))
    human, as_json = summarize("a.txt")[1], summarize("a.txt", "--json")[1]
    assert "alert." in human
    assert json.loads(as_json)["overview"] == said
    assert (human + as_json + summarize("\x1b[2J.txt")[2]).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "Cannot read bad: No such file"),
        (lambda path: path.touch(), "bad is empty"),
        (lambda path: path.write_bytes(b"\xef\xbb\xbf \r\n"), "bad is empty"),
        (lambda path: path.mkdir(), "bad is a folder"),
        (lambda path: path.write_bytes(bytes(range(256)) * 20), "bad is not a text file"),
        (lambda path: path.write_bytes(b"a" * 10**6), "bad takes the input past the limit of 1 MB"),
    ],
)
def test_a_bad_file_costs_no_request(summarize, server, tmp_path, monkeypatch, make, message):
    monkeypatch.setattr(_files, "MAX_MEGABYTES", 1)
    make(tmp_path / "bad")
    assert message in only_error(summarize("a.txt", "bad"))
    assert not server.requests


def test_a_wrong_key_is_one_line_that_does_not_repeat_it(server):
    environment = {**os.environ, "OPENAI_API_KEY": "sk-wrong-0123456789"}
    command = [*COMMAND, "a.txt", *server.flags]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    line = only_error((ended.returncode, ended.stdout, ended.stderr))
    assert "API key" in line
    assert "sk-wrong" not in line


def test_an_unreachable_server_is_one_line(summarize, monkeypatch):
    monkeypatch.setattr(_wrappers, "FIRST_PAUSE", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        result = summarize("a.txt", "--api-base", f"http://{address}/v1")
    assert f"cannot reach {address}" in only_error(result)


def test_no_model_shows_three_lines_to_copy(summarize):
    code, _, err = summarize("a.txt", flags=[])
    assert (code, err.count("export AGENT_TURN_MODEL=")) == (1, 3)


def test_the_api_base_applies_to_the_model_in_the_environment(summarize, server, monkeypatch):
    monkeypatch.setenv("AGENT_TURN_MODEL", "openai/chosen")
    assert summarize("a.txt", flags=["--api-base", server.url])[0] == 0
    assert [body["model"] for body in server.requests] == ["chosen"]


def test_a_local_model_takes_no_api_base(summarize):
    assert "leave out --api-base" in only_error(summarize("a.txt", "--model", "local/some/model"))


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_quietly_and_still_exports_the_trace(server):
    asked = threading.Event()

    async def hang(body):
        asked.set()
        await asyncio.Event().wait()

    server.respond = hang
    with subprocess.Popen(
        [*COMMAND, "a.txt", *server.flags],
        env={**os.environ, "OTEL_TRACES_EXPORTER": "console"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell may ignore it.
    ) as process:
        try:
            assert asked.wait(120)
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == 130
    assert "Traceback" not in err
    assert "invoke_workflow summarize" in out + err

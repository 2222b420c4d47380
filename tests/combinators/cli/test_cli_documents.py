"""What the command shows a model of a long table, and how it cites a scan."""

import json
from pathlib import Path

import cli_fixtures
import pytest
from PIL import Image

cli, server = cli_fixtures.cli, cli_fixtures.server

HEADER = "| port | berths | cranes |"
TABLE = f"{HEADER}\n|---|---|---|\n" + "".join(
    f"| Pier {n} | sheltered anchorage | travelling gantry |\n" for n in range(400)
)


@pytest.mark.parametrize(
    "command",
    [["summarize"], ["summarize", "--quotes"], ["search", "--query", "Which pier is full?"]],
)
def test_each_request_that_reads_a_table_knows_its_columns(server, command):
    Path("a.md").write_text(TABLE)
    assert server.cli(*command, "a.md").code == 0
    shown = [json.dumps(request["messages"]) for request in server.requests]
    reads = [text for text in shown if text.count("| Pier") > 30]
    assert len(reads) > 1
    assert all(HEADER in text for text in reads)


def test_each_chunk_of_a_table_has_its_header_as_an_item(cli):
    Path("a.md").write_text(TABLE)
    chunks = cli("read", "a.md", "--each", "chunk", "--json").json
    assert len(chunks) > 5
    assert all(one.startswith(HEADER) and one.count(HEADER) == 1 for one in chunks)


@pytest.fixture
def ocr(server):
    Image.linear_gradient("L").save("scan.pdf")
    return ["scan.pdf", "--ocr", "openai/test-model"]


def test_a_scan_is_cited_as_a_models_reading(server, ocr):
    assert "--ocr MODEL" in server.cli("summarize", "scan.pdf").error
    assert "(scan.pdf p. 1 (read by a model))" in server.cli("summarize", *ocr).out
    [point, *_] = server.cli("summarize", *ocr, "--json").json["points"]
    assert point["spans"][0]["source"] == "scan.pdf (read by a model)"


def test_a_plan_sends_no_scan_and_uses_those_that_were_read(server, ocr):
    ended = server.cli("summarize", *ocr, "--plan")
    assert "--plan spends nothing" in ended.err
    assert not server.requests
    seer = ["scan.pdf", "--ocr", f"seer@{server.url}"]
    server.authorize = lambda request: None
    assert server.cli("summarize", *seer, "--quotes").code == 0
    sent = len(server.requests)
    assert server.cli("summarize", *seer, "--plan").code == 0
    assert len(server.requests) == sent


def test_max_cost_binds_the_reading_of_scans(server, ocr):
    ended = server.cli("summarize", *ocr, "--prices", "1,1", "--max-cost", "0")
    assert "max-cost" in ended.error
    assert not server.requests


def test_the_usage_line_counts_the_reading_of_scans(server, ocr):
    ended = server.cli("summarize", *ocr)
    assert ended.err.splitlines()[-1].startswith(f"{len(server.requests)} requests")


def test_read_has_a_budget_and_says_what_scans_cost(cli, server, ocr):
    server.authorize = lambda request: None
    command = ["read", "scan.pdf", "--ocr", f"seer@{server.url}", "--prices", "1,1"]
    assert "max-cost" in cli(*command, "--max-cost", "0").error
    assert not server.requests
    ended = cli(*command, "--max-cost", "1")
    assert ended.err.splitlines()[-1].startswith("1 request, ")


@pytest.mark.parametrize("command", [["summarize", "--quotes"], ["search", "--query", "Who left?"]])
def test_each_request_that_reads_a_section_knows_its_heading(server, command):
    body = " ".join(f"Trawler {n} left the harbour before the fog came in." for n in range(400))
    Path("a.md").write_text(f"# Rumours\n\n{body}")
    assert server.cli(*command, "a.md").code == 0
    shown = [json.dumps(request["messages"]) for request in server.requests]
    reads = [text for text in shown if text.count("Trawler") > 30]
    assert len(reads) > 1
    assert all("Rumours" in text for text in reads)

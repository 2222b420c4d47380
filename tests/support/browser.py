"""A run's report, open in Chromium."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

import telemetry
from agent_turn import AgentTurnError


@pytest.fixture
def browse(tmp_path):
    """`browse(run)` opens its report. Any script error, refusal by the policy or fetch fails."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    quiet = ["background-networking", "component-update", "sync", "quic", "gpu"]
    flags = [*(f"--disable-{name}" for name in quiet), "--host-resolver-rules=MAP * ~NOTFOUND"]
    trouble = []

    def open_report(run, **options):
        with contextlib.suppress(AgentTurnError, ValueError):
            run.wait()
        url = telemetry.report(run, tmp_path / "report.html", **options).as_uri()
        page.on("request", lambda request: request.url == url or trouble.append(request.url))
        page.goto(url)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_page(offline=True)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        open_report.trouble, open_report.page = trouble, page
        yield open_report
        browser.close()
    assert not trouble

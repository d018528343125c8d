"""A headless Chromium in which to visit consoles."""

import shutil

import pytest
from console_outages import Outage
from console_steps import start_console
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def chromium():
    """Playwright has an event loop running, so it must not outlive its module's tests."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need `chromium` on the PATH"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def visit(zone, chromium):
    """Opens a home's console. The test fails if a page throws, breaks its policy or calls another server."""
    context, faults = chromium.new_context(locale="en-US"), []
    context.set_default_timeout(PATIENCE_MS)

    def open_page(home, *words):
        server, page = start_console(zone, home, *words), context.new_page()
        own = (f"http://{server.address}/", f"blob:http://{server.address}/")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.server = server
        page.goto(server.url)
        return page

    yield open_page
    context.close()
    assert faults == []


@pytest.fixture(params=["stopped", "frozen", "unanswered"])
def outage(request, zone):
    """Runs the test for each way in which the broker can be away."""
    outage = Outage(zone, request.param)
    yield outage
    outage.proxy.close()


@pytest.fixture
def vitals(zone):
    """A topic that alice may publish to, and bob may read."""
    zone.add("alice", "bob")
    zone.run("hq", "topic", "create", "vitals")
    zone.run("hq", "grant", "vitals", "alice", "--publish")
    zone.run("hq", "grant", "vitals", "bob", "--subscribe")

"""The console's outbox in Chromium: what the page says of a send, beside what a reader gets."""

import json
import random
from contextlib import suppress
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from conftest import eventually
from console_outages import Outage, Proxy
from console_steps import card, go, press
from playwright.sync_api import expect

pytest_plugins = ["console_fixtures"]


def row(page, title):
    return card(page, "Outbox").get_by_role("listitem").filter(has_text=title)


def state(page, title):
    return row(page, title).locator(".chip")


def text_box(page):
    return page.get_by_label("Message", exact=True)


def open_form(visit, *words):
    page = visit("alice", *words)
    expect(page.get_by_role("button", name="Send", exact=True)).to_be_visible()
    return page


def send(page, text):
    text_box(page).fill(text)
    press(page, "Send")
    expect(text_box(page)).to_have_value("")


def send_files(page, files):
    chosen = [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
    page.locator("input[type=file]").set_input_files(chosen)


def send_reading(page, value):
    page.get_by_role("textbox", name="drops").fill(str(value))
    press(page, "Send")
    expect(page.get_by_role("textbox", name="drops")).to_have_value("")


def received(zone):
    return zone.run("bob", "sub", "vitals", "--no-follow").stdout.decode().splitlines()


def total(zone):
    windows = zone.run("bob", "sub", "load", "--no-follow", "--format", "json").stdout
    return sum(json.loads(line)["sum"]["drops"] for line in windows.splitlines())


def ask(page, route, body=None):
    """Calls the page's console without the browser, so a proxy's thread may do it too."""
    headers = {"Authorization": f"Bearer {page.server.token}"}
    request = Request(f"http://{page.server.address}/api/outbox/{route}", json.dumps(body).encode(), headers)
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)


def count_waiting(page):
    return sum(send["state"] == "waiting" for send in ask(page, "list"))


def has_left(page):
    """A function that tells whether a send is on its way to the broker."""
    return lambda: any(send["is_in_doubt"] for send in ask(page, "list"))


def kill(page):
    page.server.kill()
    page.server.wait()


@pytest.fixture
def load(zone):
    """An aggregate topic that alice may publish to, and bob may read."""
    zone.add("alice", "bob")
    shape = ["--fields", "drops", "--range", "drops=0..1000", "--window", "1s", "--min-publishers", "1"]
    zone.run("hq", "topic", "create", "load", "--lock", "aggregate", *shape)
    zone.run("hq", "grant", "load", "alice", "--publish")
    zone.run("hq", "grant", "load", "bob", "--subscribe")


@pytest.fixture
def lost_answers(zone):
    outage = Outage(zone, "unanswered")
    yield outage
    outage.proxy.close()


class Detour(Proxy):
    """Keeps back what callers send from the moment that `holds()`, to let a request arrive late."""

    def __init__(self, target):
        self.holds = lambda: False
        self.held = {}
        super().__init__(target)

    def catch_request(self):
        """Waits for a request with a lattice ciphertext, and returns a function that delivers it."""
        sizes = [0]

        def is_whole():
            sizes.append(max(map(len, list(self.held.values())), default=0))
            return sizes[-1] > 10_000 and sizes[-10:] == sizes[-1:] * 10

        eventually(is_whole)
        sink, request = max(list(self.held.items()), key=lambda item: len(item[1]))
        return lambda: sink.sendall(request)

    def _pass(self, source, sink, is_answer):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not is_answer and (self.held or self.holds()):
                    self.held[sink] = self.held.get(sink, b"") + data
                else:
                    sink.sendall(data)


@pytest.fixture
def detour(zone):
    detour = Detour(zone.broker.address)
    yield detour
    detour.close()


def test_texts_and_files_outlast_an_outage_a_change_of_page_and_a_reload(zone, vitals, visit, outage):
    alice = open_form(visit, *outage.words)
    outage.begin(has_left(alice))
    send(alice, "first")
    send(alice, "second")
    large = random.randbytes(400_000).hex()
    send_files(alice, {"scan.dcm": large.encode(), "note.txt": b"third"})
    eventually(lambda: count_waiting(alice) == 4)
    go(alice, "Requests")
    alice.reload()
    expect(state(alice, "")).to_have_text(["Waiting"] * 4)
    if outage.kind == "unanswered":
        expect(row(alice, "first")).to_contain_text("unknown whether it is stored")
        assert received(zone) == ["first"]

    outage.end()
    expect(card(alice, "Outbox")).to_contain_text("4 stored")
    press(alice, "Show all")
    for seq, title in enumerate(["first", "second", "scan.dcm", "note.txt"], 1):
        expect(row(alice, title)).to_contain_text(f"Stored as message {seq}")
    assert received(zone) == ["first", "second", large, "third"]
    press(alice, "Clear finished")
    expect(card(alice, "Outbox")).to_be_hidden()


def test_readings_in_an_outage_are_checked_at_once_and_count_once(zone, load, visit, outage):
    alice = open_form(visit, *outage.words)
    outage.begin(has_left(alice))
    send_reading(alice, 1)
    send_reading(alice, 20)
    drops = alice.get_by_role("textbox", name="drops")
    drops.fill("5000")
    press(alice, "Send")
    expect(card(alice, "Send a reading").get_by_role("alert")).to_contain_text("out of the range")
    expect(drops).to_have_value("5000")
    send_reading(alice, 300)
    press(alice, "Cancel: drops 300")
    expect(state(alice, "")).to_have_text(["Waiting", "Waiting", "Cancelled"])
    drops.fill("7")
    if outage.kind == "unanswered":
        eventually(lambda: total(zone) == 1)

    outage.end()
    expect(card(alice, "Outbox")).to_contain_text("2 stored")
    eventually(lambda: total(zone) >= 21)
    assert total(zone) == 21
    alice.reload()
    expect(drops).to_have_value("7")


def test_a_reading_in_doubt_counts_once_after_a_restart(zone, load, visit, lost_answers):
    alice = open_form(visit, *lost_answers.words)
    lost_answers.begin(has_left(alice))
    send_reading(alice, 1)
    send_reading(alice, 20)
    eventually(lambda: total(zone) == 1)
    kill(alice)

    expect(card(open_form(visit), "Outbox")).to_contain_text("2 stored")
    eventually(lambda: total(zone) >= 21)
    assert total(zone) == 21


def test_a_cancel_prevents_delivery_or_says_that_it_is_too_late(zone, vitals, visit, outage):
    alice = open_form(visit, *outage.words)
    send(alice, "before")
    expect(state(alice, "before")).to_have_text("Stored")
    outage.begin(has_left(alice))
    send_files(alice, {"note.txt": b"regretted"})
    is_stored = outage.kind == "unanswered"
    if is_stored:
        eventually(lambda: "regretted" in received(zone))
    row(alice, "note.txt").get_by_role("button", name="Cancel").click()
    expect(state(alice, "note.txt")).to_have_text("Cancelling" if is_stored else "Cancelled")

    outage.end()
    send(alice, "after")
    expect(state(alice, "after")).to_have_text("Stored")
    if is_stored:
        expect(row(alice, "note.txt")).to_contain_text("Too late to cancel: stored as message 2")
    assert received(zone) == (["before", "regretted", "after"] if is_stored else ["before", "after"])


@pytest.mark.parametrize("overtakes", [True, False])
def test_a_cancel_that_overtakes_a_text_shuts_it_out(zone, vitals, visit, detour, overtakes):
    alice = open_form(visit, "--broker", detour.address)
    detour.holds = has_left(alice)
    send(alice, "regretted")
    deliver = detour.catch_request()
    press(alice, "Cancel: regretted")
    expect(state(alice, "regretted")).to_have_text("Cancelling")
    kill(alice)
    if not overtakes:
        deliver()
        eventually(lambda: received(zone))

    alice = open_form(visit)
    expect(state(alice, "regretted")).to_have_text("Cancelled" if overtakes else "Too late")
    if overtakes:
        deliver()
    send(alice, "after")
    expect(state(alice, "after")).to_have_text("Stored")
    assert received(zone) == (["after"] if overtakes else ["regretted", "after"])


def test_a_cancel_that_overtakes_a_reading_leaves_it_unknown(zone, load, visit, detour):
    alice = open_form(visit, "--broker", detour.address)
    detour.holds = has_left(alice)
    send_reading(alice, 7)
    deliver = detour.catch_request()
    press(alice, "Cancel: drops 7")
    expect(state(alice, "drops")).to_have_text("Cancelling")
    kill(alice)

    alice = open_form(visit)
    expect(state(alice, "drops")).to_have_text("Unknown")
    deliver()
    eventually(lambda: total(zone) == 7)
    press(alice, "Check again: drops 7")
    expect(state(alice, "drops")).to_have_text("Too late")


def test_sends_and_drafts_are_sealed_and_outlive_the_console(zone, visit, lost_answers):
    zone.add("alice", "bob")
    attributes = ["--attr", "dept=cardiology,oncology", "--attr", "urgent"]
    zone.run("hq", "topic", "create", "vitals", "--lock", "attribute", *attributes)
    zone.run("hq", "grant", "vitals", "alice", "--publish")
    zone.run("hq", "grant", "vitals", "bob", "--subscribe", "--policy", "urgent")
    alice = open_form(visit, *lost_answers.words)
    alice.get_by_label("Subject").fill("private/subject")
    alice.get_by_label("dept").select_option("oncology")
    alice.get_by_label("urgent").check()
    text_box(alice).fill("private")
    go(alice, "Requests")
    go(alice, "vitals")
    expect(text_box(alice)).to_have_value("private")
    text_box(alice).fill("private text")
    alice.reload()
    expect(text_box(alice)).to_have_value("private text")

    lost_answers.begin(has_left(alice))
    send(alice, "private text")
    send_files(alice, {"private.txt": b"private file"})
    eventually(lambda: count_waiting(alice) == 2)
    text_box(alice).fill("private draft")
    eventually(lambda: "private draft" in str(ask(alice, "draft", {"topic": "vitals"})))
    eventually(lambda: received(zone) == ["private text"])
    assert "private" not in alice.evaluate("JSON.stringify([localStorage, sessionStorage])")

    kill(alice)
    files = [path for path in (zone.path / "alice").rglob("*") if path.is_file()]
    assert [path for path in files if b"private" in path.read_bytes()] == []
    text_box(alice).fill("typed for a console that is gone")
    expect(alice.get_by_text("The draft is not kept")).to_be_visible()

    alice = open_form(visit)
    expect(text_box(alice)).to_have_value("private draft")
    expect(alice.get_by_label("Subject")).to_have_value("private/subject")
    press(alice, "Send")
    expect(card(alice, "Outbox")).to_contain_text("3 stored")
    assert received(zone) == ["private text", "private file", "private draft"]


def test_a_draft_is_stored_once_after_a_lost_answer_and_from_two_tabs(zone, vitals, visit):
    alice = open_form(visit)
    alice.evaluate("""() => {
        const real = fetch;
        window.fetch = async (url, options) => {
            const response = await real(url, options);
            if (window.losesAnswers && url.endsWith("/message")) throw new TypeError("lost");
            return response;
        };
    }""")
    text_box(alice).fill("once")
    eventually(lambda: ask(alice, "draft", {"topic": "vitals"}))
    twin = alice.context.new_page()
    twin.goto(alice.server.url)
    expect(text_box(twin)).to_have_value("once")

    alice.evaluate("window.losesAnswers = true")
    press(alice, "Send")
    expect(card(alice, "Send a message").get_by_role("alert")).to_contain_text("unknown whether")
    expect(text_box(alice)).to_have_value("once")
    alice.evaluate("window.losesAnswers = false")
    for page in [alice, twin]:
        press(page, "Send")
        expect(page.get_by_text("does not send it again")).to_be_visible()

    alice.evaluate("window.losesAnswers = true")
    text_box(alice).fill("once more")
    press(alice, "Send")
    expect(state(alice, "once more")).to_have_text("Stored")
    with alice.expect_response("**/outbox/draft") as loaded:
        alice.reload()
    loaded.value.finished()
    expect(state(alice, "once more")).to_have_text("Stored")
    expect(text_box(alice)).to_have_value("")
    assert received(zone) == ["once", "once more"]


def test_a_large_file_holds_up_no_text_and_a_reload_reports_it(zone, vitals, visit):
    alice = open_form(visit)
    network = alice.context.new_cdp_session(alice)
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 200_000}
    network.send("Network.enable")
    network.send("Network.emulateNetworkConditions", slow)
    send_files(alice, {"scan.dcm": bytes(8_000_000), "note.txt": b"behind the scan"})
    expect(row(alice, "scan.dcm").get_by_role("progressbar")).to_be_visible()
    send(alice, "pulse 72")
    expect(row(alice, "pulse 72")).to_contain_text("Stored as message 1")

    warnings = []
    alice.on("dialog", lambda dialog: (warnings.append(dialog.type), dialog.accept()))
    alice.reload()
    for title in ["scan.dcm", "note.txt"]:
        expect(row(alice, title)).to_contain_text("nothing of it was sent")
    assert warnings == ["beforeunload"]
    assert received(zone) == ["pulse 72"]
    assert list((zone.path / "alice/outbox/spool").iterdir()) == []


def test_after_a_revocation_only_what_never_left_has_failed(zone, vitals, visit, lost_answers):
    alice = open_form(visit, *lost_answers.words)
    lost_answers.begin(has_left(alice))
    long_text = "never left " * 20
    for text in ["in doubt", long_text, "unwanted"]:
        send(alice, text)
    eventually(lambda: received(zone))
    zone.run("hq", "revoke", "vitals", "alice")
    lost_answers.end()
    expect(state(alice, "")).to_have_text(["Failed", "Failed", "Unknown"])

    row(alice, "never left").get_by_role("button", name="Show text").click()
    expect(alice.get_by_role("dialog").get_by_role("textbox")).to_have_value(long_text)
    alice.keyboard.press("Escape")
    press(alice, "Discard: unwanted")
    press(alice.get_by_role("dialog"), "Discard")
    zone.run("hq", "grant", "vitals", "alice", "--publish")
    for seq, title in enumerate(["in doubt", "never left"], 1):
        row(alice, title).get_by_role("button", name="Retry").click()
        expect(row(alice, title)).to_contain_text(f"Stored as message {seq}")
    expect(row(alice, "unwanted")).to_have_count(0)
    assert received(zone) == ["in doubt", long_text]


def test_a_text_reaches_a_topic_that_was_made_again_only_when_it_is_retried(
    zone, vitals, visit, lost_answers
):
    alice = open_form(visit, *lost_answers.words)
    lost_answers.begin(has_left(alice))
    send(alice, "in doubt")
    send(alice, "never left")
    eventually(lambda: received(zone))
    zone.run("hq", "topic", "delete", "vitals", "--yes")
    zone.run("hq", "topic", "create", "vitals")
    zone.run("hq", "grant", "vitals", "alice", "--publish")
    zone.run("hq", "grant", "vitals", "bob", "--subscribe")
    lost_answers.end()
    expect(state(alice, "")).to_have_text(["Failed", "Unknown"])
    expect(row(alice, "never left")).to_contain_text("deleted and made again")
    assert received(zone) == []

    press(alice, "Retry: never left")
    expect(state(alice, "never left")).to_have_text("Stored")
    assert received(zone) == ["never left"]

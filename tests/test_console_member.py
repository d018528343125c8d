"""A member's pages, in Chromium."""

import json
import random
import sqlite3
from contextlib import closing

from console_steps import card, go, press
from playwright.sync_api import expect

pytest_plugins = ["console_fixtures"]

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> &amp; `code`'


def rows(page):
    return card(page, "Messages").get_by_role("listitem")


def test_text_sent_by_keyboard_arrives_with_its_sender_and_never_as_markup(zone, vitals, visit):
    alice, bob = visit("alice"), visit("bob")
    expect(card(bob, "Messages").get_by_role("status")).to_have_text("Live")
    expect(card(bob, "Send a message")).to_have_count(0)

    expect(alice.get_by_label("Message", exact=True)).to_be_visible()
    for key in ["Tab", "Enter", "Tab", "Tab"]:  # Skip to the content, and pass "Ask for a grant".
        alice.keyboard.press(key)
    for text, key in [(MARKUP, "Tab"), ("<i>icu</i>", "Enter")]:
        alice.keyboard.insert_text(text)
        alice.keyboard.press(key)
    expect(alice.get_by_text("Stored as message 1")).to_be_visible()

    expect(rows(bob).locator(".sender")).to_contain_text("aliceverified, zone hq")
    expect(rows(bob).locator(".text")).to_have_text(MARKUP)
    expect(rows(bob).locator(".chip")).to_have_text("<i>icu</i>")

    (zone.path / "<b>\u202egpj.exe").write_text("x")
    zone.run("alice", "pub", "vitals", "--file", "<b>\u202egpj.exe", "--header", "<b>=<img>")
    expect(rows(bob).first.locator("bdi")).to_have_text("<b>\ufffdgpj.exe")
    expect(rows(bob).locator("img, b, i, code")).to_have_count(0)
    assert (
        bob.evaluate("() => { try { document.body.innerHTML = 'x' } catch (e) { return e.name } }")
        == "TypeError"
    )


def test_files_are_dropped_or_chosen_and_come_back_whole(zone, vitals, visit):
    alice, bob = visit("alice"), visit("bob")
    drag = alice.evaluate_handle("new DataTransfer()")
    drag.evaluate("drag => drag.items.add(new File(['pulse 72'], 'note.txt'))")
    card(alice, "Send a message").dispatch_event("drop", {"dataTransfer": drag})
    expect(rows(bob)).to_have_count(1)

    files = {"note.txt": b"pulse 72", "scan.dcm": random.randbytes(3_000_000), "empty.txt": b""}
    for name, content in files.items():
        (zone.path / name).write_bytes(content)
    with alice.expect_file_chooser() as chooser:
        press(alice, "Send files…")
    chooser.value.set_files([zone.path / "scan.dcm", zone.path / "empty.txt"])

    # Notices pass, so they are written down as they come.
    bob.evaluate("""() => {
        const tray = document.getElementById("tray");
        window.seen = "";
        const note = () => (seen += tray.querySelector("progress")?.ariaLabel + tray.textContent);
        new MutationObserver(note).observe(tray, { childList: true, subtree: true });
    }""")
    for seq, (name, content) in enumerate(files.items(), 1):
        with bob.expect_download() as download:
            bob.get_by_role("button", name=f"Download message {seq}").press("Enter")
        assert (download.value.suggested_filename, download.value.path().read_bytes()) == (name, content)
        expect(bob.get_by_role("progressbar")).to_have_count(0)
    seen = bob.evaluate("seen")
    assert "Downloading scan.dcm" in seen and "Downloaded scan.dcm: all 2.9 MiB verified" in seen


def test_a_damaged_file_is_not_saved_and_the_feed_outlives_the_broker(zone, vitals, visit):
    zone.run("alice", "pub", "vitals", "--file", "-", input=random.randbytes(2_000_000))
    bob = visit("bob")
    expect(rows(bob)).to_have_count(1)
    zone.broker.kill()
    zone.broker.wait()
    with closing(sqlite3.connect(zone.path / "srv/state.db", isolation_level=None)) as store:
        store.execute("UPDATE chunks SET position = position + 1 WHERE number = 2")
    zone.serve("srv", "broker")
    zone.run("alice", "pub", "vitals", "pulse 72")
    expect(rows(bob).first).to_contain_text("pulse 72")

    with bob.expect_download() as download:
        press(bob, "Download message 1")
    expect(card(bob, "Notices")).to_contain_text("message 1 is incomplete")
    assert download.value.failure()


def test_the_token_leaves_the_address_bar_and_a_page_without_it_shows_nothing(vitals, visit):
    bob = visit("bob")
    expect(bob).to_have_url(f"http://{bob.server.address}/#/topic/vitals")
    bob.reload()
    expect(card(bob, "Messages")).to_be_visible()

    stranger = bob.context.new_page()
    stranger.goto(bob.url)
    expect(stranger.get_by_text("the token is missing")).to_be_visible()
    expect(stranger.locator("body")).not_to_contain_text("bob")


def test_attributes_are_chosen_in_the_form(zone, visit):
    zone.add("alice")
    attributes = ["--attr", "dept=cardiology,oncology", "--attr", "urgent"]
    zone.run("hq", "topic", "create", "records", "--lock", "attribute", *attributes)
    zone.run("hq", "grant", "records", "alice", "--publish", "--subscribe", "--policy", "urgent")
    alice = visit("alice")
    alice.get_by_label("Message", exact=True).fill("ecg")
    alice.get_by_label("dept").select_option("oncology")
    alice.get_by_label("urgent").check()
    press(alice, "Send")
    expect(rows(alice).locator(".chip")).to_have_text(["dept=oncology", "urgent=true"])


def test_readings_become_charts_with_exact_figures(zone, visit):
    large = 2**53 + 1
    zone.add("alice", "bob")
    shape = ["--fields", "packets,drops", "--range", f"packets=0..{large}", "--histogram", "drops=0,10"]
    zone.run(
        "hq",
        "topic",
        "create",
        "load",
        "--lock",
        "aggregate",
        *shape,
        "--window",
        "1s",
        "--min-publishers",
        "1",
    )
    zone.run("hq", "grant", "load", "alice", "--publish")
    zone.run("hq", "grant", "load", "bob", "--subscribe")
    alice, bob = visit("alice"), visit("bob")
    go(alice, "load")
    alice.get_by_label("packets").fill("-1")
    alice.get_by_label("drops").fill("-3")
    press(alice, "Send")
    expect(card(alice, "Send a reading").get_by_role("alert")).to_contain_text("packets")
    alice.get_by_label("packets").fill(str(large))
    press(alice, "Send")

    def chart(title):
        return bob.get_by_role("figure").filter(has_text=title)

    expect(chart("packets, sum").locator("strong")).to_have_text(f"{large:,}")
    expect(chart("drops, sum").locator("strong")).to_have_text("-3")
    expect(chart("drops, histogram").get_by_title("below 0: 1")).to_be_visible()
    expect(bob.get_by_role("cell", name=f"{large:,}")).to_be_visible()
    printed = zone.run("bob", "sub", "load", "--no-follow", "--format", "json").stdout
    assert json.loads(printed)["sum"] == {"packets": large, "drops": -3}


def test_a_window_with_too_few_publishers_shows_as_withheld(zone, visit):
    zone.add("alice", "bob")
    zone.run("hq", "topic", "create", "load", "--lock", "aggregate", "--fields", "drops", "--window", "1s")
    zone.run("hq", "grant", "load", "alice", "--publish")
    zone.run("hq", "grant", "load", "bob", "--subscribe")
    zone.run("alice", "pub", "load", "--values", "drops=3")
    expect(visit("bob").get_by_role("cell")).to_have_text("withheld: fewer than 3 publishers")

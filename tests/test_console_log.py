"""Reading and finding messages in the console, in Chromium."""

import itertools
import random
import re
import signal
import sqlite3
import time
from contextlib import closing
from http.client import HTTPConnection

from conftest import free_address
from console_outages import Proxy
from console_steps import card, go, press
from playwright.sync_api import expect

pytest_plugins = ["console_fixtures"]


def messages(page):
    return card(page, "Messages")


def status(page):
    return messages(page).get_by_role("status")


def texts(page):
    return messages(page).locator(".text")


def remarks(page):
    return messages(page).locator(".remark")


def lines(first, last, word="line"):
    """The texts that `publish` sends, newest first."""
    return [f"{word} {number}" for number in range(last, first - 1, -1)]


def publish(zone, first, last, *words, word="line", home="alice"):
    text = "\n".join(reversed(lines(first, last, word)))
    zone.run(home, "pub", "vitals", "--lines", *words, input=text.encode())


def create(zone, *words, reader=()):
    """Makes the topic `vitals`, with `reader` as the terms of bob's grant."""
    zone.run("hq", "topic", "create", "vitals", *words)
    zone.run("hq", "grant", "vitals", "alice", "--publish")
    zone.run("hq", "grant", "vitals", "bob", "--subscribe", *reader)


def go_to(page, query):
    page.evaluate("query => { location.hash = `#/topic/vitals?${query}` }", query)


def enter(page, label, text):
    box = messages(page).get_by_label(label, exact=True)
    box.fill(text)
    box.press("Enter")


def expect_miss(page, number, why):
    enter(page, "Go to number", number)
    expect(messages(page).get_by_role("alert").last).to_contain_text(f"cannot be shown: {why}")


def expect_query(page, query):
    expect(page).to_have_url(re.compile(re.escape(f"#/topic/vitals{query}") + "$"))


def test_an_outage_shows_and_both_a_feed_and_a_new_page_recover(zone, vitals, outage, visit):
    publish(zone, 1, 130)
    following = visit("bob", *outage.words)
    opening = following.context.new_page()
    opening.goto(following.server.url)
    expect(status(opening)).to_have_text("Live")
    expect(status(following)).to_have_text("Live")

    outage.begin()
    go_to(opening, "q=line")
    expect(status(following)).to_contain_text("No answer since")
    expect(texts(following)).to_have_text(lines(31, 130))
    expect(messages(opening)).to_contain_text("This page cannot be loaded")
    expect(messages(opening).locator(".empty, .message")).to_have_count(0)

    outage.end()
    publish(zone, 131, 131)
    for page in [following, opening]:
        expect(texts(page)).to_have_text(lines(32, 131))
        expect(status(page)).to_have_text("Live")
        expect(messages(page).locator(".problem")).to_have_count(0)


def test_the_state_is_unknown_while_the_console_is_away(zone, vitals, visit):
    publish(zone, 1, 1)
    bob = visit("bob")
    expect(status(bob)).to_have_text("Live")
    bob.server.send_signal(signal.SIGSTOP)
    expect(status(bob)).to_have_text("Unknown")
    bob.server.send_signal(signal.SIGCONT)
    expect(status(bob)).to_have_text("Live")

    press(bob, "Pause")
    publish(zone, 2, 2)
    expect(status(bob)).to_have_text("Paused")
    bob.route("**/api/log/feed", lambda route: route.abort())
    press(bob, "Resume")
    expect(status(bob)).to_have_text("Unknown")
    expect(texts(bob)).to_have_text(lines(1, 1))
    bob.unroute("**/api/log/feed")
    expect(status(bob)).to_have_text("Live")
    expect(texts(bob)).to_have_text(lines(1, 2))


def test_a_relay_that_has_lost_its_source_is_not_live(zone, vitals, visit):
    zone.run("hq", "authority", "new-broker", "relay", "--relay")
    relay = zone.serve("relay", "broker", "--listen", free_address())
    publish(zone, 1, 1)
    bob = visit("bob", "--broker", relay.address)
    go(bob, "vitals")
    expect(texts(bob)).to_have_text(lines(1, 1))
    expect(status(bob)).to_have_text("Live")
    zone.broker.kill()
    zone.broker.wait()
    expect(status(bob)).to_have_text("Copy not current")
    zone.serve("srv", "broker")
    expect(status(bob)).to_have_text("Live")


def test_pages_hold_100_readable_messages_however_sparse(zone, visit):
    zone.add("alice", "bob")
    create(zone, "--lock", "attribute", "--attr", "urgent", reader=["--policy", "urgent"])
    publish(zone, 1, 150, "--attr", "urgent")
    publish(zone, 1, 1000, word="withheld")
    publish(zone, 151, 230, "--attr", "urgent")
    publish(zone, 1, 500, word="withheld")
    bob = visit("bob")
    expect(texts(bob)).to_have_text(lines(131, 230))
    for name, first, last in [
        ("Earlier", 31, 130),
        ("Earlier", 1, 30),
        ("Later", 31, 130),
        ("Later", 131, 230),
    ]:
        press(bob, name)
        expect(texts(bob)).to_have_text(lines(first, last))
    press(bob, "Later")
    expect(messages(bob)).to_contain_text("No later messages that you may read")

    bob.go_back()
    bob.go_back()
    expect_query(bob, "?after=30")
    bob.reload()
    expect(texts(bob)).to_have_text(lines(31, 130))
    bob.go_forward()
    expect(texts(bob)).to_have_text(lines(131, 230))
    expect_miss(bob, "1,000", "it is outside your grant")


def test_a_grant_of_one_publisher_without_history_shows_just_that(zone, visit):
    zone.add("alice", "bob", "carol")
    zone.run("hq", "topic", "create", "vitals", "--per-publisher-keys")
    zone.run("hq", "grant", "vitals", "alice", "carol", "--publish")
    publish(zone, 1, 1000, word="old")
    zone.run("hq", "grant", "vitals", "bob", "--subscribe", "--publishers", "alice", "--history", "none")
    publish(zone, 1, 3)
    publish(zone, 1, 200, word="other", home="carol")
    bob = visit("bob")
    expect(texts(bob)).to_have_text(lines(1, 3))
    expect(remarks(bob)).to_have_text(["Not grantedYour grant does not cover numbers 1 to 1,000."])
    expect(bob.get_by_role("button", name="Earlier", exact=True)).to_be_disabled()
    expect_miss(bob, "5", "it is older than your grant")

    zone.run("hq", "revoke", "vitals", "bob")
    bob.go_back()
    expect(bob.get_by_text("Your access to this topic has ended").first).to_be_visible()


def test_expired_and_rejected_numbers_are_reported_also_in_a_search(zone, vitals, visit):
    publish(zone, 1, 300)
    publish(zone, 301, 302)
    zone.run("hq", "topic", "set", "vitals", "--retain", "1B")
    zone.run("bob", "sub", "vitals", "--no-follow")
    zone.run("hq", "topic", "set", "vitals", "--retain", "unlimited")
    publish(zone, 303, 303)
    publish(zone, 304, 304)
    zone.broker.kill()
    zone.broker.wait()
    with closing(sqlite3.connect(zone.path / "srv/state.db", isolation_level=None)) as store:
        store.execute("DELETE FROM batches WHERE seq = 303")
    zone.serve("srv", "broker")
    bob = visit("bob")
    enter(bob, "Search", "304")
    expect(texts(bob)).to_have_text(["line 304"])
    expect(remarks(bob)).to_contain_text(["Skipped number 303", "Retention has removed numbers 1 to 30"])
    expect(messages(bob)).to_contain_text("Tampering or damage")
    expect_miss(bob, "7", "it has expired")
    expect_miss(bob, "303", "it has failed its checks")


def test_a_feed_goes_on_after_a_restore_and_pages_over_the_jump(zone, vitals, visit):
    zone.run("alice", "pub", "vitals", "kept")
    zone.run("srv", "store", "copy", "srv", "backup")
    zone.run("alice", "pub", "vitals", "lost")
    bob = visit("bob")
    expect(texts(bob)).to_have_text(["lost", "kept"])
    expect(status(bob)).to_have_text("Live")
    zone.restore("backup")
    zone.run("alice", "pub", "vitals", "new")
    expect(texts(bob)).to_have_text(["new", "lost", "kept"])
    expect(remarks(bob)).to_contain_text(["skipped numbers 3 to"])
    bob.reload()
    expect(texts(bob)).to_have_text(["new", "kept"])
    expect(remarks(bob)).to_contain_text(["skipped numbers 2 to"])
    expect_miss(bob, "2", "a restore has skipped that number")


def test_a_topic_that_is_made_again_replaces_the_old_one(zone, vitals, visit):
    def make_again(*words):
        zone.run("hq", "topic", "delete", "vitals", "--yes")
        create(zone, *words)

    publish(zone, 1, 3, word="first")
    with closing(Proxy(zone.broker.address)) as proxy:
        bob = visit("bob", "--broker", proxy.address)
        expect(status(bob)).to_have_text("Live")
        proxy.drop_answers()
        make_again()
        publish(zone, 1, 5, word="second")
        proxy.mend()
        expect(texts(bob)).to_have_text(lines(1, 5, "second"))
        expect(status(bob)).to_have_text("Live")

        make_again("--lock", "aggregate", "--fields", "drops")
        expect(card(bob, "Totals").get_by_role("status")).to_have_text("Live")
        expect(messages(bob)).to_have_count(0)


def test_a_search_finds_every_part_and_filters_live_messages(zone, vitals, visit):
    (zone.path / "Needle.dcm").write_bytes(b"\xff")
    zone.run("alice", "pub", "vitals", "x" * 10_000 + " a NEEDLE <b>here", "--subject", "icu/bed-1/pulse")
    zone.run("alice", "pub", "vitals", "--file", "Needle.dcm")
    zone.run("alice", "pub", "vitals", "by subject", "--subject", "ward/needle")
    zone.run("alice", "pub", "vitals", "by header", "--header", "tool=neeDle")
    zone.run("alice", "pub", "vitals", "--file", "-", input=b"needle" * 100_000)
    publish(zone, 1, 300)
    bob = visit("bob")
    marks = messages(bob).locator("mark")
    enter(bob, "Search", "needle")
    expect(marks).to_have_text(["neeDle", "needle", "Needle", "NEEDLE"])
    expect(texts(bob).last).to_have_text(re.compile(r"^…x+ a NEEDLE <b>here$"))
    expect(messages(bob).get_by_text("large files and texts, over 512 KiB, are not searched")).to_be_visible()

    enter(bob, "Subject filter", "icu/+/pulse")
    expect_query(bob, "?q=needle&subject=icu%2F%2B%2Fpulse")
    bob.reload()
    expect(marks).to_have_text(["NEEDLE"])
    expect(status(bob)).to_have_text("Live")
    zone.run("alice", "pub", "vitals", "needle", "--subject", "ward/bed-2/pulse")
    zone.run("alice", "pub", "vitals", "hay", "--subject", "icu/bed-2/pulse")
    zone.run("alice", "pub", "vitals", "NeedlE", "--subject", "icu/bed-2/pulse")
    expect(marks).to_have_text(["NeedlE", "NEEDLE"])

    enter(bob, "Subject filter", "icu/#/pulse")
    expect(messages(bob)).to_contain_text("is not a filter")
    expect(messages(bob).locator(".empty, .message")).to_have_count(0)
    press(bob, "Clear")
    expect_query(bob, "")
    enter(bob, "Search", "ALICE")
    expect(marks).to_have_text(["alice"] * 100)
    enter(bob, "Search", "nowhere")
    expect(messages(bob)).to_contain_text("No message matches")


def test_a_long_search_shows_its_progress_and_stops_at_the_broker_too(zone, vitals, visit):
    bulk = b"\n".join(random.randbytes(50_000).hex().encode() for _ in range(300))
    zone.run("alice", "pub", "vitals", "--lines", input=bulk)
    publish(zone, 1, 100)
    zone.broker.kill()
    zone.broker.wait()
    metrics = free_address()
    zone.serve("srv", "broker", "--metrics", metrics)

    def await_subscribers(count):
        for _ in range(600):
            with closing(HTTPConnection(metrics)) as connection:
                connection.request("GET", "/metrics")
                if f"subscribers {count}\n" in connection.getresponse().read().decode():
                    return
            time.sleep(0.1)
        raise AssertionError(f"the broker does not have {count} subscribers")

    with closing(Proxy(zone.broker.address)) as proxy:
        bob = visit("bob", "--broker", proxy.address)
        expect(status(bob)).to_have_text("Live")
        # The proxy passes 64 KiB at a time at most, so the search hangs within the large messages.
        answers = itertools.count()
        proxy.drop_answers(lambda: next(answers) > 100)
        enter(bob, "Search", "line 100")
        expect(messages(bob)).to_contain_text(re.compile(r"Looked at \d+ of 400 messages, and found 1\."))
        await_subscribers(1)
        press(bob, "Stop")
        expect(messages(bob)).to_contain_text("in numbers 301 to 400. The rest has not been looked at.")
        await_subscribers(0)
        proxy.mend()
        press(bob, "Earlier")
        expect_query(bob, "?q=line+100&before=301")
        expect(messages(bob)).to_contain_text("No earlier message matches")


def test_a_jump_marks_its_message_and_a_phone_clips_nothing(zone, vitals, visit):
    publish(zone, 1, 1300, "--subject", "s" * 200, "--header", "k=" + "v" * 200)
    bob = visit("bob")
    bob.set_viewport_size({"width": 360, "height": 700})
    marked = messages(bob).locator("[aria-current]")
    enter(bob, "Go to number", "1,234")
    expect(texts(bob)).to_have_text(lines(1184, 1283))
    expect(marked).to_contain_text("line 1234")
    expect(marked).to_be_focused()
    expect(marked).to_be_in_viewport()

    bob.get_by_role("link", name="#1200").press("Enter")
    expect_query(bob, "?at=1200")
    expect(marked).to_contain_text("line 1200")
    enter(bob, "Go to number", "#17")
    expect(marked).to_contain_text("line 17")
    expect_miss(bob, "1301", "it is past the end of the log, which is at number 1,300")
    expect(texts(bob)).to_have_text(lines(1201, 1300))
    enter(bob, "Go to number", "1.5")
    expect(messages(bob)).to_contain_text("give a whole number")
    overhanging = """card => [...card.querySelectorAll("*")]
        .filter(it => it.getBoundingClientRect().right > innerWidth).map(it => it.outerHTML)"""
    assert messages(bob).evaluate(overhanging) == []

    go_to(bob, "before=soon")
    expect(messages(bob)).to_contain_text("the address has no number after before=")
    press(bob, "Newest")
    expect(status(bob)).to_have_text("Live")


def test_windows_are_paged_and_marked_like_messages(zone, visit):
    zone.add("alice", "bob")
    create(zone, "--lock", "aggregate", "--fields", "drops", "--window", "1s", "--min-publishers", "1")
    bob = visit("bob")
    totals = card(bob, "Totals")
    numbers = totals.get_by_role("link")
    expect(totals).to_contain_text("No windows yet")
    for count in [1, 2]:
        zone.run("alice", "pub", "vitals", "--values", "drops=3")
        expect(numbers).to_have_count(count)
    go_to(bob, "before=2")
    expect(numbers).to_have_text(["#1"])
    press(bob, "Later")
    expect(numbers).to_have_text(["#2"])
    numbers.click()
    expect(numbers).to_have_text(["#2", "#1"])
    expect(totals.locator("[aria-current]")).to_have_text("#2")

"""What a member is told of its access and its requests, in Chromium."""

import sqlite3
from contextlib import closing

from conftest import eventually
from console_steps import card, confirm, fill, go, press, start_console
from playwright.sync_api import expect

pytest_plugins = ["console_fixtures"]


def test_a_member_is_told_of_a_revocation_that_it_did_not_watch_until_it_dismisses_that(zone, vitals, visit):
    zone.run("bob", "sub", "vitals", "--no-follow")
    zone.run("hq", "revoke", "vitals", "bob")
    bob = visit("bob")
    expect(card(bob, "Your access to vitals has ended")).to_contain_text("You may no longer read")

    zone.broker.kill()
    zone.broker.wait()
    bob = visit("bob")
    go(bob, "Topics")
    expect(card(bob, "Topics")).to_contain_text("knows of no grant of yours")
    press(bob, "Dismiss the notice on vitals")
    expect(card(bob, "Your access to vitals has ended")).to_have_count(0)
    bob = visit("bob")
    expect(card(bob, "No answer from the broker")).to_be_visible()
    expect(card(bob, "Your access to vitals has ended")).to_have_count(0)


def test_a_narrowed_approval_and_its_end_show_as_they_are(zone, visit):
    zone.add("bob")
    zone.run("hq", "topic", "create", "records", "--lock", "attribute", "--attr", "urgent", "--attr", "own")
    zone.run("bob", "request", "records", "--policy", "true")
    zone.run("hq", "requests", "approve", "bob", "--policy", "urgent")
    bob = visit("bob")
    go(bob, "Requests")
    requests = card(bob, "Your requests")
    expect(requests).to_contain_text("Granted: subscribe (policy urgent)")
    expect(requests.get_by_role("listitem").locator(".chip")).to_have_text("approved on other terms")

    zone.run("hq", "revoke", "records", "bob")
    expect(requests.get_by_role("listitem").locator(".chip")).to_have_text("ended")
    expect(card(bob, "Your access to records has ended")).to_be_visible()
    press(bob, "Dismiss the notice on records")
    zone.run("hq", "grant", "records", "bob", "--subscribe", "--policy", "urgent and own")
    narrowed = card(bob, "Your access to records has been narrowed")
    expect(narrowed).to_contain_text("You now read what meets urgent and own")


def test_a_member_who_is_removed_is_told_who_must_act(zone, vitals, visit):
    bob = visit("bob")
    expect(bob.locator("#connection")).to_have_text("Connected")
    zone.run("hq", "member", "remove", "bob")
    expect(card(bob, "The broker refuses this home")).to_contain_text("Who must act: the authority of hq")
    expect(bob.locator("#connection")).to_have_text("Not connected")


def test_an_impossible_request_is_refused_at_once_and_a_possible_one_can_be_withdrawn(zone, vitals, visit):
    alice = visit("alice")
    go(alice, "Requests")
    press(alice, "Ask for a grant…")
    for topic, policy, cause in [("vitalz", "", "no topic vitalz"), ("vitals", "urgent", "no policy")]:
        fill(alice, Topic=topic, Policy=policy)
        press(alice, "Ask")
        expect(alice.get_by_role("dialog").get_by_role("alert")).to_contain_text(cause)
    assert b"alice" not in zone.run("hq", "requests", "list").stdout

    fill(alice, Policy="")
    confirm(alice, "Ask")
    assert b"alice" in zone.run("hq", "requests", "list").stdout
    press(alice, "Withdraw the request to read vitals")
    confirm(alice, "Withdraw")
    expect(card(alice, "Your requests")).to_contain_text("You have asked for nothing yet")
    assert b"alice" not in zone.run("hq", "requests", "list").stdout


def test_a_request_that_a_grant_has_met_is_approved_and_does_not_come_back(zone, vitals, visit):
    zone.run("alice", "request", "vitals")
    zone.run("hq", "grant", "vitals", "alice", "--subscribe")
    alice = visit("alice")
    go(alice, "Requests")
    state = card(alice, "Your requests").get_by_role("listitem").locator(".chip")
    expect(state).to_have_text("approved")

    start_console(zone, "hq")
    with closing(sqlite3.connect(zone.path / "srv/state.db")) as store:
        eventually(lambda: store.execute("SELECT approved FROM mail").fetchall() == [(1,)])
    zone.run("hq", "revoke", "vitals", "alice", "--subscribe")
    expect(state).to_have_text("ended")
    assert b"alice" not in zone.run("hq", "requests", "list").stdout

"""The authority's pages on access and requests, in Chromium."""

import json
import re

from console_steps import card, cells, confirm, fill, go, press
from playwright.sync_api import expect

pytest_plugins = ["console_fixtures"]

DATE = r"\w{3} \d+, \d{4}, \d+:\d\d\s[AP]M"


def test_a_grant_and_a_revocation_by_keyboard_are_in_force(zone, vitals, visit):
    zone.add("carol")
    zone.run("alice", "pub", "vitals", "pulse 72")
    hq = visit("hq")
    expect(cells(hq, "Members", "alice")).to_have_text(["–", "vitals", "–"])
    go(hq, "vitals")
    hq.get_by_role("button", name="Grant…").press("Enter")
    hq.keyboard.insert_text("carol")
    hq.keyboard.press("Enter")
    expect(cells(hq, "Access", "carol")).to_have_text(
        ["–", re.compile(f"^everythinggranted {DATE}$"), "Revoke…"]
    )
    expect(hq.get_by_role("button", name="Grant…")).to_be_focused()
    assert zone.run("carol", "sub", "vitals", "--no-follow").stdout == b"pulse 72\n"

    hq.get_by_role("button", name="Revoke carol").press("Enter")
    expect(hq.get_by_role("dialog")).to_contain_text("Revoke carol on vitals")
    hq.keyboard.press("Enter")
    expect(hq.get_by_role("dialog")).to_have_count(0)
    expect(cells(hq, "Access", "carol")).to_have_count(0)
    zone.run("carol", "sub", "vitals", "--no-follow", status=3)

    behind = card(hq, "1 publisher yet to confirm the last revocation")
    expect(behind).to_contain_text("alice")
    zone.run("alice", "pub", "vitals", "pulse 80")
    expect(behind).to_have_count(0)


def test_teams_policies_and_fields_are_granted_and_shown(zone, visit):
    zone.add("bob", "carol")
    zone.run("hq", "team", "add", "nurses", "carol")
    zone.run("hq", "topic", "create", "records", "--lock", "attribute", "--attr", "urgent")
    zone.run("hq", "topic", "create", "load", "--lock", "aggregate", "--fields", "packets,drops")
    hq = visit("hq")
    go(hq, "records")
    press(hq, "Grant…")
    fill(hq, Members_or_teams="bob", Policy="urgnet")
    press(hq, "Grant")
    expect(hq.get_by_role("dialog").get_by_role("alert")).to_contain_text("urgnet")
    fill(hq, Policy="urgent")
    confirm(hq, "Grant")

    go(hq, "load")
    press(hq, "Grant…")
    fill(hq, Members_or_teams="@nurses")
    hq.get_by_label("packets").uncheck()
    confirm(hq, "Grant")

    go(hq, "Teams")
    expect(cells(hq, "Teams", "@nurses")).to_have_text(["1 member", "–", "load: only drops"])
    go(hq, "Members")
    expect(cells(hq, "Members", "bob")).to_have_text(["–", "–", "records: what meets urgent"])
    expect(cells(hq, "Members", "carol")).to_have_text(["@nurses", "–", "load: only drops through @nurses"])
    hq.get_by_role("searchbox").fill("rec")
    expect(hq.get_by_role("rowheader")).to_have_text(["bob"])

    zone.run("hq", "grant", "records", "bob", "--subscribe", "--policy", "true", "--history", "none")
    widened = re.compile(f"what meets urgent, and everything published since {DATE}")
    expect(cells(hq, "Members", "bob").last).to_have_text(widened)
    assert b"bob, before epoch 2: what meets urgent" in zone.run("hq", "topic", "info", "records").stdout


def test_a_right_from_a_team_says_so_and_is_revoked_by_leaving_the_team(zone, vitals, visit):
    zone.run("hq", "team", "add", "nurses", "bob")
    zone.run("hq", "grant", "vitals", "@nurses", "--subscribe")
    hq = visit("hq")
    go(hq, "vitals")
    origins = [re.compile(f"^granted {DATE}$"), re.compile(f"^through @nurses since {DATE}$")]
    expect(cells(hq, "Access", "bob").locator(".origin")).to_have_text(origins)
    bob = json.loads(zone.run("hq", "topic", "info", "vitals", "--json").stdout)["access"][-1]
    assert [source["team"] for source in bob["sources"]] == [None, "nurses"]
    press(hq, "Revoke bob")
    press(hq.get_by_role("dialog"), "Revoke")
    expect(hq.get_by_role("dialog").get_by_role("alert")).to_contain_text("bob may read through @nurses")
    hq.get_by_label("Remove bob from @nurses").check()
    confirm(hq, "Revoke")
    expect(card(hq, "Notices")).to_contain_text("removed bob from @nurses")
    expect(card(hq, "Access").get_by_role("rowheader")).to_have_text(["@nurses", "alice"])
    zone.run("bob", "sub", "vitals", "--no-follow", status=3)


def test_the_authority_reads_only_once_it_has_signed_for_that(zone, vitals, visit):
    zone.run("alice", "pub", "vitals", "pulse 72")
    hq = visit("hq")
    go(hq, "vitals")
    expect(card(hq, "Contents")).to_contain_text("does not read this topic")
    press(hq, "Read vitals as the authority")
    confirm(hq, "Sign and read")
    expect(card(hq, "Messages")).to_contain_text("pulse 72")
    expect(cells(hq, "Access", "hq the authority").nth(1)).to_contain_text("everything")


def test_a_request_shows_an_earlier_revocation_and_is_denied_or_approved(zone, vitals, visit):
    zone.run("alice", "pub", "vitals", "pulse 72")
    zone.run("hq", "revoke", "vitals", "bob")
    zone.run("alice", "request", "vitals")
    bob = visit("bob")
    press(bob, "Ask for a grant…")
    fill(bob, Topic="vitals", Note="<b>night shift</b>")
    confirm(bob, "Ask")

    hq = visit("hq")
    go(hq, "Requests")
    expect(card(hq, "Waiting")).to_contain_text("Note: <b>night shift</b>")
    expect(hq.get_by_role("listitem").filter(has_text="revoked before").locator("strong")).to_have_text(
        ["bob", "vitals"]
    )
    press(hq, "Deny alice on vitals")
    fill(hq, Reason="ask your ward")
    confirm(hq, "Deny")
    assert b"denied: ask your ward" in zone.run("alice", "requests", "list").stdout

    press(hq, "Approve bob on vitals")
    hq.get_by_label("Include what was published before").uncheck()
    confirm(hq, "Approve")
    expect(card(hq, "Waiting")).to_contain_text("No request waits")
    zone.run("alice", "pub", "vitals", "pulse 80")
    go(bob, "vitals")
    expect(card(bob, "Messages").locator(".text")).to_have_text(["pulse 80"])

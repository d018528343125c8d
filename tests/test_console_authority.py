"""The authority's pages, in Chromium."""

import shutil

import pytest
from conftest import free_address
from console_steps import card, go, press
from playwright.sync_api import expect

pytest_plugins = ["console_fixtures"]


@pytest.fixture
def vitals(zone):
    zone.add("alice", "bob")
    zone.run("hq", "topic", "create", "vitals")
    zone.run("hq", "grant", "vitals", "alice", "--publish")
    zone.run("alice", "pub", "vitals", "pulse 72")


def cells(page, title, holder):
    header = page.get_by_role("rowheader", name=holder, exact=True)
    return card(page, title).get_by_role("row").filter(has=header).get_by_role("cell")


def confirm(page, verb):
    press(page.get_by_role("dialog"), verb)
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_grant_and_a_revocation_by_keyboard_are_in_force(zone, vitals, visit):
    hq = visit("hq")
    expect(cells(hq, "Members", "alice")).to_have_text(["–", "vitals", "–"])
    go(hq, "vitals")
    hq.get_by_role("button", name="Grant…").press("Enter")
    for key in ["b", "Tab", "Enter"]:
        hq.keyboard.press(key)
    expect(cells(hq, "Access", "bob")).to_have_text(["–", "everything", "Revoke"])
    expect(hq.get_by_role("button", name="Grant…")).to_be_focused()
    assert zone.run("bob", "sub", "vitals", "--no-follow").stdout == b"pulse 72\n"

    hq.get_by_role("button", name="Revoke bob").press("Enter")
    expect(hq.get_by_role("dialog")).to_contain_text("Revoke bob on vitals")
    hq.keyboard.press("Enter")
    expect(hq.get_by_role("dialog")).to_have_count(0)
    expect(cells(hq, "Access", "bob")).to_have_count(0)
    zone.run("bob", "sub", "vitals", "--no-follow", status=3)


def test_a_request_is_denied_and_then_approved(zone, vitals, visit):
    zone.run("alice", "request", "vitals")
    bob = visit("bob")
    press(bob, "Ask for a grant…")
    bob.get_by_label("Topic", exact=True).fill("vitals")
    bob.get_by_label("Note").fill("<b>night shift</b>")
    confirm(bob, "Ask")

    hq = visit("hq")
    go(hq, "Requests")
    expect(card(hq, "Waiting")).to_contain_text("Note: <b>night shift</b>")
    press(hq, "Deny alice on vitals")
    hq.get_by_label("Reason").fill("ask your ward")
    confirm(hq, "Deny")
    assert b"denied: ask your ward" in zone.run("alice", "requests", "list").stdout

    press(hq, "Approve bob on vitals")
    hq.get_by_label("Include what was published before").uncheck()
    confirm(hq, "Approve")
    expect(card(hq, "Waiting")).to_contain_text("No request waits")
    zone.run("alice", "pub", "vitals", "pulse 80")
    go(bob, "vitals")
    expect(card(bob, "Messages").locator(".text")).to_have_text(["pulse 80"])


def test_teams_policies_and_fields_are_granted_and_shown(zone, visit):
    zone.add("bob", "carol")
    zone.run("hq", "team", "add", "nurses", "carol")
    zone.run("hq", "topic", "create", "records", "--lock", "attribute", "--attr", "urgent")
    zone.run("hq", "topic", "create", "load", "--lock", "aggregate", "--fields", "packets,drops")
    hq = visit("hq")
    go(hq, "records")
    press(hq, "Grant…")
    hq.get_by_label("Member or team").select_option("bob")
    hq.get_by_label("Policy").fill("urgnet")
    press(hq, "Grant")
    expect(hq.get_by_role("dialog").get_by_role("alert")).to_contain_text("urgnet")
    hq.get_by_label("Policy").fill("urgent")
    confirm(hq, "Grant")

    go(hq, "load")
    press(hq, "Grant…")
    hq.get_by_label("Member or team").select_option("@nurses")
    hq.get_by_label("packets").uncheck()
    confirm(hq, "Grant")

    go(hq, "Members")
    expect(cells(hq, "Members", "bob")).to_have_text(["–", "–", "records: what meets urgent"])
    expect(cells(hq, "Members", "carol")).to_have_text(["@nurses", "–", "load: only drops"])
    expect(cells(hq, "Teams", "@nurses")).to_have_text(["carol", "–", "load: only drops"])
    hq.get_by_role("searchbox").fill("rec")
    expect(hq.get_by_role("rowheader")).to_have_text(["bob"])


def test_the_authority_reads_only_once_it_has_signed_for_that(vitals, visit):
    hq = visit("hq")
    go(hq, "vitals")
    expect(card(hq, "Contents")).to_contain_text("does not read this topic")
    press(hq, "Read as the authority…")
    confirm(hq, "Sign and read")
    expect(card(hq, "Messages")).to_contain_text("pulse 72")
    expect(cells(hq, "Access", "hq the authority")).to_have_text(["–", "everything", ""])


def test_without_a_broker_a_change_is_said_to_be_saved_but_not_in_force(zone, vitals, visit):
    zone.broker.kill()
    zone.broker.wait()
    hq = visit("hq")
    expect(hq.get_by_text("No answer from the broker")).to_be_visible()
    go(hq, "vitals")
    press(hq, "Revoke alice")
    press(hq.get_by_role("dialog"), "Revoke")
    expect(hq.get_by_role("dialog")).to_contain_text("saved but not yet in force")


def test_the_page_says_how_the_broker_differs_from_the_home(zone, vitals, visit):
    shutil.copytree(zone.path / "hq", zone.path / "copy")
    zone.run("hq", "revoke", "vitals", "alice", "--broker", free_address(), status=1)
    hq = visit("hq")
    expect(hq.locator("#trouble")).to_contain_text("saved but not yet in force")
    zone.run("copy", "topic", "rotate", "vitals")
    expect(hq.locator("#trouble")).to_contain_text("has forked")


def test_zones_and_links_are_drawn_as_messages_flow(zone, visit):
    zone.run("hq", "topic", "create", "vitals", "--hops", "3")
    for upper, lower in [("hq", "clinic"), ("clinic", "lab")]:
        zone.run(lower, "authority", "init", "--zone", lower, "--broker", free_address())
        zone.run(lower, "authority", "new-broker", f"{lower}-srv")
        zone.serve(f"{lower}-srv", "broker")
        zone.run(lower, "link", "offer", "vitals", "--from", f"{upper}/zone.pub", "--out", f"{lower}.offer")
        zone.run(upper, "link", "accept", f"{lower}.offer", "--out", f"{lower}.link")
        zone.run(lower, "link", "import", f"{lower}.link")
    clinic = visit("clinic")
    go(clinic, "Zones")
    drawing = clinic.get_by_role("img", name="clinic and 2 linked zones")
    expect(drawing.locator(".link.good text")).to_have_text(["vitals", "vitals"])
    places = {name.text_content(): name.bounding_box()["x"] for name in drawing.locator(".name").all()}
    assert sorted(places, key=places.get) == ["hq", "clinic", "lab"]
    expect(card(clinic, "Links")).to_contain_text("hq → clinic → lab")

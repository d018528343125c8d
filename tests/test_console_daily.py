"""An operator's daily work with no terminal, in Chromium."""

import json
import re

from console_steps import card, cells, confirm, fill, go, press
from playwright.sync_api import expect

pytest_plugins = ["console_fixtures"]


def listed(zone, *words):
    return json.loads(zone.run("hq", *words, "--json").stdout)


def fingerprint(zone, home):
    return re.search(r"[0-9a-f]{64}", zone.run(home, "whoami").stdout.decode())[0]


def alert(page):
    return page.get_by_role("dialog").get_by_role("alert")


def test_a_card_is_added_with_its_fingerprint_shown_and_then_replaced_and_removed(zone, visit):
    for home, name in [("bob", "bob"), ("carol", "carol"), ("bob2", "bob")]:
        zone.run(home, "join", "hq/zone.pub", "--name", name)
    saved_on_windows = (zone.path / "bob/card.pub").read_text().replace("\n", "\r\n")
    (zone.path / "bob.txt").write_text(saved_on_windows, encoding="utf-16")
    hq = visit("hq")
    press(hq, "Add members…")
    hq.get_by_label("Card files").set_input_files([zone.path / "bob.txt", zone.path / "hq/zone.pub"])
    expect(hq.get_by_role("dialog")).to_contain_text("Cannot use zone.pub")
    press(hq, "Add")
    expect(alert(hq)).to_contain_text("a card that can be read")

    hq.get_by_label("Card files").set_input_files(zone.path / "bob.txt")
    fill(hq, Or_paste_a_card=(zone.path / "carol/card.pub").read_text())
    expect(hq.locator(".fingerprint")).to_have_count(2)
    shown = [digits.replace(" ", "") for digits in hq.locator(".fingerprint").all_inner_texts()]
    assert shown == [fingerprint(zone, "bob"), fingerprint(zone, "carol")]
    hq.get_by_label("that bob has told you").fill(shown[1])
    press(hq, "Add")
    expect(alert(hq)).to_contain_text("does not have the fingerprint")
    hq.get_by_label("that bob has told you").fill(shown[0].upper())
    confirm(hq, "Add")
    assert [member["fingerprint"] for member in listed(zone, "member", "list")] == shown

    hq.get_by_role("link", name="bob", exact=True).click()
    press(hq, "Replace the card…")
    hq.get_by_label("Card file").set_input_files(zone.path / "bob2/card.pub")
    expect(hq.get_by_role("dialog")).to_contain_text("another card has this name")
    confirm(hq, "Replace")
    assert listed(zone, "member", "list")[0]["fingerprint"] == fingerprint(zone, "bob2")
    press(hq, "Remove bob")
    confirm(hq, "Remove")
    expect(hq.get_by_text("The zone has no bob")).to_be_visible()


def test_an_invitee_joins_with_what_the_page_gives_and_is_let_in_from_it(zone, vitals, visit):
    zone.run("hq", "team", "add", "sensors")
    hq = visit("hq")
    go(hq, "Invitations")
    press(hq, "Invite…")
    press(hq, "Add a grant")
    fill(hq, How_many_members="2", For_how_long="3 Days", Teams="Sensors", Topic="VITALS")
    hq.get_by_label("Rights").select_option("publish")
    confirm(hq, "Invite")
    token = hq.get_by_label("Token", exact=True).input_value()
    with hq.expect_download() as download:
        press(hq, "Save zone.pub")
    confirm(hq, "Done")

    zone.run("bed", "join", download.value.path(), "--name", "bed", "--invite", token)
    press(card(hq, "1 invitee waiting to be let in"), "Sync…")
    confirm(hq, "Sync")
    zone.run("bed", "pub", "vitals", "pulse 72")
    row = card(hq, "Invitations").get_by_role("cell")
    expect(row).to_contain_text(["open", "1 of 2", "vitals:publish, @sensors"])
    hq.get_by_role("button", name="Withdraw").click()
    confirm(hq, "Withdraw")
    zone.run("late", "join", "hq/zone.pub", "--name", "late", "--invite", token, status=3)


def test_a_team_is_made_filled_emptied_and_deleted(zone, vitals, visit):
    hq = visit("hq")
    go(hq, "Teams")
    press(hq, "Make a team…")
    fill(hq, Team="nurses", Members="alice")
    confirm(hq, "Save")
    hq.get_by_role("link", name="@nurses").click()
    press(hq, "Add…")
    fill(hq, Members="BOB;")
    confirm(hq, "Save")
    press(hq, "Remove alice from @nurses")
    confirm(hq, "Remove")
    assert listed(zone, "team", "list")[0]["members"] == ["bob"]
    press(hq, "Delete @nurses")
    confirm(hq, "Delete")
    assert listed(zone, "team", "list") == []


def test_topics_of_every_lock_are_created_set_rotated_and_deleted(zone, visit):
    hq = visit("hq")
    go(hq, "Topics")

    def create(name, lock, **values):
        press(hq, "Create a topic…")
        hq.get_by_label("Lock").select_option(lock)
        fill(hq, Name=name, **values)
        confirm(hq, "Create")
        return listed(zone, "topic", "info", name)

    vitals = create("vitals", "delegated", Keep_for="30 days", Keep_at_most="1500000001B", Hops="2")
    assert (vitals["retain_s"], vitals["retain_bytes"], vitals["hops"]) == (30 * 86400, 1500000001, 2)
    assert create("beds", "compact", Expiry="1h")["expiry_s"] == 3600
    records = create("records", "attribute", Attributes="urgent\n\n dept=a,b \n")
    assert records["attributes"] == ["urgent", "dept=a,b"]
    shape = {"Field": "kw", "Lowest": "-5", "Highest": "500", "Buckets_from": "0, 100", "Window": "5 min"}
    load = create("load", "aggregate", **shape, Products="kw * kw")["aggregate"]
    assert load["fields"] == [{"name": "kw", "low": -5, "high": 500, "edges": [0, 100]}]
    assert (load["window_s"], load["products"]) == (300, ["kw*kw"])

    go(hq, "vitals")
    press(hq, "Settings…")
    fill(hq, Keep_for="7")
    press(hq, "Save")
    expect(alert(hq)).to_contain_text("add a unit")
    fill(hq, Keep_for="7d")
    hq.get_by_label("Compress").check()
    confirm(hq, "Save")
    press(hq, "Start a new epoch of vitals")
    confirm(hq, "Rotate")
    vitals = listed(zone, "topic", "info", "vitals")
    assert [vitals[key] for key in ["retain_s", "retain_bytes", "compress", "epoch"]] == [
        604800,
        1500000001,
        "zstd",
        3,
    ]

    press(hq, "Delete…")
    fill(hq, Type_its_name="beds")
    press(hq, "Delete")
    expect(alert(hq)).to_contain_text("nothing was deleted")
    fill(hq, Type_its_name="vitals")
    confirm(hq, "Delete")
    assert [topic["name"] for topic in listed(zone, "topic", "list")] == ["beds", "load", "records"]


def test_the_audit_is_filtered_and_its_filters_are_in_the_address(zone, vitals, visit):
    zone.run("hq", "revoke", "vitals", "bob")
    hq = visit("hq")
    go(hq, "Audit")
    actions = hq.locator(".action")
    hq.get_by_label("Member or @team").fill("BOB")
    expect(actions).to_have_text(["revoke", "grant", "add member"])
    hq.get_by_label("Topic", exact=True).fill("vitals")
    hq.get_by_label("Action", exact=True).select_option("grant")
    expect(actions).to_have_text(["grant"])
    hq.reload()
    expect(actions).to_have_text(["grant"])
    hq.get_by_label("To", exact=True).fill("2020-01-01")
    expect(card(hq, "Entries")).to_contain_text("Nothing matches")
    hq.get_by_label("To", exact=True).fill(hq.evaluate("new Date().toLocaleDateString('sv')"))
    expect(actions).to_have_text(["grant"])
    hq.get_by_label("Member or @team").fill("bop")
    expect(card(hq, "Entries")).to_contain_text("Nothing in the audit concerns bop")


def test_lists_sort_naturally_and_are_filtered_paged_and_whole_at_a_phones_width(zone, visit):
    beds = [f"bed-{number}" for number in range(1, 51)]
    longest = "w" * 64
    names = ["alice", *beds, longest, "Zoe"]
    zone.add(*names)
    zone.run("hq", "topic", "create", "vitals", "--lock", "compact")
    zone.run("hq", "team", "add", longest, longest)
    zone.run("hq", "grant", "vitals", *names, "--publish")
    hq = visit("hq")
    hq.set_viewport_size({"width": 360, "height": 740})
    expect(hq.get_by_role("rowheader")).to_have_text(names[:50])
    hq.get_by_role("link", name="Next page").click()
    expect(hq.get_by_role("rowheader")).to_have_text(names[50:])

    hq.evaluate("location.hash = '#/topic/vitals'")
    hq.get_by_label("Filter Access").fill("BED-4")
    expect(hq.get_by_role("rowheader")).to_have_text(["bed-4", *beds[39:49]])
    hq.reload()
    expect(cells(hq, "Access", "bed-4").last).to_have_text("Revoke…")

    clipped = """() => [...document.querySelectorAll("body :is(a, button, input, select, th, .chip)")]
        .filter((it) => it.getBoundingClientRect().right > innerWidth).map((it) => it.outerHTML)"""
    for path in [
        "topic/vitals?page=2",
        "members?page=2",
        f"member/{longest}",
        f"team/{longest}",
        "topics",
        "audit",
    ]:
        hq.evaluate(f"location.hash = '#/{path}'")
        expect(hq.get_by_role("rowheader").first).to_be_visible()
        assert hq.evaluate(clipped) == [], path

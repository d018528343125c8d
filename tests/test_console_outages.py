"""What the authority's pages say around an outage, in Chromium."""

import fcntl
import json
import shutil
import signal
from pathlib import Path

from conftest import eventually, free_address
from console_steps import card, cells, confirm, fill, go, press, start_console
from playwright.sync_api import expect

pytest_plugins = ["console_fixtures"]

NOT_IN_FORCE = "Saved, but not yet in force"


def test_a_change_is_marked_everywhere_until_the_console_has_pushed_it(zone, vitals, visit, outage):
    zone.add("carol")
    hq = visit("hq", *outage.words)
    go(hq, "vitals")
    expect(hq.locator("#connection")).to_have_text("Connected")
    # The proxy lets the revocation through, and drops the answer to it.
    outage.begin(once=lambda: has_revoked(zone, "bob"))
    press(hq, "Revoke bob")
    press(hq.get_by_role("dialog"), "Revoke")
    hq.keyboard.press("Escape")
    expect(card(hq, "No answer from the broker")).to_contain_text("Who must act: whoever runs the broker")
    expect(hq.locator("#connection")).to_have_text("Not connected")
    zone.run("hq", "grant", "vitals", "carol", "--subscribe", "--broker", free_address(), status=1)

    hq.reload()
    expect(cells(hq, "Access", "bob").nth(1)).to_have_text("revocation not in force")
    expect(cells(hq, "Access", "carol").nth(1)).to_contain_text("grant not in force")
    go(hq, "Members")
    expect(cells(hq, "Members", "bob").last).to_have_text("vitals: revocation not in force")
    go(hq, "Requests")
    expect(card(hq, "Waiting")).to_contain_text("This is unknown")
    expect(card(hq, NOT_IN_FORCE)).to_contain_text("revoke bob on vitals")

    outage.end()
    expect(card(hq, NOT_IN_FORCE)).to_have_count(0)
    expect(hq.locator("#connection")).to_have_text("Connected")
    zone.run("alice", "pub", "vitals", "pulse 80")
    zone.run("bob", "sub", "vitals", "--no-follow", status=3)
    assert zone.run("carol", "sub", "vitals", "--no-follow").stdout == b"pulse 80\n"


def has_revoked(zone, member):
    ended = zone.run(member, "topic", "list", "--json")
    return json.loads(ended.stdout) == []


def test_what_is_removed_stays_listed_until_that_is_in_force(zone, vitals, visit):
    zone.run("hq", "team", "add", "nurses")
    zone.broker.kill()
    zone.broker.wait()
    for words in [
        ("member", "remove", "bob"),
        ("team", "delete", "nurses"),
        ("topic", "delete", "vitals", "--yes"),
    ]:
        zone.run("hq", *words, status=1)
    hq = visit("hq")
    for page, name in [("Members", "bob"), ("Teams", "@nurses"), ("Topics", "vitals")]:
        go(hq, page)
        expect(hq.get_by_role("rowheader").filter(has_text=name)).to_have_text(f"{name} removal not in force")
    card(hq, NOT_IN_FORCE).get_by_role("link", name="Show all").click()
    actions = ["delete topic", "delete team", "remove member", "new epoch", "revoke"]
    expect(hq.locator(".action")).to_have_count(len(actions))
    assert sorted(hq.locator(".action").all_inner_texts()) == sorted(f"{it} not in force" for it in actions)

    zone.broker = zone.serve("srv", "broker")
    expect(card(hq, "Entries")).to_contain_text("Nothing matches")
    zone.run("alice", "pub", "vitals", "pulse 80", status=3)


def test_an_action_whose_dialog_is_closed_shows_its_failure_after_a_reload(zone, vitals, visit):
    hq = visit("hq")
    go(hq, "vitals")
    press(hq, "Grant…")
    fill(hq, Members_or_teams="nobody")
    # Another command has the home's lock, so the action waits for as long as the test likes.
    with (zone.path / "hq/lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        press(hq, "Grant")
        press(hq, "Close")
        expect(card(hq, "Under way: Grant nobody on vitals")).to_be_visible()
        hq.reload()
    failure = card(hq, "Failed: Grant nobody on vitals")
    expect(failure).to_contain_text("no member nobody")
    press(hq, "Dismiss Grant nobody on vitals")
    expect(failure).to_have_count(0)

    hq.server.kill()
    expect(hq.locator("#connection")).to_have_text("Connection unknown")


def test_a_revocation_that_waits_for_a_frozen_broker_is_saved_when_the_console_is_stopped(
    zone, vitals, visit
):
    hq = visit("hq")
    go(hq, "vitals")
    press(hq, "Revoke bob")
    zone.broker.send_signal(signal.SIGSTOP)
    press(hq.get_by_role("dialog"), "Revoke")
    hq.keyboard.press("Escape")
    expect(card(hq, "Under way: Revoke bob on vitals").or_(card(hq, NOT_IN_FORCE)).first).to_be_visible()
    hq.server.terminate()
    hq.server.wait()
    assert "not known to be in force" in hq.server.log.read_text()
    zone.broker.send_signal(signal.SIGCONT)
    start_console(zone, "hq")
    eventually(lambda: has_revoked(zone, "bob"))


def test_a_revocation_stays_marked_while_a_relay_lacks_it(zone, vitals, visit):
    zone.run("hq", "authority", "new-broker", "edge", "--relay", "--lease", "10m")
    relay = zone.serve("edge", "broker", "--listen", "127.0.0.1:0")
    zone.run("bob", "sub", "vitals", "--no-follow", "--broker", relay.address)
    hq = visit("hq")
    go(hq, "vitals")
    relay.send_signal(signal.SIGSTOP)
    press(hq, "Revoke bob")
    press(hq.get_by_role("dialog"), "Revoke")
    press(hq, "Close")
    behind = card(hq, "A revocation is not in force at the relay edge")
    expect(behind).to_contain_text("Who must act: whoever runs edge")
    expect(cells(hq, "Access", "bob").nth(1)).to_have_text("revocation not in force")
    later = visit("hq")
    expect(cells(later, "Members", "bob").last).to_have_text("vitals: revocation not in force")
    relay.send_signal(signal.SIGCONT)
    expect(cells(hq, "Access", "bob")).to_have_count(0)
    expect(behind).to_have_count(0)
    zone.run("bob", "sub", "vitals", "--no-follow", "--broker", relay.address, status=3)


def test_a_brokers_full_disk_shows_until_it_has_room(zone, visit):
    zone.broker.kill()
    zone.broker.wait()
    (zone.path / "small").mkdir()
    script = 'mount -t tmpfs -o size=64m none small && cp -a srv/. small && exec "$@"'
    broker = zone.serve("small", "broker", launcher=["unshare", "-rm", "sh", "-c", script, "sh"])
    hq = visit("hq")
    filler = Path(f"/proc/{broker.pid}/cwd/small/filler")
    filler.write_bytes(bytes(shutil.disk_usage(filler.parent).free - (1 << 20)))
    full = card(hq, "The broker's disk is full")
    expect(full).to_contain_text("Who must act: whoever runs the broker")
    filler.unlink()
    expect(full).to_have_count(0)


def test_a_revocation_on_a_forked_chain_is_not_taken_for_one_in_force(zone, vitals, visit):
    shutil.copytree(zone.path / "hq", zone.path / "copy")
    zone.run("hq", "revoke", "vitals", "bob", "--broker", free_address(), status=1)
    zone.run("copy", "topic", "rotate", "vitals")
    hq = visit("hq")
    expect(card(hq, "The broker has statements that this home lacks")).to_contain_text("has forked")
    expect(card(hq, NOT_IN_FORCE)).to_contain_text("revoke bob on vitals")


def test_a_restore_is_signed_only_when_the_operator_says_so(zone, vitals, visit):
    zone.run("srv", "store", "copy", "srv", "backup")
    zone.run("hq", "revoke", "vitals", "bob")
    zone.broker.kill()
    zone.broker.wait()
    zone.run("hq", "authority", "new-broker", "heir")
    zone.run("heir", "store", "copy", "backup", "heir")
    zone.serve("heir", "broker")
    hq = visit("hq")
    restored = card(hq, "The broker was restored from a backup")
    expect(restored).to_contain_text("Who must act: you")
    expect(card(hq, NOT_IN_FORCE)).to_have_count(0)
    zone.run("bob", "sub", "vitals", "--no-follow", status=3)
    assert b"accept restore" not in zone.run("hq", "audit").stdout
    press(restored, "Sync…")
    confirm(hq, "Sync")
    expect(restored).to_have_count(0)
    zone.run("alice", "pub", "vitals", "pulse 80")


def test_a_link_is_green_only_while_it_is_known_to_work(zone, visit):
    zone.run("hq", "topic", "create", "vitals", "--hops", "3")
    brokers = {}
    for upper, lower in [("hq", "clinic"), ("clinic", "lab")]:
        zone.run(lower, "authority", "init", "--zone", lower, "--broker", free_address())
        zone.run(lower, "authority", "new-broker", f"{lower}-srv")
        brokers[lower] = zone.serve(f"{lower}-srv", "broker")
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

    zone.run("clinic", "topic", "rotate", "vitals")
    hq = visit("hq")
    due = card(hq, "A re-key is due on 1 link")
    expect(due).to_contain_text("Who must act: you")
    press(due, "Sync…")
    confirm(hq, "Sync")
    expect(due).to_have_count(0)

    states = card(clinic, "Links").get_by_role("cell").locator(".chip")
    brokers["lab"].kill()
    expect(states).to_have_text(["disconnected", "active"])
    expect(card(clinic, "Links")).to_contain_text("Who must act: the operator of lab's broker")
    brokers["clinic"].kill()
    expect(states).to_have_text(["unknown", "unknown"])
    expect(drawing.locator(".link.good")).to_have_count(0)

"""What a gateway leaves on disk, whose retained values it keeps, and whom it names as the sender."""

import sqlite3
import time
from contextlib import closing

import mqtt_packets as raw
import pytest
from conftest import eventually
from mqtt_access import reload, wait_for_log, write_private
from mqtt_devices import Device, gateway, prepare, properties, state_bytes, stop, stored


def sealed_values(zone, member):
    with closing(sqlite3.connect(zone.path / member / "mqtt.db")) as database:
        return [body for (body,) in database.execute("SELECT body FROM retained")]


def values(server):
    device = Device(server)
    assert device.subscribe("#") == 1
    return device.until_mark()


def test_no_name_or_payload_is_on_disk_in_the_clear(zone):
    prepare(zone, "alice")
    write_private(zone, "users", "private-user password publish=# subscribe=#")
    server = gateway(zone, "alice", "--users", "users")
    login = {"login": ("private-user", "password")}
    will = {"topic": "t/private-will", "payload": "private last words"}
    device = Device(server, session="private-client", will=will, ack=False, **login)
    assert device.subscribe("t/private-name") == 1
    tagged = properties("PUBLISH", UserProperty=("private-key", "private-value"))
    device.publish("t/private-name", "private payload", retain=True, properties=tagged)
    assert device.subscribe("t/private-name") == 1 and len(device.take(2)) == 2
    stop(zone.broker, "kill")
    device.client.publish("t/private-name", "private and waiting", 2)
    device.client.publish("t/private-name", "private and retained", 0, retain=True)
    assert device.subscribe("t/private-filter") == 1
    stop(server, "kill")

    assert not [file for file in (zone.path / "alice").iterdir() if b"private" in file.read_bytes()]
    zone.serve("srv", "broker")
    server = gateway(zone, "alice", "--users", "users")
    assert Device(server, session="private-client", **login).resumed
    expected = ["private payload", "private and waiting", "private and retained", "private last words"]
    eventually(lambda: stored(zone, "alice") == expected)


@pytest.mark.parametrize("when", ["running", "stopped", "revoked before"])
def test_a_deleted_topics_values_are_overwritten(zone, when):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    device = Device(server)
    device.publish("t/a", "value", retain=True)
    eventually(lambda: sealed_values(zone, "alice"))
    (sealed,) = sealed_values(zone, "alice")
    if when == "revoked before":
        zone.run("hq", "revoke", "t", "alice")
        assert device.subscribe("t/a") == 0x87
    if when != "running":
        stop(server)
    assert sealed in state_bytes(zone.path / "alice")

    zone.run("hq", "topic", "delete", "t")
    deleted_at = time.monotonic()
    if when != "running":
        server = gateway(zone, "alice")
    eventually(lambda: sealed not in state_bytes(zone.path / "alice"))
    assert time.monotonic() - deleted_at < 8 and "t has been deleted" in server.log.read_text()


def test_a_removed_members_retained_values_go_with_it(zone):
    prepare(zone, "alice", "bob", "carol", "mallory")
    server = gateway(zone, "bob")
    for member, subject in ("alice", "own"), ("alice", "door"), ("mallory", "door"), ("mallory", "note"):
        zone.run(member, "pub", "t", member, "--subject", subject, "--header", "mqtt.retain=1")
    assert values(server) == [("t/door", "mallory"), ("t/note", "mallory"), ("t/own", "alice")]
    zone.run("hq", "member", "remove", "mallory")
    assert values(server) == values(gateway(zone, "carol")) == [("t/own", "alice")]
    eventually(lambda: len(sealed_values(zone, "bob")) == 1)


def test_the_verified_publisher_is_a_user_property_that_nobody_can_forge(zone):
    prepare(zone, "alice", "bob", "mallory")
    server = gateway(zone, "bob", "--show-publisher")
    reader = Device(server)
    assert reader.subscribe("t/a") == 1
    forged = properties("PUBLISH", UserProperty=[("veilbus-publisher", "alice"), ("unit", "K")])
    Device(gateway(zone, "mallory")).publish("t/a", "1", retain=True, properties=forged)
    expected = [
        ("unverified-veilbus-publisher", "alice"),
        ("unit", "K"),
        ("veilbus-publisher", "mallory"),
        ("veilbus-zone", "hq"),
    ]
    assert reader.next().properties.UserProperty == expected

    stop(server)
    reader = Device(gateway(zone, "bob", "--show-publisher"))
    assert reader.subscribe("t/a") == 1 and reader.next().properties.UserProperty == expected
    zone.run("alice", "pub", "t", "2", "--subject", "a", "--header", "mqtt.user.veilbus-zone=elsewhere")
    assert dict(reader.next().properties.UserProperty) == {
        "unverified-veilbus-zone": "elsewhere",
        "veilbus-publisher": "alice",
        "veilbus-zone": "hq",
    }


def test_a_reload_narrows_what_is_queued_and_drops_a_removed_users_will(zone):
    prepare(zone, "alice")
    write_private(zone, "users", "panel secret publish=# subscribe=#\nlamp secret publish=# subscribe=#")
    server = gateway(zone, "alice", "--users", "users")
    lamp = Device(server, login=("lamp", "secret"), will={"topic": "t/will", "payload": "planted"})
    panel = raw.connected(server.address, raw.V5, username="panel", password="secret", receive_max=1)
    panel.subscribe("t/#")
    for name in "first", "secret", "open":
        lamp.publish(f"t/{name}", name)
    first = panel.delivery()

    write_private(zone, "users", "panel secret publish=# subscribe=t/open")
    reload(server)
    assert lamp.ended() == "Not authorized"
    panel.acknowledge(first)
    assert panel.message().payload == b"open"
    wait_for_log(server, "dropped 1 of the messages: they are wills")
    assert stored(zone, "alice") == ["first", "secret", "open"]


@pytest.mark.parametrize("narrowing", [["--publishers", "alice"], ["--history", "none"]])
def test_a_narrower_grant_takes_the_retained_values_that_it_does_not_cover(zone, narrowing):
    prepare(zone, "alice", "bob", "carol", options=["--per-publisher-keys"])
    server = gateway(zone, "bob")
    away = Device(server, session="away")
    assert away.subscribe("t/#") == 1
    away.leave()
    for member in "carol", "alice":
        zone.run(member, "pub", "t", member, "--subject", member, "--header", "mqtt.retain=1")
    assert len(values(server)) == 2
    stop(server)
    zone.run("hq", "revoke", "t", "bob")
    zone.run("hq", "grant", "t", "bob", "--publish")
    zone.run("hq", "grant", "t", "bob", "--subscribe", *narrowing)
    zone.run("alice", "pub", "t", "new", "--subject", "new", "--header", "mqtt.retain=1")

    server = gateway(zone, "bob")
    expected = ["alice", "new"] if "alice" in narrowing else ["new"]
    fresh = Device(server)
    assert fresh.subscribe("#") == 1
    assert fresh.take(len(expected)) == Device(server, session="away").take(len(expected)) == expected
    wait_for_log(server, "outside the member's grant")
    assert "failed their checks" not in server.log.read_text()

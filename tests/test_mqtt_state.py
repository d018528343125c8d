"""What a gateway keeps: retained values and sessions, through restarts, epochs and retention."""

import sqlite3
import time
from contextlib import closing

import pytest
from mqtt_devices import V3, V5, Device, Raw, gateway, mosquitto, prepare, properties, stop, text


def test_retained_values_are_replaced_cleared_and_outlive_retention(zone):
    prepare(zone, "alice", "bob")
    near = gateway(zone, "alice")
    for name, payload in [("a", "old"), ("b", "gone"), ("a", "new"), ("b", ""), ("c/d", "kept")]:
        assert mosquitto("pub", near, "-t", f"t/{name}", "-m", payload, "-r", "-q", "1").returncode == 0
    Device(near).publish(
        "t/e", "brief", retain=True, properties=properties("PUBLISH", MessageExpiryInterval=1)
    )
    zone.run("hq", "topic", "rotate", "t")
    time.sleep(2)

    def values(server):
        device = Device(server)
        assert device.subscribe("t/#") == 1
        return device.until_mark()

    far = gateway(zone, "bob")
    assert values(far) == values(near) == [("t/a", "new"), ("t/c/d", "kept")]
    zone.run("hq", "topic", "set", "t", "--retain", "1s")
    while zone.run("bob", "sub", "t", "--no-follow").stdout:
        time.sleep(0.2)
    zone.run("hq", "topic", "set", "t", "--retain", "unlimited")
    stop(far)
    zone.run("hq", "topic", "rotate", "t")
    far = gateway(zone, "bob")
    assert values(far) == [("t/a", "new"), ("t/c/d", "kept")]

    assert mosquitto("pub", near, "-t", "t/a", "-n", "-r", "-q", "1").returncode == 0
    assert values(far) == [("t/c/d", "kept")]
    stop(far)
    stop(zone.broker)
    assert mosquitto("sub", gateway(zone, "bob"), "-t", "t/#", "-v", "-C", "1").stdout == "t/c/d kept\n"


@pytest.mark.parametrize(("version", "how"), [(V3, "kill"), (V5, "terminate")])
def test_a_backlog_survives_epochs_and_a_restart(zone, version, how):
    prepare(zone, "alice", "bob", "carol")
    sender, far = Device(gateway(zone, "alice")), gateway(zone, "bob")
    device = Device(far, version, session="logger")
    assert not device.resumed and device.subscribe("t/a") == 1
    device.leave()
    sender.publish("t/a", "1")
    zone.run("hq", "revoke", "t", "carol")
    sender.publish("t/a", "2")
    assert Device(far).until_mark() == []
    stop(far, how)
    sender.publish("t/a", "3")
    zone.run("hq", "topic", "rotate", "t")
    sender.publish("t/a", "4")

    far = gateway(zone, "bob")
    device = Device(far, version, session="logger")
    assert device.resumed and [payload for _, payload in device.until_mark()] == list("1234")
    assert device.subscribe("t/a") == 1
    device.leave()
    stop(far)
    far = gateway(zone, "bob")
    assert Device(far, version, session="logger").until_mark("t/other") == []
    fresh = Device(far, session="logger", clean_start=True)
    sender.publish("t/a", "5")
    assert not fresh.resumed and fresh.until_mark() == []


def test_mosquitto_sub_resumes_and_a_session_expires(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    words = ["-t", "t/a", "-q", "1", "-c", "-i", "logger"]
    assert mosquitto("sub", server, *words, "-E").returncode == 0
    assert mosquitto("pub", server, "-t", "t/a", "-q", "1", "-l", input="1\n2\n").returncode == 0
    assert mosquitto("sub", server, *words, "-C", "2").stdout == "1\n2\n"

    # A session's end makes its delayed will due.
    watcher = Device(server)
    watcher.subscribe("t/will")
    will = {
        "topic": "t/will",
        "payload": "over",
        "properties": properties("WILLMESSAGE", WillDelayInterval=999),
    }
    Device(
        server, session="brief", will=will, properties=properties("CONNECT", SessionExpiryInterval=1)
    ).vanish()
    assert watcher.take(1) == ["over"] and not Device(server, session="brief").resumed


def test_qos_2_is_once_in_both_directions_through_crashes(zone):
    prepare(zone, "alice")

    def crash(server):
        stop(server, "kill")
        server = gateway(zone, "alice")
        return server, Raw(server, "sender"), Raw(server, "reader")

    server = gateway(zone, "alice")
    sender, reader = Raw(server, "sender"), Raw(server, "reader")
    reader.send(0x82, b"\0\1" + text("t/a") + b"\2")
    assert reader.receive() == (0x90, b"\0\1\2")
    sender.send(0x34, text("t/a") + b"\0\7" + b"once")
    assert sender.receive() == (0x50, b"\0\7")
    kind, delivery = reader.receive()
    assert kind == 0x34 and delivery.endswith(b"once")

    server, sender, reader = crash(server)
    sender.send(0x3C, text("t/a") + b"\0\7" + b"once")
    assert sender.receive() == (0x50, b"\0\7")
    sender.send(0x62, b"\0\7")
    assert sender.receive() == (0x70, b"\0\7")
    assert reader.receive() == (0x3C, delivery)
    packet_id = delivery[5:7]
    reader.send(0x50, packet_id)
    assert reader.receive() == (0x62, packet_id)

    server, sender, reader = crash(server)
    assert reader.receive() == (0x62, packet_id)
    reader.send(0x70, packet_id)
    sender.send(0x34, text("t/a") + b"\0\7" + b"next")
    assert reader.receive()[1].endswith(b"next")
    assert zone.run("alice", "sub", "t", "--no-follow").stdout == b"once\nnext\n"


def test_the_stored_state_is_private_versioned_and_checked(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    device = Device(server)
    device.publish("t/a", "value", retain=True)
    device.until_mark()
    start = ["alice", "mqtt", "--listen", "127.0.0.1:0"]
    assert b"already using" in zone.run(*start, status=1).stderr
    assert {file.stat().st_mode & 0o777 for file in zone.path.glob("alice/mqtt*")} == {0o600}
    stop(server)
    for change, status, said in [
        ("UPDATE retained SET id = id + 1", 4, b"damaged"),
        ("PRAGMA user_version = 3", 1, b"format version 3"),
    ]:
        with closing(sqlite3.connect(zone.path / "alice/mqtt.db")) as database, database:
            database.execute(change)
        assert said in zone.run(*start, status=status).stderr


def test_running_and_stopped_gateways_go_on_after_a_restore(zone):
    prepare(zone, "alice", "bob")
    running, stopped = gateway(zone, "alice"), gateway(zone, "bob")
    live, logger = Device(running), Device(stopped, session="logger")
    assert live.subscribe("t/a") == logger.subscribe("t/a") == 1
    zone.run("srv", "store", "copy", "srv", "backup")
    for payload in "12":
        live.publish("t/a", payload)
    assert live.take(2) == logger.take(2) == ["1", "2"]
    assert logger.until_mark("t/before") == []
    logger.leave()
    stop(stopped)

    zone.restore("backup")
    for payload in "345":
        live.publish("t/a", payload)
    assert live.take(3) == ["3", "4", "5"]
    restarted = gateway(zone, "bob")
    assert [payload for _, payload in Device(restarted, session="logger").until_mark()] == ["3", "4", "5"]
    for server in (running, restarted):
        assert server.log.read_text().count("any messages of t from") == 1

"""What an earlier gateway stored."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mqtt_packets as raw
from conftest import eventually, free_address
from mqtt_devices import V3, Device, gateway, mosquitto, state_bytes, stop

FIXTURE = Path(__file__).parents[1] / "crates/cli/tests/data/format-2"


def copy_fixture(zone):
    """Gives the old gateway's home, and a function that starts a gateway there."""
    for home in "hq-srv", "bob":
        shutil.copytree(FIXTURE / home, zone.path / "old" / home)
    broker = zone.serve("old/hq-srv", "broker", "--listen", free_address())

    def start(*options):
        return gateway(zone, "old/bob", "--topic", "meter", "--broker", broker.address, *options)

    return zone.path / "old/bob", start


def test_retained_values_and_a_backlog_of_format_2_are_sealed_and_served(zone):
    home, start = copy_fixture(zone)
    assert b"lamp" in state_bytes(home) and b"logger" in state_bytes(home)
    server = start()
    assert b"lamp" not in state_bytes(home) and b"logger" not in state_bytes(home)
    assert mosquitto("sub", server, "-t", "lamp", "-v", "-C", "1").stdout == "lamp on\n"

    # The backlog stays until it is acknowledged, and is then deleted.
    careless = Device(server, V3, session="logger", ack=False)
    first = careless.next()
    assert careless.resumed and (first.topic, first.payload, first.dup) == ("lamp", b"on", False)
    stop(server)
    server = start()
    logger = Device(server, V3, session="logger")
    again = logger.next()
    assert (again.mid, again.payload, again.dup) == (first.mid, b"on", True)
    assert logger.subscribe("other") == 1
    stop(server)
    with closing(sqlite3.connect(home / "mqtt-meter.db")) as database:
        assert database.execute("SELECT count(*) FROM backlog").fetchone() == (0,)


def test_an_old_retained_value_gets_its_publisher_from_the_log(zone):
    _, start = copy_fixture(zone)
    server = start("--show-publisher")

    def properties():
        return raw.connected(server.address, raw.V5).subscribe("lamp").message().values

    eventually(properties)
    assert properties() == {"user": [("veilbus-publisher", "alice"), ("veilbus-zone", "hq")]}


def test_qos_2_goes_on_where_it_stood_and_no_deleted_row_is_left(zone):
    home, start = copy_fixture(zone)
    with closing(sqlite3.connect(home / "mqtt-meter.db")) as database:
        database.executescript(Path(__file__).with_name("mqtt_format_1.sql").read_text())
        database.executescript("PRAGMA secure_delete = OFF; CREATE TABLE gone (body)")
        database.execute("INSERT INTO gone VALUES (?)", ["long deleted " * 5000])
        database.executescript("DROP TABLE gone")
    assert b"long deleted" in state_bytes(home)
    server = start()
    assert b"long deleted" not in state_bytes(home)

    # The member may not publish, so only a repeat that is known as one can succeed.
    sender = raw.resumed(server.address, raw.V5, "p")
    sender.send(raw.publish(raw.V5, "t/a", "held", 2, id=9, dup=True))
    assert sender.expect(raw.PUBREC, 9).code == 0

    reader = raw.resumed(server.address, raw.V5, "r")
    reader.expect(raw.PUBREL, 3)
    deliveries = [reader.delivery() for _ in range(5)]
    assert [(got.id, got.dup, got.qos, got.payload) for got in deliveries] == [
        (4, True, 2, b"m1"),
        (5, True, 1, b"m2"),
        (6, False, 1, b"m3"),
        (7, False, 2, b"m4"),
        (8, False, 2, b"held"),
    ]
    assert deliveries[0].values == {"subscription_ids": [7], "user": [("k", "v")]}

"""What an earlier gateway stored."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from conftest import free_address
from mqtt_devices import V3, Device, gateway, mosquitto, state_bytes, stop

FIXTURE = Path(__file__).parents[1] / "crates/cli/tests/data/format-2"


def test_retained_values_and_a_backlog_of_format_2_are_sealed_and_served(zone):
    for home in "hq-srv", "bob":
        shutil.copytree(FIXTURE / home, zone.path / "old" / home)
    home = zone.path / "old/bob"
    assert b"lamp" in state_bytes(home) and b"logger" in state_bytes(home)
    broker = zone.serve("old/hq-srv", "broker", "--listen", free_address())

    def start():
        return gateway(zone, "old/bob", "--topic", "meter", "--broker", broker.address)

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

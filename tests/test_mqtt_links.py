"""A gateway in a zone that follows another zone's topic."""

import time

import pytest
from conftest import eventually, free_address
from mqtt_access import wait_for_log
from mqtt_devices import Device, metric, monitored_gateway, prepare


@pytest.fixture
def server(zone):
    """The gateway of a reader in the zone `clinic`, with a retained value from each of alice and mallory of `hq`."""
    prepare(zone, "alice", "mallory", options=["--hops", "2"])
    zone.run("clinic", "authority", "init", "--zone", "clinic", "--broker", free_address())
    zone.run("clinic", "authority", "new-broker", "clinic-srv")
    zone.serve("clinic-srv", "broker")
    zone.run("erin", "join", "clinic/zone.pub", "--name", "erin")
    zone.run("clinic", "member", "add", "erin/card.pub")
    zone.run("clinic", "link", "offer", "t", "--from", "hq/zone.pub", "--out", "offer")
    zone.run("hq", "link", "accept", "offer", "--out", "link")
    zone.run("clinic", "link", "import", "link")
    zone.run("clinic", "grant", "t", "erin", "--subscribe")
    server = monitored_gateway(zone, "erin", "--show-publisher")
    for member in "alice", "mallory":
        zone.run(member, "pub", "t", member, "--subject", member, "--header", "mqtt.retain=1")
    eventually(lambda: metric(server, "retained_values") == 2)
    return server


def test_a_removal_and_a_deletion_upstream_take_their_values(zone, server):
    zone.run("hq", "member", "remove", "mallory")
    eventually(lambda: Device(server).subscribe("t/none") == 1 and metric(server, "retained_values") == 1)
    reader = Device(server)
    assert reader.subscribe("t/#") == 1
    assert reader.next().properties.UserProperty == [("veilbus-publisher", "alice"), ("veilbus-zone", "hq")]

    zone.run("hq", "topic", "delete", "t")
    assert reader.ended() == "Not authorized"
    eventually(lambda: metric(server, "retained_values") == 0)


def test_a_removed_link_is_logged_once(zone, server):
    zone.run("hq", "link", "remove", "t", "clinic")
    wait_for_log(server, "has removed the link")
    assert Device(server).subscribe("t/#") == 0x87
    time.sleep(1)
    assert server.log.read_text().count("cannot serve t") == 1

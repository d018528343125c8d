"""A Mosquitto server that is bridged to a gateway."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest
from conftest import eventually, free_address
from mqtt_devices import Device, gateway, mosquitto, prepare, stop, stored

MOSQUITTO = shutil.which("mosquitto") or "/usr/sbin/mosquitto"


def start_bridge(zone, server, settings):
    port = int(free_address().rpartition(":")[2])
    lines = [
        f"listener {port} 127.0.0.1",
        "allow_anonymous true",
        "connection veilbus",
        f"address {server.address}",
        "topic t/# both 1",
        "restart_timeout 1",
        *settings,
    ]
    (zone.path / "bridge.conf").write_text("\n".join(lines))
    zone.servers.append(
        subprocess.Popen([MOSQUITTO, "-c", zone.path / "bridge.conf"], stderr=subprocess.DEVNULL)
    )
    bridge = SimpleNamespace(port=port)
    state = ["-t", "$SYS/broker/connection/+/state", "-C", "1", "-W", "1"]
    eventually(lambda: mosquitto("sub", bridge, *state).stdout == "1\n")
    return bridge


@pytest.mark.parametrize("version", [None, "mqttv31", "mqttv50"])
def test_messages_cross_a_bridge_once_in_each_direction(zone, version):
    prepare(zone, "alice", "bob")
    near = gateway(zone, "alice")
    remote = Device(gateway(zone, "bob"))
    remote.publish("t/earlier", "retained there", retain=True)
    bridge = start_bridge(zone, near, [f"bridge_protocol_version {version}"] if version else [])
    local = Device(bridge)
    assert local.subscribe("t/#") == remote.subscribe("t/#") == 1
    assert local.take(1) == remote.take(1) == ["retained there"]

    local.publish("t/out", "outward", retain=True)
    assert local.take(1) == remote.take(1) == ["outward"]
    remote.publish("t/in", "inward", retain=True)
    assert local.take(1) == remote.take(1) == ["inward"]
    assert mosquitto("sub", bridge, "-t", "t/in", "-C", "1", "-W", "10", "-F", "%r %p").stdout == "1 inward\n"
    assert stored(zone, "bob") == ["retained there", "outward", "inward"]
    assert "disconnected" not in near.log.read_text() and "refused" not in near.log.read_text()


def test_each_side_of_a_bridge_keeps_what_the_other_misses_while_the_gateway_is_down(zone):
    prepare(zone, "alice", "bob")
    address = free_address()
    near = gateway(zone, "alice", listen=address)
    remote = Device(gateway(zone, "bob"))
    remote.publish("t/earlier", "subscribed", retain=True)
    local = Device(start_bridge(zone, near, []))
    assert local.subscribe("t/#") == 1 and local.take(1) == ["subscribed"]
    stop(near)
    local.publish("t/late-out", "outward meanwhile", retain=True)
    remote.publish("t/late-in", "inward meanwhile")
    assert local.take(1) == ["outward meanwhile"]
    gateway(zone, "alice", listen=address)
    eventually(lambda: "outward meanwhile" in stored(zone, "bob"))
    remote.publish("t/mark", "mark")
    seen = list(iter(lambda: local.take(1)[0], "mark"))
    assert seen.count("inward meanwhile") == 1 and not [text for text in seen if "outward" in text]

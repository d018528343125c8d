"""MQTT's rules for WebSockets. docs/internals/mqtt-conformance.md gives their numbers."""

import mqtt_packets as mqtt
import pytest
from conftest import free_address
from mqtt_packets import BOTH, Client, WebSocket, connect, packet, publish, subscribe, unique

both = pytest.mark.parametrize("version", BOTH)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with mqtt.Site(tmp_path_factory.mktemp("zone")) as site:
        address = free_address()
        site.gateway("--listen-ws", address)
        yield address


@pytest.mark.parametrize("offered", ["mqtt", "chat, mqtt", "mqttv3.1, mqtt"])
def test_the_subprotocol(gateway, offered):
    assert WebSocket(gateway, offered).headers["sec-websocket-protocol"] == "mqtt"


@both
def test_only_binary_frames(gateway, version):
    client = Client(gateway, version, WebSocket(gateway))
    client.send(connect(version))
    assert client.expect(mqtt.CONNACK).code == 0
    # This packet is valid UTF-8, so only the kind of its frame is wrong.
    client.socket.sendall(publish(version, unique(), qos=1), WebSocket.FINAL | WebSocket.TEXT)
    client.ending()


@both
def test_frames_need_not_match_packets(gateway, version):
    name = unique()
    client = Client(gateway, version, WebSocket(gateway))
    for byte in connect(version) + subscribe(version, (name, 0)):
        client.send(bytes([byte]))
    client.expect(mqtt.CONNACK)
    client.expect(mqtt.SUBACK, 1)
    stream = publish(version, name, "one") + packet(mqtt.PINGREQ) + publish(version, name, bytes(300))
    client.send(stream[:-200])
    client.socket.sendall(stream[-200:-100], WebSocket.BINARY)
    client.socket.sendall(stream[-100:], WebSocket.FINAL | WebSocket.CONTINUATION)
    client.expect(mqtt.PINGRESP)
    assert [client.message().payload for _ in range(2)] == [b"one", bytes(300)]

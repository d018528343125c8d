"""MQTT's rules for admission, sessions and wills. docs/internals/mqtt-conformance.md gives their numbers."""

import string
import time

import mqtt_packets as mqtt
import pytest
from mqtt_packets import (
    BOTH,
    LOGIN,
    V5,
    V311,
    Client,
    Will,
    ack,
    answer,
    connect,
    connected,
    packet,
    properties,
    publish,
    resumed,
    subscribe,
    unique,
)

pytest_plugins = ["mqtt_fixtures"]

both = pytest.mark.parametrize("version", BOTH)


def late_payloads(watcher):
    """What has arrived once a will, which nothing acknowledges, has had time to."""
    time.sleep(0.3)
    return watcher.payloads()


@both
def test_client_ids(gateway, version):
    allowed = string.digits + string.ascii_letters
    client_ids = ["a", "A", allowed[:23], allowed[23:46], allowed[46:]]
    clients = [connected(gateway, version, client_id) for client_id in client_ids]
    for client in clients:
        client.ping()
    assert answer(gateway, version, connect(version, "a" * 257)) == {V311: 2, V5: 0x85}[version]


@both
def test_empty_client_ids(gateway, version):
    clients = [connected(gateway, version, "") for _ in range(2)]
    for client in clients:
        client.ping()
    if version == V311:
        assert answer(gateway, V311, connect(V311, "", clean=False)) == 2
        return
    clients.append(resumed(gateway, V5, ""))
    assigned = [client.connack.values["assigned_id"] for client in clients]
    assert len(set(assigned)) == 3
    clients[2].leave()
    assert resumed(gateway, V5, assigned[2]).connack.session_present


@both
def test_a_refused_client_achieves_nothing(guarded, version):
    name = f"open/{unique()}"
    watcher = connected(guarded, version, **LOGIN).subscribe(name)
    client_id = unique()
    owner = resumed(guarded, version, client_id, **LOGIN)
    wrong = connect(
        version, client_id, clean=False, will=Will(name), username=LOGIN["username"], password="no"
    )
    assert answer(guarded, version, wrong, publish(version, name, "smuggled")) == {V311: 4, V5: 0x86}[version]
    time.sleep(0.3)
    owner.publish(name, "first")
    assert watcher.message().payload == b"first"


@both
def test_packets_may_follow_connect_at_once(gateway, version):
    client = Client(gateway, version)
    client.send(connect(version), publish(version, unique(), qos=1, id=7))
    assert client.expect(mqtt.CONNACK).code == 0
    client.expect(mqtt.PUBACK, 7)


@both
def test_takeover(gateway, version):
    name = unique()
    old = resumed(gateway, version, name).subscribe(name)
    new = resumed(gateway, version, name)
    assert old.ending() == {V311: None, V5: 0x8E}[version]
    new.publish(name, "for the new one")
    assert new.payloads() == ["for the new one"]


@both
def test_a_session_is_resumed(gateway, version):
    name = unique()
    client = resumed(gateway, version, name).subscribe(name, 2)
    assert not client.connack.session_present
    client.leave()
    sender = connected(gateway, version)
    for qos in 1, 2:
        sender.publish(name, f"at {qos}", qos)
    assert resumed(gateway, version, unique()).payloads() == []
    client = resumed(gateway, version, name)
    assert client.connack.session_present and client.payloads() == ["at 1", "at 2"]


@both
def test_a_clean_start(gateway, version):
    name = unique()
    resumed(gateway, version, name).subscribe(name).leave()
    sender = connected(gateway, version)
    sender.publish(name, "for the old session")
    client = connected(gateway, version, name)
    sender.publish(name, "for the old subscription")
    assert not client.connack.session_present and client.payloads() == []

    client.subscribe(name).leave()
    client = resumed(gateway, version, name)
    sender.publish(name, "for the clean session")
    assert not client.connack.session_present and client.payloads() == []


def test_session_expiry(gateway):
    brief, cut, extended, held = (unique() for _ in range(4))
    resumed(gateway, V5, brief, session_expiry=1).leave()
    resumed(gateway, V5, extended, session_expiry=1).leave(b"\0" + properties(V5, session_expiry=600))
    resumed(gateway, V5, cut).leave(b"\0" + properties(V5, session_expiry=0))
    assert not resumed(gateway, V5, cut).connack.session_present
    client = resumed(gateway, V5, held, session_expiry=1).subscribe(held)
    time.sleep(3)
    assert not resumed(gateway, V5, brief).connack.session_present
    assert resumed(gateway, V5, extended).connack.session_present
    client.publish(held, "still subscribed")
    assert client.payloads() == ["still subscribed"]


def test_disconnect_cannot_make_a_session_last(gateway):
    name = unique()
    watcher = connected(gateway, V5).subscribe(name)
    client = connected(gateway, V5, name, will=Will(name))
    client.send(packet(mqtt.DISCONNECT, b"\0" + properties(V5, session_expiry=600)))
    assert client.ending() == mqtt.PROTOCOL_ERROR
    assert watcher.message().payload == b"gone"
    assert not resumed(gateway, V5, name).connack.session_present


@both
def test_keep_alive(gateway, version):
    name = unique()
    watcher = connected(gateway, version, keep_alive=0).subscribe(name)
    client = connected(gateway, version, keep_alive=1, will=Will(name))
    for _ in range(3):
        time.sleep(0.6)
        began = time.monotonic()
        client.ping()
    assert client.ending() == {V311: None, V5: 0x8D}[version]
    assert 1.4 < time.monotonic() - began < 4
    assert watcher.message().payload == b"gone"


@both
@pytest.mark.parametrize("ending", ["socket closed", "malformed packet", "takeover"])
def test_a_will_is_published_once(gateway, version, ending):
    name = unique()
    watcher = connected(gateway, version).subscribe(name, 2)
    client = resumed(gateway, version, name, will=Will(name, b"\0\xff", qos=2))
    if ending == "socket closed":
        client.vanish()
    elif ending == "malformed packet":
        client.send(packet(mqtt.DISCONNECT | 1))
    else:
        resumed(gateway, version, name)
    got = watcher.message()
    assert (got.name, got.payload, got.qos) == (name, b"\0\xff", 2)
    resumed(gateway, version, name).vanish()
    assert late_payloads(watcher) == []


@both
def test_disconnect_discards_the_will(gateway, version):
    name = unique()
    watcher = connected(gateway, version).subscribe(name)
    client = resumed(gateway, version, name, will=Will(name))
    client.send(packet(mqtt.DISCONNECT), publish(version, name, "too late"))
    assert client.ending() is None
    resumed(gateway, version, name).vanish()
    assert late_payloads(watcher) == []
    if version == V5:
        connected(gateway, V5, will=Will(name, "asked for")).leave(b"\x04")
        assert watcher.message().payload == b"asked for"


@both
@pytest.mark.parametrize("retain", [False, True])
def test_will_retain(gateway, version, retain):
    name = unique()
    watcher = connected(gateway, version).subscribe(name)
    connected(gateway, version, will=Will(name, retain=retain)).vanish()
    watcher.message()
    assert connected(gateway, version).subscribe(name).payloads() == ["gone"] * retain


def test_will_properties(gateway):
    name = unique()
    watcher = connected(gateway, V5).subscribe(name)
    values = {"utf8": 1, "content_type": "text/plain", "response_topic": "reply", "correlation": b"\0"}
    values["user"] = [("z", "1"), ("a", "2"), ("z", "0")]
    connected(gateway, V5, will=Will(name, values={**values, "expiry": 500})).vanish()
    got = watcher.message().values
    assert 450 < got.pop("expiry") <= 500 and got == values


def test_will_delay(gateway):
    name = unique()
    watcher = connected(gateway, V5).subscribe(name)

    def vanish(payload, delay, **options):
        client_id = unique()
        will = Will(name, payload, values={"will_delay": delay})
        resumed(gateway, V5, client_id, will=will, **options).vanish()
        return client_id

    vanish("no session", 600, session_expiry=0)
    assert watcher.message().payload == b"no session"
    connected(gateway, V5, vanish("session replaced", 600))
    assert watcher.message().payload == b"session replaced"

    began = time.monotonic()
    back = resumed(gateway, V5, vanish("came back", 2))
    vanish("delayed", 2)
    vanish("session expired", 600, session_expiry=2)
    first = watcher.message()
    assert time.monotonic() - began >= 2
    assert {first.payload, watcher.message().payload} == {b"delayed", b"session expired"}
    assert late_payloads(watcher) == []
    back.ping()


@both
def test_unacknowledged_packets_are_sent_again(gateway, version):
    name = unique()
    client = resumed(gateway, version, name).subscribe(name, 2)
    sender = connected(gateway, version)
    for number, qos in enumerate([2, 1, 1, 2, 1, 2]):
        sender.publish(name, str(number), qos)
    first = [client.delivery() for _ in range(6)]
    assert not any(got.dup for got in first) and len({got.id for got in first}) == 6
    client.acknowledge(first[2])
    client.send(ack(mqtt.PUBREC, first[0].id))
    client.expect(mqtt.PUBREL, first[0].id)
    assert late_payloads(client) == []
    client.vanish()
    sender.publish(name, "newer")

    client = resumed(gateway, version, name)
    client.expect(mqtt.PUBREL, first[0].id)
    client.send(ack(mqtt.PUBCOMP, first[0].id))
    *again, newer = client.messages()
    assert [(got.id, got.payload, got.qos, got.dup) for got in again] == [
        (got.id, got.payload, got.qos, True) for got in [first[1], *first[3:]]
    ]
    assert (newer.payload, newer.dup) == (b"newer", False)
    client.leave()
    assert resumed(gateway, version, name).payloads() == []


def test_a_refused_delivery_is_not_sent_again(gateway):
    name = unique()
    client = resumed(gateway, V5, name, receive_max=1).subscribe(name, 2)
    for qos, kind in (1, mqtt.PUBACK), (2, mqtt.PUBREC):
        client.publish(name, "unwanted", qos)
        client.send(ack(kind, client.delivery().id, 0x80))
        client.ping()
    client.leave()
    assert resumed(gateway, V5, name).payloads() == []


@both
def test_qos_2_is_received_once_across_connections(gateway, version):
    name = unique()
    watcher = connected(gateway, version).subscribe(name)
    for dup in False, True:
        client = resumed(gateway, version, name)
        client.send(publish(version, name, "once", 2, id=9, dup=dup))
        assert client.expect(mqtt.PUBREC, 9).code == 0
        client.vanish()
    client = resumed(gateway, version, name)
    client.send(ack(mqtt.PUBREL, 9))
    assert client.expect(mqtt.PUBCOMP, 9).code == 0
    assert watcher.payloads() == ["once"]


def test_message_expiry(gateway):
    name = unique()
    resumed(gateway, V5, name).subscribe(name).leave()
    begun = resumed(gateway, V5, f"{name}-begun").subscribe(f"{name}/begun", 2)
    sender = connected(gateway, V5)
    sender.publish(name, "brief", expiry=1, retain=True)
    sender.publish(name, "lasting", expiry=100)
    sender.publish(name, "for ever", expiry=0)
    sender.send(publish(V5, f"{name}/begun", "begun", 2, id=5, expiry=2))
    sender.expect(mqtt.PUBREC, 5)
    first = begun.delivery()
    begun.vanish()
    time.sleep(3.2)

    lasting, for_ever = resumed(gateway, V5, name).messages()
    assert lasting.payload == b"lasting" and 60 < lasting.values["expiry"] <= 97
    assert for_ever.values == {}
    assert connected(gateway, V5).subscribe(name).payloads() == []

    # Both exchanges of QoS 2 go on, though the message has expired.
    again = resumed(gateway, V5, f"{name}-begun").message()
    assert (again.id, again.payload, again.dup) == (first.id, b"begun", True)
    sender.send(ack(mqtt.PUBREL, 5))
    assert sender.expect(mqtt.PUBCOMP, 5).code == 0


@both
def test_an_unauthorized_message(guarded, gateway, version):
    name = unique()
    watcher = connected(gateway, version).subscribe(f"+/{name}")
    client = connected(guarded, version, **LOGIN)
    client.send(publish(version, f"closed/{name}", "refused", 2, id=3))
    if version == V311:
        assert client.ending() is None and watcher.payloads() == []
        return
    assert client.expect(mqtt.PUBREC, 3).code == mqtt.NOT_AUTHORIZED
    client.send(publish(V5, f"open/{name}", "the same identifier", 2, id=3))
    assert client.expect(mqtt.PUBREC, 3).code == 0
    assert watcher.payloads() == ["the same identifier"]


@both
def test_suback_answers_each_filter_in_order(guarded, version):
    name = f"open/{unique()}"
    client = connected(guarded, version, **LOGIN)
    client.send(
        subscribe(version, (f"{name}/2", 2), ("closed", 1), (f"{name}/0", 0), (f"{name}/1", 1), id=513)
    )
    assert client.expect(mqtt.SUBACK, 513).codes == [2, {V311: 0x80, V5: mqtt.NOT_AUTHORIZED}[version], 0, 1]
    for qos in range(3):
        client.publish(f"{name}/{qos}", qos=2)
        assert client.message().qos == qos

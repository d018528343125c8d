"""MQTT's rules for publishing and subscribing. docs/internals/mqtt-conformance.md gives their numbers."""

import time

import mqtt_packets as mqtt
import pytest
from mqtt_packets import BOTH, V5, V311, ack, connected, publish, subscribe, unique

pytest_plugins = ["mqtt_fixtures"]

both = pytest.mark.parametrize("version", BOTH)


def ballast(version, count):
    """Large messages, which keep the next one from the log for longer."""
    return publish(version, unique(), bytes(500_000)) * count


def retained(gateway, version, filter, options=1):
    """What a new subscription is sent, all of which must have RETAIN set."""
    found = connected(gateway, version).subscribe(filter, options).messages()
    assert all(message.retain for message in found)
    return sorted(message.payload.decode() for message in found)


@both
def test_the_lower_qos_is_used(gateway, version):
    name = unique()
    clients = [connected(gateway, version).subscribe(name, qos) for qos in range(3)]
    sender = connected(gateway, version)
    for sent in range(3):
        sender.publish(name, "payload", sent, dup=sent > 0)
        for granted, client in enumerate(clients):
            got = client.message()
            assert (got.name, got.payload, got.qos, got.dup) == (name, b"payload", min(sent, granted), False)
    sender.ping()


@both
def test_qos_1_identifiers_are_free_after_puback(gateway, version):
    name = unique()
    client = connected(gateway, version).subscribe(name)
    for dup in False, True, False:
        client.send(publish(version, name, "again", 1, id=65535, dup=dup))
        client.expect(mqtt.PUBACK, 65535)
    assert client.payloads() == ["again"] * 3


@both
def test_qos_2_identifiers_are_held_until_pubrel(gateway, version):
    name = unique()
    client = connected(gateway, version).subscribe(name)
    for payload in "first", "second":
        for dup in False, True, True:
            client.send(publish(version, name, payload, 2, id=300, dup=dup))
            assert client.expect(mqtt.PUBREC, 300).code == 0
        client.send(ack(mqtt.PUBREL, 300))
        assert client.expect(mqtt.PUBCOMP, 300).code == 0
    client.send(ack(mqtt.PUBREL, 300))
    client.expect(mqtt.PUBCOMP, 300)
    assert client.payloads() == ["first", "second"]


@both
@pytest.mark.parametrize("qos", [1, 2])
def test_order(gateway, version, qos):
    name = unique()
    client = connected(gateway, version).subscribe(name, qos)
    sender = connected(gateway, version)
    numbers = range(100, 0, -1)
    sender.send(*(publish(version, name, str(number), qos, id=number) for number in numbers))
    for number in numbers:
        sender.expect(mqtt.PUBACK if qos == 1 else mqtt.PUBREC, number)
    got = [client.delivery() for _ in numbers]
    assert [int(message.payload) for message in got] == list(numbers)
    assert len({message.id for message in got}) == len(got)
    if qos == 2:
        client.send(*(ack(mqtt.PUBREC, message.id) for message in got))
        for message in got:
            client.expect(mqtt.PUBREL, message.id)


@both
def test_retained_messages(gateway, version):
    name = unique()
    sender = connected(gateway, version)
    sender.publish(f"{name}/a", "old", retain=True)
    sender.publish(f"{name}/a", "new", 2, retain=True)
    sender.publish(f"{name}/a", "not retained")
    sender.publish(f"{name}/b", "old", retain=True)
    sender.publish(f"{name}/b", "at QoS 0", 0, retain=True)
    sender.publish(f"{name}/b", "")
    sender.publish(f"{name}/c", "not retained")
    sender.leave()
    assert retained(gateway, version, f"{name}/+") == ["at QoS 0", "new"]
    for level, granted, qos in ("a", 2, 2), ("a", 1, 1), ("b", 2, 0):
        assert connected(gateway, version).subscribe(f"{name}/{level}", granted).message().qos == qos


@both
def test_an_empty_message_clears_the_retained_one(gateway, version):
    name = unique()
    client = connected(gateway, version).subscribe(name)
    for payload in "kept", "":
        client.publish(name, payload, retain=True)
    assert client.payloads() == ["kept", ""]
    assert retained(gateway, version, name) == []


@both
@pytest.mark.parametrize("qos", [0, 1])
def test_a_message_retained_just_before_subscribe(gateway, version, qos):
    for ahead in 0, 0, 0, 1, 4:
        name = unique()
        client = connected(gateway, version)
        kept = publish(version, name, "kept", qos, retain=True)
        client.send(ballast(version, ahead), kept, subscribe(version, (name, 1), id=2))
        got = [client.receive() for _ in range(2 + qos)]
        assert [it.retain for it in got if it.kind == mqtt.PUBLISH] == [True]
        assert client.payloads() == []


@both
def test_retain_on_a_live_message(gateway, version):
    name = unique()
    client = connected(gateway, version).subscribe(name)
    faithful = connected(gateway, V5).subscribe(name, 1 | mqtt.RETAIN_AS_PUBLISHED)
    for retain in True, False:
        client.publish(name, "live", retain=retain)
        assert not client.message().retain and faithful.message().retain == retain


def test_retain_handling(gateway):
    name = unique()
    connected(gateway, V5).publish(name, "kept", retain=True)
    for handling, counts in (0, [1, 1]), (mqtt.RETAINED_IF_NEW, [1, 0]), (mqtt.NO_RETAINED, [0, 0]):
        client = connected(gateway, V5)
        assert [len(client.subscribe(name, 1 | handling).messages()) for _ in counts] == counts


def test_properties_are_passed_on(gateway):
    name = unique()
    client = connected(gateway, V5).subscribe(name)
    older = connected(gateway, V311).subscribe(name)
    values = {"utf8": 1, "content_type": "tëxt", "response_topic": "\ufeffreply", "correlation": b"\0\xff"}
    values["user"] = [("z", "1"), ("a", ""), ("z", "0"), ("mqtt.retain", "1"), ("z", "1")]
    client.publish(name, "payload", retain=True, **values)
    assert client.message().values == values
    assert connected(gateway, V5).subscribe(name).message().values == values
    assert older.message().payload == b"payload"


@both
def test_matching(gateway, version):
    root = unique()
    names = ["", "/", "/a", "/A", "/a/", "/a/b", "//b", "/a b", "/\ufeffa", "/\u00e9", "/e\u0301"]
    expected = {
        "/#": names,
        "/+": ["/", "/a", "/A", "/a b", "/\ufeffa", "/\u00e9", "/e\u0301"],
        "/a/#": ["/a", "/a/", "/a/b"],
        "/+/b": ["/a/b", "//b"],
        "/a": ["/a"],
        "/\ufeffa": ["/\ufeffa"],
        "/\u00e9": ["/\u00e9"],
    }
    clients = {filter: connected(gateway, version).subscribe(root + filter) for filter in expected}
    sender = connected(gateway, version)
    for name in names:
        sender.publish(root + name)
    for filter, client in clients.items():
        assert [message.name.removeprefix(root) for message in client.messages()] == expected[filter]


@both
def test_a_leading_wildcard_skips_dollar_names(gateway, version):
    name = unique()
    sender = connected(gateway, version)
    exact = connected(gateway, version).subscribe(f"${name}/#")
    wild = [connected(gateway, version).subscribe(filter, 0) for filter in ("#", f"+/{name}")]
    sender.publish(f"${name}/{name}", "hidden", retain=True)
    assert exact.payloads() == ["hidden"]
    sender.publish(f"plain/{name}", name)
    for client in wild:
        while (got := client.message()).payload != name.encode():
            assert not got.name.startswith("$")
        client.leave()
    assert retained(gateway, version, f"+/{name}") == []


@both
def test_overlapping_subscriptions(gateway, version):
    name = unique()
    client = connected(gateway, version)
    client.subscribe(f"{name}/#", 0, subscription_ids=[1])
    client.subscribe(f"{name}/+", 2, subscription_ids=[268_435_455])
    client.subscribe(f"{name}/a", 1)
    client.subscribe(f"{name}/b", 1, subscription_ids=[3])
    client.publish(f"{name}/a", qos=2)
    [got] = client.messages()
    assert got.qos == 2
    assert version == V311 or sorted(got.values["subscription_ids"]) == [1, 268_435_455]


@both
def test_a_subscription_is_replaced(gateway, version):
    name = unique()
    sender = connected(gateway, version)
    sender.publish(name, "kept", 2, retain=True)
    client = connected(gateway, version).subscribe(name, 2, subscription_ids=[1])
    assert client.message().qos == 2
    sender.send(*(publish(version, name, str(number), 1, id=number) for number in range(1, 51)))
    client.subscribe(name, 1, subscription_ids=[2])
    for number in range(1, 51):
        sender.expect(mqtt.PUBACK, number)
    got = client.messages()
    assert [int(message.payload) for message in got if not message.retain] == list(range(1, 51))
    [again] = [message for message in got if message.retain]
    assert again.qos == 1 and (version == V311 or again.values["subscription_ids"] == [2])
    sender.publish(name, qos=2)
    assert [message.qos for message in client.messages()] == [1]


def test_no_local(gateway):
    name = unique()
    client = mqtt.resumed(gateway, V5, name).subscribe(name, 1 | mqtt.NO_LOCAL)
    other = connected(gateway, V5).subscribe(name)
    client.publish(name, "own")
    other.publish(name, "other's")
    assert client.payloads() == ["other's"] and other.payloads() == ["own", "other's"]
    client.leave()
    client = mqtt.resumed(gateway, V5, name)
    client.publish(name, "own")
    assert client.payloads() == []


def test_no_local_covers_a_message_sent_just_before_subscribe(gateway):
    name = unique()
    client = connected(gateway, V5)
    client.send(ballast(V5, 4), publish(V5, name, "own"), subscribe(V5, (name, 1 | mqtt.NO_LOCAL)))
    client.expect(mqtt.SUBACK, 1)
    assert client.payloads() == []


def test_a_bridge_gets_no_echo_and_sees_retain(gateway):
    name = unique()
    bridge = connected(gateway, V311, level=0x84).subscribe(name)
    bridge.publish(name, "own")
    connected(gateway, V311).publish(name, "other's", retain=True)
    got = bridge.message()
    assert (got.payload, got.retain) == (b"other's", True)


@both
def test_unsubscribe(gateway, version):
    name = unique()
    client = connected(gateway, version)
    for level in "a", "b", "c/+", "d":
        client.subscribe(f"{name}/{level}")
    codes = client.unsubscribe(*(f"{name}/{level}" for level in ("a", "#", "c/+", "B", "d")))
    assert codes == ([0, 0x11, 0, 0x11, 0] if version == V5 else [])
    assert client.unsubscribe(unique()) == ([0x11] if version == V5 else [])
    for level in "a", "b", "c/c", "d":
        client.publish(f"{name}/{level}", level)
    assert client.payloads() == ["b"]


@both
def test_unsubscribe_lets_deliveries_finish(gateway, version):
    name = unique()
    client = mqtt.resumed(gateway, version, name).subscribe(name, 2)
    for qos in 1, 2:
        client.publish(name, f"at {qos}", qos)
    begun = [client.delivery().id for _ in range(2)]
    client.unsubscribe(name)
    client.vanish()
    assert [got.id for got in mqtt.resumed(gateway, version, name).messages()] == begun


def test_the_clients_receive_maximum(gateway):
    name = unique()
    client = connected(gateway, V5, receive_max=2).subscribe(name, 2)
    sender = connected(gateway, V5)
    for number, qos in enumerate([2, 1, 1, 1]):
        sender.publish(name, str(number), qos)

    def assert_nothing_is_delivered():
        time.sleep(0.2)
        client.ping()
        assert not client.inbox

    first, second = client.delivery(), client.delivery()
    client.subscribe(unique()).publish(unique(), qos=2)
    client.unsubscribe(unique())
    client.send(ack(mqtt.PUBREC, first.id))
    client.expect(mqtt.PUBREL, first.id)
    assert_nothing_is_delivered()
    client.send(ack(mqtt.PUBCOMP, first.id))
    assert client.delivery().payload == b"2"
    assert_nothing_is_delivered()
    client.acknowledge(second)
    assert client.delivery().payload == b"3"


def test_receive_maximum_binds_what_is_sent_again(gateway):
    name = unique()
    client = mqtt.resumed(gateway, V5, name).subscribe(name)
    for _ in range(3):
        client.publish(name)
    begun = [client.delivery().id for _ in range(3)]
    client.vanish()
    client = mqtt.resumed(gateway, V5, name, receive_max=1)
    for id in begun:
        got = client.delivery()
        client.ping()
        assert got.id == id and not client.inbox
        client.acknowledge(got)


@both
@pytest.mark.parametrize("kind", [mqtt.PUBACK, mqtt.SUBACK])
def test_pingreq_is_answered_while_the_broker_is_awaited(site, gateway, version, kind):
    name = unique()
    client = connected(gateway, version)
    with site.frozen_broker():
        client.send(publish(version, name, qos=1) if kind == mqtt.PUBACK else subscribe(version, (name, 1)))
        began = time.monotonic()
        client.send(mqtt.packet(mqtt.PINGREQ))
        # SUBACK need not wait for the broker, but PUBACK must.
        first = client.receive()
        if first.kind == mqtt.SUBACK:
            client.expect(mqtt.PINGRESP)
        assert first.kind != mqtt.PUBACK and time.monotonic() - began < 3
    if first.kind == mqtt.PINGRESP:
        client.expect(kind, 1)


def test_a_message_that_cannot_be_stored_ends_the_connection(site):
    gateway = site.gateway("--timeout", "2s")
    clients = [connected(gateway, version) for version in BOTH]
    with site.frozen_broker():
        for client in clients:
            client.send(publish(client.version, unique(), qos=1))
        assert [client.ending() for client in clients] == [None, 0x89]


def test_the_gateways_receive_maximum(site, gateway):
    name = unique()
    client = connected(gateway, V5)
    most = client.connack.values["receive_max"]
    assert most == 8192
    with site.frozen_broker():
        client.send(*(publish(V5, name, qos=1 + id % 2, id=id) for id in range(1, most + 1)))
        client.ping()
        client.send(publish(V5, name, qos=1, id=most + 1))
        assert client.ending() == 0x93

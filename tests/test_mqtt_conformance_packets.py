"""The rules of MQTT that the bytes of one connection decide. docs/internals/mqtt-conformance.md gives their numbers."""

import mqtt_packets as mqtt
import pytest
from mqtt_packets import (
    BOTH,
    MALFORMED,
    PROTOCOL_ERROR,
    V5,
    V31,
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
    subscribe,
    text,
    u16,
    unique,
    unsubscribe,
)

pytest_plugins = ["mqtt_fixtures"]

both = pytest.mark.parametrize("version", BOTH)


def assert_refused(address, version, code, *connects):
    """Each CONNECT ends its connection: in MQTT 5 with this code and a reason, and in 3.1.1 without a word."""
    for sent in connects:
        assert_ends(Client(address, version), code, sent)


def assert_disconnected(address, version, code, *packets):
    """The same for packets that each follow a good CONNECT."""
    for sent in packets:
        assert_ends(connected(address, version), code, sent)


def assert_ends(client, code, sent):
    client.send(sent)
    if client.version == V5:
        assert client.ending() == code and client.last.values["reason"], sent
    else:
        assert client.ending() is None, sent


@both
@pytest.mark.parametrize("bad", [b"a\0b", b"\xff", b"\xed\xa0\x80", b"\xc0\x80", b"\xe2\x82"])
def test_bad_strings(gateway, version, bad):
    connects = [connect(version, bad), connect(version, username=bad), connect(version, will=Will(bad))]
    packets = [publish(version, bad), subscribe(version, (bad, 0)), unsubscribe(version, bad)]
    if version == V5:
        pairs = [{"user": [(bad, "v")]}, {"user": [("k", bad)]}]
        for values in [*pairs, {"content_type": bad}, {"response_topic": bad}]:
            connects.append(connect(V5, will=Will("a", values=values)))
            packets.append(publish(V5, "a", **values))
        connects += [connect(V5, **values) for values in pairs]
        packets.append(packet(mqtt.DISCONNECT, b"\0" + properties(V5, reason=bad)))
    assert_refused(gateway, version, MALFORMED, *connects)
    assert_disconnected(gateway, version, MALFORMED, *packets)


@both
def test_reserved_flags(gateway, version):
    good = [ack(kind, 1) for kind in (mqtt.PUBACK, mqtt.PUBREC, mqtt.PUBREL, mqtt.PUBCOMP)]
    good += [subscribe(version, ("a", 0)), unsubscribe(version, "a")]
    good += [packet(kind) for kind in (mqtt.PINGREQ, mqtt.DISCONNECT, mqtt.AUTH)]
    for bit in 1, 2, 4, 8:
        assert_disconnected(gateway, version, MALFORMED, *(bytes([it[0] ^ bit]) + it[1:] for it in good))
        assert answer(gateway, version, bytes([mqtt.CONNECT | bit]) + connect(version)[1:]) is None


@both
def test_packet_types(gateway, version):
    assert_disconnected(gateway, version, MALFORMED, packet(0))
    servers = [packet(mqtt.CONNACK, b"\0\0" + properties(version)), packet(mqtt.PINGRESP)]
    servers += [packet(kind, u16(1) + properties(version) + b"\0") for kind in (mqtt.SUBACK, mqtt.UNSUBACK)]
    assert_disconnected(gateway, version, PROTOCOL_ERROR, *servers)


@both
def test_lengths(gateway, version):
    ending = b"\0\0" if version == V5 else b""
    assert_disconnected(
        gateway,
        version,
        MALFORMED,
        b"\x30\x80\x80\x80\x80\x01",
        packet(mqtt.PUBLISH),
        packet(mqtt.PUBLISH, u16(9) + b"short"),
        packet(mqtt.PUBLISH | 2, text("a") + b"\1"),
        packet(mqtt.PUBACK, b"\1"),
        packet(mqtt.SUBSCRIBE, u16(1) + properties(version) + text("a")),
        packet(mqtt.PINGREQ, b"\0"),
        packet(mqtt.PUBACK, u16(1) + ending + b"\0"),
        packet(mqtt.DISCONNECT, ending + b"\0"),
    )


def test_padded_integers(gateway):
    padded = [b"\xc0\x80\x00", packet(mqtt.PUBLISH, text("a") + b"\x80\0")]
    assert_disconnected(gateway, V5, MALFORMED, *padded, subscribe(V5, ("a", 0), raw=b"\x0b\x81\0"))
    good = connect(V5)
    assert_refused(gateway, V5, MALFORMED, bytes([good[0], good[1] | 0x80, 0]) + good[2:])

    older = connected(gateway, V311)
    older.send(padded[0])
    older.expect(mqtt.PINGRESP)


def test_misplaced_properties(gateway):
    assert_disconnected(
        gateway,
        V5,
        MALFORMED,
        packet(mqtt.PUBLISH, text("a")),
        packet(mqtt.PUBLISH, text("a") + b"\x05\x01\x01"),
        publish(V5, "a", "payload", raw=b"\x02\0"),
        publish(V5, "a", raw=b"\x7f\0"),
        publish(V5, "a", will_delay=1),
        subscribe(V5, ("a", 0), expiry=1),
        unsubscribe(V5, "a", subscription_ids=[1]),
        packet(mqtt.PUBACK, u16(1) + b"\0" + properties(V5, alias=1)),
    )
    assert_refused(
        gateway, V5, MALFORMED, connect(V5, alias=1), connect(V5, will=Will("a", values={"alias": 1}))
    )


def test_forbidden_property_values(gateway):
    assert_refused(
        gateway,
        V5,
        PROTOCOL_ERROR,
        connect(V5, receive_max=0),
        connect(V5, packet_max=0),
        connect(V5, problem_info=2),
        connect(V5, wants_response_info=2),
        connect(V5, auth_data=b"without a method"),
        connect(V5, receive_max=1, raw=b"\x21\0\1"),
        connect(V5, will=Will("a", values={"will_delay": 0, "raw": b"\x18\0\0\0\0"})),
    )
    assert_disconnected(
        gateway,
        V5,
        PROTOCOL_ERROR,
        publish(V5, "a", utf8=2),
        publish(V5, "a", expiry=0, raw=b"\x02\0\0\0\0"),
        publish(V5, "a", subscription_ids=[1]),
        subscribe(V5, ("a", 0), subscription_ids=[0]),
        subscribe(V5, ("a", 0), subscription_ids=[1, 2]),
    )


def test_unknown_reason_codes(gateway):
    acks = [
        ack(mqtt.PUBACK, 1, 0x92),
        ack(mqtt.PUBREC, 1, 1),
        ack(mqtt.PUBREL, 1, 0x80),
        ack(mqtt.PUBCOMP, 1, 0x10),
    ]
    assert_disconnected(gateway, V5, PROTOCOL_ERROR, *acks, packet(mqtt.DISCONNECT, b"\x03"))


@both
def test_packet_id_zero(gateway, version):
    packets = [publish(version, "a", qos=qos, id=0) for qos in (1, 2)]
    packets += [subscribe(version, ("a", 0), id=0), unsubscribe(version, "a", id=0), ack(mqtt.PUBACK, 0)]
    assert_disconnected(gateway, version, PROTOCOL_ERROR, *packets)


@both
def test_connect_comes_first_and_once(gateway, version):
    for first in packet(mqtt.PINGREQ), publish(version, "a"), subscribe(version, ("a", 0)):
        assert answer(gateway, version, first, connect(version)) is None
    assert_disconnected(gateway, version, PROTOCOL_ERROR, connect(version))


def test_protocol_name(gateway):
    for name in "mqtt", "MQT", "a much longer name":
        assert answer(gateway, V311, connect(V311, protocol=name)) is None
    assert_refused(gateway, V5, 0x84, connect(V5, protocol="MQTX"), connect(V5, protocol="MQIsdp"))


def test_protocol_level(gateway):
    for level in 0, 2, 6, 0x86, 0xFF:
        assert answer(gateway, V311, connect(V311, level=level)) == 1
    assert answer(gateway, V31, connect(V31, level=2)) == 1


@both
def test_connect_flags(gateway, version):
    flags = [mqtt.CLEAN | bits for bits in (0x01, 0x08, 0x10, mqtt.WILL_RETAIN)]
    connects = [connect(version, flags=it) for it in flags]
    assert_refused(gateway, version, MALFORMED, *connects, connect(version, will=Will("a", qos=3)))


@both
def test_connect_fields(gateway, version):
    named = mqtt.CLEAN | mqtt.USER_NAME
    assert_refused(
        gateway,
        version,
        MALFORMED,
        packet(mqtt.CONNECT, text("MQTT") + bytes([version, mqtt.CLEAN, 0, 0]) + properties(version)),
        connect(version, flags=mqtt.CLEAN | mqtt.WILL),
        connect(version, flags=mqtt.CLEAN, will=Will("a")),
        connect(version, flags=named),
        connect(version, flags=mqtt.CLEAN, username="u"),
        connect(version, flags=named | mqtt.PASSWORD, username="u"),
        connect(version, flags=named, username="u", password="p"),
        connect(version, rest=b"\0"),
    )


def test_password_without_user_name(gateway):
    assert answer(gateway, V311, connect(V311, password="p")) is None
    connected(gateway, V5, password=b"\0\xff").ping()


@both
def test_publish_flags(gateway, version):
    assert_disconnected(gateway, version, MALFORMED, publish(version, "a", qos=3))
    assert_disconnected(gateway, version, PROTOCOL_ERROR, publish(version, "a", dup=True))


@both
def test_bad_names(gateway, version):
    for name in "", "a/+", "#", "a#b":
        assert_disconnected(gateway, version, PROTOCOL_ERROR, publish(version, name, qos=1))
        assert_refused(gateway, version, PROTOCOL_ERROR, connect(version, will=Will(name)))
        if name and version == V5:
            values = {"response_topic": name}
            assert_disconnected(gateway, V5, PROTOCOL_ERROR, publish(V5, "a", qos=1, **values))
            assert_refused(gateway, V5, PROTOCOL_ERROR, connect(V5, will=Will("a", values=values)))


@both
def test_empty_filters(gateway, version):
    packets = [
        subscribe(version),
        unsubscribe(version),
        subscribe(version, ("", 0)),
        unsubscribe(version, ""),
    ]
    assert_disconnected(gateway, version, PROTOCOL_ERROR, *packets)


@both
def test_subscription_options(gateway, version):
    reserved = [0x40, 0x80] if version == V5 else [0x04, 0x08, 0x10, 0x20, 0x40, 0x80]
    assert_disconnected(gateway, version, MALFORMED, *(subscribe(version, ("a", bit)) for bit in reserved))
    pairs = [("a", 0x03), ("a", 0x30), ("$share/group/a", mqtt.NO_LOCAL)]
    assert_disconnected(gateway, version, PROTOCOL_ERROR, *(subscribe(version, pair) for pair in pairs))


@both
@pytest.mark.parametrize("filter", ["a/#/b", "a#", "#/", "a+", "+a/b"])
def test_misplaced_wildcards(gateway, version, filter):
    client = connected(gateway, version)
    client.send(subscribe(version, (filter, 0)))
    got = client.receive()
    if version == V311:
        assert got is None
    elif got.kind == mqtt.SUBACK:
        assert got.codes == [0x8F]
    else:
        assert got.code in (MALFORMED, PROTOCOL_ERROR, 0x8F) and client.receive() is None


def test_extended_authentication(gateway):
    assert_refused(gateway, V5, 0x8C, connect(V5, auth_method="SCRAM-SHA-1"))
    again = packet(mqtt.AUTH, b"\x19" + properties(V5, auth_method="SCRAM-SHA-1"))
    assert_disconnected(gateway, V5, PROTOCOL_ERROR, again)


def test_connack_properties(gateway):
    values = connected(gateway, V5).connack.values
    assert values["shared_available"] == 0
    assert not values.keys() & {"response_info", "auth_method", "server_reference", "server_keep_alive"}
    assert not values.keys() & {"qos_max", "retain_available", "wildcards_available", "ids_available"}


def test_shared_subscriptions_are_refused(gateway):
    client = connected(gateway, V5)
    client.send(subscribe(V5, ("$share/group/a", 1)))
    assert client.expect(mqtt.SUBACK, 1).codes == [0x9E]


@both
def test_the_gateways_packet_limit(gateway, version):
    limit = connected(gateway, V5).connack.values["packet_max"]
    # The fixed header takes five bytes, so this packet is one byte too large.
    assert_disconnected(gateway, version, 0x95, bytes([mqtt.PUBLISH]) + mqtt.varint(limit - 4))


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_the_clients_packet_limit(gateway, qos):
    name = unique()
    small = connected(gateway, V5, packet_max=100, receive_max=1).subscribe(name, qos)
    room = 100 - len(publish(V5, name, qos=qos))
    sender = connected(gateway, V5)
    for size in room + 1, room, room + 1, 1:
        sender.publish(name, bytes(size), qos)
    assert [len(small.message().payload) for _ in range(2)] == [room, 1]


@pytest.mark.parametrize("limits", [{"packet_max": 30}, {"problem_info": 0}])
def test_reasons_are_left_out(guarded, limits):
    def refusals(**values):
        client = connected(guarded, V5, **mqtt.LOGIN, **values)
        found = []
        for kind, sent in [
            (mqtt.PUBACK, publish(V5, "closed", qos=1)),
            (mqtt.PUBREC, publish(V5, "closed", qos=2)),
            (mqtt.PUBCOMP, ack(mqtt.PUBREL, 1)),
            (mqtt.PUBREL, ack(mqtt.PUBREC, 1)),
            (mqtt.SUBACK, subscribe(V5, ("closed", 0))),
            (mqtt.UNSUBACK, unsubscribe(V5, "closed")),
        ]:
            client.send(sent)
            found.append(client.expect(kind, 1))
        client.send(publish(V5, "closed"))
        found.append(client.expect(mqtt.DISCONNECT))
        stranger = Client(guarded, V5)
        stranger.send(connect(V5, username="nobody", **values))
        return [*found, stranger.expect(mqtt.CONNACK)]

    full, short = refusals(), refusals(**limits)
    assert all(got.size > 30 for got in [full[0], full[1], *full[-2:]])
    assert [got.code for got in short] == [got.code for got in full]
    if "packet_max" in limits:
        assert all(got.size <= 30 for got in short)
    else:
        assert not any(got.values for got in short[:-2]) and all(got.values for got in short[-2:])


def test_a_client_too_small_for_connack(gateway):
    client = Client(gateway, V5)
    client.send(connect(V5, packet_max=5))
    assert client.ending() == 0x83 and client.last.size == 5
    assert answer(gateway, V5, connect(V5, packet_max=4)) is None
    assert connected(gateway, V5, packet_max=30, session_expiry=1, keep_alive=60).connack.size <= 30
    assert connected(gateway, V5, "", packet_max=70, session_expiry=1, keep_alive=60).connack.size <= 70


def test_the_clients_aliases(gateway):
    name = unique()
    watcher = connected(gateway, V5).subscribe(f"{name}/#")
    client = connected(gateway, V5)
    top = client.connack.values["alias_max"]
    for alias in range(1, top + 1):
        client.publish(f"{name}/{alias}", qos=0, alias=alias)
    client.publish(f"{name}/new", alias=2)
    for alias in top, 2, 1:
        client.publish("", alias=alias)
    got = watcher.messages()
    expected = [*range(1, top + 1), "new", top, "new", 1]
    assert [message.name for message in got] == [f"{name}/{level}" for level in expected]
    assert not any("alias" in message.values for message in got)


def test_bad_aliases(gateway):
    client_id = unique()
    client = mqtt.resumed(gateway, V5, client_id)
    top = client.connack.values["alias_max"]
    assert_disconnected(gateway, V5, 0x94, publish(V5, "a", alias=0), publish(V5, "a", alias=top + 1))
    client.publish(unique(), alias=1)
    client.leave()
    assert_ends(mqtt.resumed(gateway, V5, client_id), PROTOCOL_ERROR, publish(V5, "", alias=1))


def test_the_gateways_aliases(gateway):
    name = unique()
    client = mqtt.resumed(gateway, V5, name, alias_max=2).subscribe(f"{name}/#")
    none = connected(gateway, V5, alias_max=0).subscribe(f"{name}/#")
    names = [f"{name}/{level}" for level in "abcabc"]
    for sent in names:
        none.publish(sent)
    got = [client.delivery() for _ in names]
    assert [message.values.get("alias") for message in got] == [1, 2, None, 1, 2, None]
    assert [message.name for message in got] == [*names[:3], "", "", names[2]]
    assert [(message.name, message.values) for message in none.messages()] == [(it, {}) for it in names]

    # What is sent again on a new connection must not rest on the aliases of the old one.
    for message in got[:3]:
        client.acknowledge(message)
    client.leave()
    client = mqtt.resumed(gateway, V5, name, alias_max=2)
    assert [client.message().name for _ in range(3)] == names[3:]


@both
def test_packets_may_be_cut_anywhere(gateway, version):
    name = unique()
    client = Client(gateway, version)
    for byte in connect(version) + subscribe(version, (name, 0)):
        client.send(bytes([byte]))
    client.expect(mqtt.CONNACK)
    client.expect(mqtt.SUBACK, 1)
    payloads = [bytes(size) for size in (0, 127, 16_384, 2_097_152)]
    client.send(*(publish(version, name, payload) for payload in payloads))
    assert [client.message().payload for _ in payloads] == payloads


def test_default_values_are_accepted(gateway):
    name = unique()
    watcher = connected(gateway, V5).subscribe(name)
    blank = {"utf8": 0, "expiry": 0, "content_type": "", "response_topic": "", "correlation": b""}
    will = Will(name, "", values={"will_delay": 0, **blank})
    defaults = {"session_expiry": 0, "alias_max": 0, "problem_info": 1, "wants_response_info": 0}
    client = connected(gateway, V5, will=will, username="", password="", receive_max=65535, **defaults)
    client.publish(name, user=[("", "")], **blank)
    client.send(ack(mqtt.PUBACK, 7, 0), packet(mqtt.PUBACK, u16(7) + b"\0\0"))
    client.ping()
    client.vanish()
    kept = {"content_type": "", "correlation": b""}
    assert [watcher.message().values for _ in range(2)] == [{**kept, "user": [("", "")]}, kept]


@pytest.mark.parametrize("version", [V31, V311])
def test_a_bridges_protocol_level(gateway, version):
    name = unique()
    will = Will(f"$SYS/broker/connection/{name}/state", "0", retain=True)
    bridge = connected(gateway, version, name, level=0x80 | version, clean=False, will=will).subscribe(name)
    connected(gateway, V5).publish(name, "for the bridge")
    assert bridge.message().payload == b"for the bridge"


def test_mqtt_3_1(gateway):
    name = unique()
    client = connected(gateway, V31, name, clean=False)
    # MQTT 3.1 sets DUP on a SUBSCRIBE or a PUBREL that it repeats.
    client.send(bytes([mqtt.SUBSCRIBE | 8]) + subscribe(V31, (name, 1))[1:])
    client.expect(mqtt.SUBACK, 1)
    client.send(ack(mqtt.PUBREL | 8, 2))
    client.expect(mqtt.PUBCOMP, 2)
    client.leave()

    connected(gateway, V31, protocol="MQTT").publish(name, "kept")
    client = connected(gateway, V31, name, flags=mqtt.USER_NAME | mqtt.PASSWORD)
    assert not client.connack.session_present and client.message().payload == b"kept"

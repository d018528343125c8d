"""Messages through gateways, with Mosquitto's clients and paho."""

import json
import queue
import random
import signal
import subprocess

import pytest
from mqtt_devices import PATIENCE, V3, V5, Device, Raw, gateway, mosquitto, prepare, properties, text
from paho.mqtt.subscribeoptions import SubscribeOptions


@pytest.mark.parametrize("version", ["mqttv311", "mqttv5"])
def test_mosquittos_clients_talk_through_two_gateways_at_each_qos(zone, version):
    prepare(zone, "alice", "bob")
    near, far = gateway(zone, "alice"), gateway(zone, "bob")
    assert (
        mosquitto("pub", near, "-V", version, "-t", "t/ready", "-m", "yes", "-r", "-q", "1").returncode == 0
    )
    words = ["-p", str(far.port), "-V", version, "-t", "t/#", "-q", "2", "-F", "%t %q %r %p", "-C", "151"]
    command = ["mosquitto_sub", "-h", "127.0.0.1", "-W", str(PATIENCE), *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sub:
        assert sub.stdout.readline() == "t/ready 1 1 yes\n"
        for qos in "012":
            lines = "".join(f"{number}\n" for number in range(50))
            assert (
                mosquitto("pub", near, "-V", version, "-t", "t/a", "-q", qos, "-l", input=lines).returncode
                == 0
            )
            assert [sub.stdout.readline() for _ in range(50)] == [f"t/a {qos} 0 {n}\n" for n in range(50)]
    assert sub.returncode == 0


def test_wildcards_overlapping_filters_and_unsubscribing(zone):
    prepare(zone, "alice")
    zone.run("hq", "topic", "create", "u", "--lock", "compact")
    zone.run("hq", "topic", "create", "sums", "--lock", "aggregate", "--fields", "a")
    zone.run("hq", "grant", "u", "alice", "--publish", "--subscribe")
    zone.run("hq", "grant", "sums", "alice", "--subscribe")
    zone.run("alice", "pub", "t", "before the gateway", "--subject", "a/x")
    server = gateway(zone, "alice")
    device, sender = Device(server, V3), Device(server)
    sender.publish("t/a/x", "before the subscription")
    assert [device.subscribe(topic) for topic in ["t/+/x", "t/a/#", "+/c", "sums/#"]] == [1, 1, 1, 0x80]
    for topic in ["t/a/x", "t/a", "t/b/x", "t/b/y", "t/b/x/z", "t"]:
        sender.publish(topic, "1")
    assert [topic for topic, _ in device.until_mark()] == ["t/a/x", "t/a", "t/b/x"]
    sender.publish("u/c", "another topic")
    assert device.take(1) == ["another topic"]

    device.client.unsubscribe("t/a/#")
    device.subacks.get(timeout=PATIENCE)
    sender.publish("t/a", "1")
    assert device.until_mark() == []


def test_properties_are_headers_and_both_kinds_of_client_meet(zone):
    prepare(zone, "alice")
    device = Device(gateway(zone, "alice"))
    device.subscribe("t/#", properties=properties("SUBSCRIBE", SubscriptionIdentifier=7))
    pairs = [("unit", "°C"), ("unit", "K"), ("mqtt.retain", "1")]
    more = {"ContentType": "text/plain", "ResponseTopic": "t/reply", "CorrelationData": b"\0\xff"}
    sent = properties("PUBLISH", UserProperty=pairs, MessageExpiryInterval=1000, **more)
    device.publish("t/icu/bed-3", "21", properties=sent)
    got = device.next().properties
    assert got.UserProperty == pairs and got.SubscriptionIdentifier == [7]
    assert {name: getattr(got, name) for name in more} == more and 800 < got.MessageExpiryInterval <= 1000
    native = json.loads(zone.run("alice", "sub", "t", "--no-follow", "--format", "json").stdout)
    assert (native["subject"], native["publisher"]) == ("icu/bed-3", "alice") and "unit" in str(
        native["headers"]
    )

    zone.run("alice", "pub", "t", "no name for MQTT", "--subject", "a/+")
    zone.run("alice", "pub", "t", "22", "--subject", "ward", "--header", "by=hand", "--header", "bad=a\nb")
    message = device.next()
    assert (message.topic, message.payload, message.properties.UserProperty) == (
        "t/ward",
        b"22",
        [("by", "hand")],
    )


def test_a_whole_tree_fits_one_topic(zone):
    prepare(zone, "alice", topic="house")
    device = Device(gateway(zone, "alice", "--topic", "house"))
    assert device.subscribe("#") == 1
    names = ["homeassistant/sensor/hall/config", "/leading slash", "küche/"]
    for name in [*names, "$private/x"]:
        assert device.publish(name, "1") == "Success"
    assert [name for name, _ in device.until_mark("mark")] == names
    lines = zone.run("alice", "sub", "house", "--no-follow", "--format", "json").stdout.splitlines()
    assert [json.loads(line)["subject"] for line in lines[:3]] == names


def test_subscription_options_and_sizes(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    device, other = Device(server), Device(server, properties=properties("CONNECT", MaximumPacketSize=100))
    other.publish("t/a", "old", retain=True)
    options = SubscribeOptions(1, noLocal=True, retainAsPublished=True, retainHandling=2)
    assert device.subscribe("t/a", options=options) == 1
    device.publish("t/a", "its own")
    other.publish("t/a", "new", retain=True)
    message = device.next()
    assert (message.payload, message.retain) == (b"new", True)

    large = random.randbytes(1_500_000)
    assert device.subscribe("t/large") == other.subscribe("t/large") == 1
    device.publish("t/large", large)
    assert device.next().payload == large and other.until_mark() == []
    assert device.subscribe("$share/group/t/a") == 0x9E and device.subscribe("t" + "/a" * 64) == 0x8F

    raw = Raw(server, "raw", flags=2)
    raw.socket.sendall(b"\x30\xff\xff\xff\x7f")
    assert raw.receive() is None and "the limit is 16777216" in server.log.read_text()


def test_a_client_gets_no_more_than_its_window(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    slow, other = (
        Device(server, ack=False, properties=properties("CONNECT", ReceiveMaximum=2)),
        Device(server),
    )
    slow.subscribe("t/a")
    for payload in "123":
        other.publish("t/a", payload)
    first, _ = slow.next(), slow.next()
    assert slow.subscribe("t/b") == 1 and slow.messages.empty()
    slow.client.ack(first.mid, 1)
    assert slow.take(1) == ["3"]


def test_a_policy_decides_what_the_gateway_delivers(zone):
    zone.add("alice", "bob")
    zone.run("hq", "topic", "create", "t", "--lock", "attribute", "--attr", "urgent")
    zone.run("hq", "grant", "t", "alice", "bob", "--publish")
    zone.run("hq", "grant", "t", "bob", "--subscribe", "--policy", "not urgent")
    for subject, attributes in ("shown", []), ("withheld", ["--attr", "urgent"]):
        zone.run("alice", "pub", "t", "1", "--subject", subject, "--header", "mqtt.retain=1", *attributes)
    device = Device(gateway(zone, "bob"))
    assert device.subscribe("t/#") == 1 and device.until_mark() == [("t/shown", "1")]


def test_a_publish_is_acknowledged_only_once_the_broker_has_it(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    device, raw = Device(server), Raw(server, "raw", flags=2)
    device.subscribe("t/#")
    device.publish("t/a", "1")
    zone.broker.kill()
    zone.broker.wait()
    device.client.publish("t/a", "2", 1)
    with pytest.raises(queue.Empty):
        device.acks.get(timeout=1)
    raw.send(0x34, text("t/a") + b"\0\1" + b"3")
    raw.send(0xC0)
    assert raw.receive() == (0xD0, b"")
    zone.serve("srv", "broker")
    assert device.acks.get(timeout=PATIENCE) == "Success" and raw.receive() == (0x50, b"\0\1")
    assert device.take(3) == ["1", "2", "3"]


def test_wills(zone):
    prepare(zone, "alice", "bob")
    server, watcher = gateway(zone, "alice"), Device(gateway(zone, "bob"))
    watcher.subscribe("t/will")

    def will(payload, **more):
        return {"topic": "t/will", "payload": payload, "qos": 1, **more}

    Device(server, will=will("left politely")).leave()
    for version in V3, V5:
        Device(server, version, will=will("vanished")).vanish()
        assert watcher.take(1) == ["vanished"]

    silent = Raw(server, "silent", flags=0x06, keep_alive=1, rest=text("t/will") + text("fell silent"))
    assert watcher.take(1) == ["fell silent"] and silent.receive() is None

    old = Device(server, session="twin", will=will("taken over"))
    Device(server, session="twin").publish("t/will", "back")
    assert old.ended() == "Session taken over" and watcher.take(2) == ["taken over", "back"]

    for delay in 3000, 1:
        delayed = will(f"after {delay}", properties=properties("WILLMESSAGE", WillDelayInterval=delay))
        Device(server, session="patient", will=delayed).vanish()
    assert watcher.take(1) == ["after 1"]

    last = Device(server, will=will("gateway stopped", retain=True))
    server.send_signal(signal.SIGTERM)
    assert server.wait(PATIENCE) == 0 and last.ended() == "Server shutting down"
    assert watcher.until_mark() == [("t/will", "gateway stopped")]


def test_the_benchmark_measures_both_servers(zone):
    ended = zone.run("hq", "bench", "mqtt", "--in-flight", "1,50", "--time", "100ms", "--json")
    rows = json.loads(ended.stdout)
    assert [row["in_flight"] for row in rows] == [1, 50]
    assert all(row["veilbus_per_s"] > 0 and row["mosquitto_per_s"] > 0 for row in rows)

"""What a gateway has accepted outlasts outages, crashes, restores and a full disk, and is stored once."""

import random
import resource
import signal
import time

import mqtt_packets as raw
import paho.mqtt.client as paho
import pytest
from conftest import eventually, free_address
from mqtt_access import wait_for_log
from mqtt_devices import (
    V3,
    Device,
    fetch,
    gateway,
    metric,
    monitored_gateway,
    prepare,
    properties,
    stop,
    stored,
)

HASTY = ["--timeout", "1s"]


def will(payload, **more):
    return {"topic": "t/status", "payload": payload, "qos": 1, **more}


@pytest.mark.parametrize("mishap", ["time-out", "crash", "stop", "restore"])
def test_a_will_and_a_retained_value_outlast_an_outage(zone, mishap):
    prepare(zone, "alice", "bob")
    server = monitored_gateway(zone, "alice", *HASTY)
    device = Device(server, V3, will=will("Offline", retain=True))
    assert device.publish("t/status", "Online", retain=True) == "Success"
    assert fetch(server, "/health") == (200, "ok\n")
    zone.run("srv", "store", "copy", "srv", "backup")
    stop(zone.broker, "kill")

    device.publish("t/plain", "at most once", 0)
    device.publish("t/lamp", "on", 0, retain=True)
    device.vanish()
    wait_for_log(server, "dropped 1 of the messages: they have QoS 0")
    assert fetch(server, "/health")[0] == 503 and metric(server, "outbox_messages") == 2
    if mishap in ("crash", "stop"):
        stop(server, "kill" if mishap == "crash" else "terminate")
        server = monitored_gateway(zone, "alice", *HASTY)
    if mishap == "restore":
        zone.restore("backup")
    else:
        zone.serve("srv", "broker")

    eventually(lambda: metric(server, "outbox_messages") == 0)
    eventually(lambda: fetch(server, "/health")[0] == 200)
    assert stored(zone, "bob") == ["Online", "on", "Offline"]
    watcher = Device(gateway(zone, "bob"))
    assert watcher.subscribe("t/#") == 1 and watcher.take(2) == ["on", "Offline"]


def test_a_killed_gateway_publishes_the_wills_when_it_starts(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    delay = properties("WILLMESSAGE", WillDelayInterval=3)
    Device(server, will=will("left politely")).leave()
    devices = [
        Device(server, V3, will=will("clean")),
        Device(server, session="late", will=will("after its delay", properties=delay)),
        Device(server, session="back", will=will("came back in time", properties=delay)),
    ]
    stop(server, "kill")
    for device in devices:
        device.ended()

    server = gateway(zone, "alice")
    back = Device(server, session="back")
    eventually(lambda: len(stored(zone, "alice")) == 2)
    back.leave()
    stop(server, "kill")
    stop(gateway(zone, "alice"))
    assert stored(zone, "alice") == ["clean", "after its delay"]


@pytest.mark.parametrize("arrives", [True, False])
@pytest.mark.parametrize("mishap", ["time-out", "crash"])
def test_qos_2_is_stored_once_whether_or_not_the_first_try_arrives(zone, mishap, arrives):
    prepare(zone, "alice")
    server = monitored_gateway(zone, "alice", *HASTY)
    sender = raw.resumed(server.address, raw.V311, "sender")
    sender.publish("t/a", "first", 2)
    zone.broker.send_signal(signal.SIGSTOP)
    sender.send(raw.publish(raw.V311, "t/a", "once", 2, id=7))
    sender.ping()
    if mishap == "crash":
        time.sleep(0.5)
        stop(server, "kill")
    else:
        wait_for_log(server, "cannot publish to t")
        sender.vanish()
    if arrives:
        zone.broker.send_signal(signal.SIGCONT)
    else:
        stop(zone.broker, "kill")
        zone.serve("srv", "broker")
    if mishap == "crash":
        server = gateway(zone, "alice")

    sender = raw.resumed(server.address, raw.V311, "sender")
    sender.send(raw.publish(raw.V311, "t/a", "once", 2, id=7, dup=True))
    sender.expect(raw.PUBREC, 7)
    sender.send(raw.ack(raw.PUBREL, 7))
    sender.expect(raw.PUBCOMP, 7)
    sender.publish("t/a", "last", 2)
    assert stored(zone, "alice") == ["first", "once", "last"]


def test_qos_2_waits_past_the_time_out_and_qos_1_is_handed_back(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice", *HASTY)
    patient, hasty = Device(server), Device(server)
    assert patient.publish("t/a", "first", 2) == "Success"
    stop(zone.broker, "kill")
    patient.client.publish("t/a", "once", 2)
    hasty.client.publish("t/a", "not accepted", 1)
    assert hasty.ended() == "Server busy"
    zone.serve("srv", "broker")
    assert patient.acks.get(timeout=60) == "Success" and patient.ends.empty()
    assert stored(zone, "alice") == ["first", "once"]


def test_paho_at_qos_2_through_crashes_of_the_gateways_and_the_broker(zone):
    prepare(zone, "alice", "bob")
    addresses = {member: free_address() for member in ("alice", "bob")}
    servers = {member: gateway(zone, member, *HASTY, listen=address) for member, address in addresses.items()}

    def client(member):
        made = paho.Client(paho.CallbackAPIVersion.VERSION2, member, clean_session=False)
        made.reconnect_delay_set(0.1, 0.1)
        made.connect("127.0.0.1", servers[member].port)
        made.loop_start()
        return made

    subscriber = Device(servers["bob"], V3, session="bob")
    assert subscriber.subscribe("t/a", 2) == 2
    subscriber.leave()
    taken, sent = [], []
    sender, reader = client("alice"), client("bob")
    reader.on_message = lambda _, __, message: taken.append(message.payload.decode())
    chance = random.Random(1)
    for victim in ["alice", "bob", "alice", "broker", "alice", "bob"] * 2:
        eventually(lambda: sender.is_connected() and reader.is_connected())
        for _ in range(100):
            sent.append(str(len(sent)))
            sender.publish("t/a", sent[-1], 2)
        time.sleep(chance.uniform(0, 0.05))
        if victim == "broker":
            stop(zone.broker, "kill")
            zone.broker = zone.serve("srv", "broker")
        else:
            stop(servers[victim], "kill")
            servers[victim] = gateway(zone, victim, *HASTY, listen=addresses[victim])
    eventually(lambda: len(taken) >= len(sent))
    for done in sender, reader:
        done.loop_stop()
    assert stored(zone, "bob") == sent and taken == sent


def test_on_a_full_disk_the_gateway_promises_nothing_and_then_goes_on(zone):
    prepare(zone, "alice")
    server = monitored_gateway(zone, "alice")
    device = Device(server)
    assert device.subscribe("t/#") == 1 and device.publish("t/a", "first") == "Success"
    sender = raw.resumed(server.address, raw.V5, "sender")
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))

    assert device.publish("t/a", "retained", retain=True) == "Success"
    eventually(lambda: fetch(server, "/health")[0] == 503)
    assert Device(server, session="new").reason == "Server busy"
    assert device.publish("t/a", "needs no disk") == "Success"
    sender.send(raw.publish(raw.V5, "t/a", "once", 2))
    sender.ping()
    assert stored(zone, "alice") == ["first", "retained", "needs no disk"]

    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert sender.expect(raw.PUBREC, 1).code == 0
    assert device.take(4) == ["first", "retained", "needs no disk", "once"]
    assert server.log.read_text().count("cannot save the gateway's state") == 1
    stop(server, "kill")
    stop(zone.broker)
    offline = Device(gateway(zone, "alice"))
    assert offline.subscribe("t/a") == 1 and offline.take(1) == ["retained"]


def test_a_flood_of_retained_values_in_an_outage_is_taken_and_the_newest_are_kept(zone):
    prepare(zone, "alice")
    server = monitored_gateway(zone, "alice", "--timeout", "10m")
    sender = raw.connected(server.address, raw.V311)
    sender.publish("t/a", "first")
    stop(zone.broker, "kill")
    for number in range(5000):
        sender.publish(f"t/{number % 2}", f"{number:<10000}", 0, retain=True)
    sender.subscribe("t/none")
    assert metric(server, 'dropped_messages_total{cause="superseded"}') > 3000
    stop(server)

    zone.serve("srv", "broker")
    server = monitored_gateway(zone, "alice")
    eventually(lambda: metric(server, "outbox_messages") == 0)
    numbers = [int(payload) for payload in stored(zone, "alice")[1:]]
    assert numbers == sorted(set(numbers)) and numbers[-2:] == [4998, 4999]


def test_a_relays_refusal_destroys_nothing_that_waits(zone):
    prepare(zone, "alice")
    relay = free_address()
    zone.run("hq", "authority", "new-broker", "edge", "--relay")
    server = gateway(zone, "alice")
    device = Device(server, will=will("Offline"))
    stop(server, "kill")
    device.ended()

    zone.serve("edge", "broker", "--listen", relay)
    server = monitored_gateway(zone, "alice", "--broker", relay)
    eventually(lambda: "relay" in fetch(server, "/health")[1])
    assert metric(server, "outbox_messages") == 1
    stop(server, "kill")
    gateway(zone, "alice")
    eventually(lambda: stored(zone, "alice") == ["Offline"])


def test_a_gateway_with_no_grant_says_so(zone):
    prepare(zone, "alice", topic="house")
    server = monitored_gateway(zone, "alice", "--topic", "hosue")
    status, text = fetch(server, "/health")
    assert status == 503 and "no grant on hosue" in text and "no grant on hosue" in server.log.read_text()
    assert Device(server).subscribe("lamp") == 0x87
    wait_for_log(server, "the member may read no such topic")

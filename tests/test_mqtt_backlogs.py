"""Clients that are slow or away get all that the log has kept, and cost no copy of it."""

import re
import signal
import subprocess
import time
from pathlib import Path

import mqtt_packets as raw
from conftest import eventually
from mqtt_devices import (
    PATIENCE,
    V3,
    Device,
    gateway,
    metric,
    monitored_gateway,
    mosquitto,
    prepare,
    state_bytes,
    stop,
    stored,
)


def publish_lines(zone, lines, subject="a", topic="t"):
    text = "".join(f"{line}\n" for line in lines)
    zone.run("alice", "pub", topic, "--lines", "--subject", subject, input=text.encode())


def resident_mb(server):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) / 1000


def test_a_client_that_pauses_gets_every_message(zone):
    prepare(zone, "alice", "bob")
    server = monitored_gateway(zone, "bob")
    count = 150_000
    words = ["-t", "t/a", "-q", "1", "-c", "-i", "logger"]
    assert mosquitto("sub", server, *words, "-E").returncode == 0
    command = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(server.port), *words, "-C", str(count)]
    with subprocess.Popen([*command, "-W", "200"], stdout=subprocess.PIPE, text=True) as sub:
        eventually(lambda: metric(server, "connections") == 1)
        sub.send_signal(signal.SIGSTOP)
        try:
            publish_lines(zone, range(count))
            assert Device(server).subscribe("t/b") == 1
            assert metric(server, "sessions_behind") == 1
        finally:
            sub.send_signal(signal.SIGCONT)
        assert sub.stdout.read().split() == [str(number) for number in range(count)]
    assert metric(server, "sessions_behind") == 0 < metric(server, "replays_total")


def test_a_client_that_stops_acknowledging_holds_up_nobody_and_loses_nothing(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    stuck = raw.connected(server.address, raw.V5, receive_max=1).subscribe("t/a")
    device = Device(server)
    assert device.subscribe("t/a") == 1
    payloads = [bytes([number]) * 8_000_000 for number in range(9)]
    for payload in payloads:
        assert device.publish("t/a", payload) == "Success" and device.next().payload == payload
    assert all(stuck.message().payload == payload for payload in payloads)


def test_absent_sessions_cost_no_copy_of_their_backlog(zone):
    prepare(zone, "alice")
    server = monitored_gateway(zone, "alice")
    for first in range(0, 2000, 100):
        clients = [raw.Client(server.address, raw.V311) for _ in range(100)]
        for number, client in enumerate(clients, first):
            client.send(
                raw.connect(raw.V311, f"device-{number}", clean=False), raw.subscribe(raw.V311, ("#", 1))
            )
        for client in clients:
            client.expect(raw.CONNACK)
            assert client.expect(raw.SUBACK, 1).codes == [1]
            client.leave()
    lines = [f"{number:01000}" for number in range(500)]
    publish_lines(zone, lines)
    eventually(lambda: metric(server, "sessions_behind") == 2000)

    def restart(server):
        assert Device(server).subscribe("t/b") == 1
        assert len(state_bytes(zone.path / "alice")) < 10_000_000
        stop(server)
        return gateway(zone, "alice")

    server = restart(server)
    with_small_backlog = resident_mb(server)
    publish_lines(zone, lines * 100)
    server = restart(server)
    assert resident_mb(server) < with_small_backlog + 10
    for number in 0, 1999:
        assert Device(server, V3, session=f"device-{number}").take(501) == [*lines, lines[0]]


def test_the_log_and_the_metrics_say_what_retention_took_from_a_session(zone):
    prepare(zone, "alice")
    server = monitored_gateway(zone, "alice")
    away = Device(server, session="away", ack=False)
    assert away.subscribe("t/a") == 1
    publish_lines(zone, ["in flight"])
    assert away.take(1) == ["in flight"]
    away.leave()
    publish_lines(zone, ["2", "3", "4"])
    eventually(lambda: metric(server, "sessions_behind") == 1)
    zone.run("hq", "topic", "set", "t", "--retain", "1s")
    eventually(lambda: not stored(zone, "alice"))
    zone.run("hq", "topic", "set", "t", "--retain", "unlimited")
    publish_lines(zone, ["kept"])

    assert Device(server, session="away").until_mark() == [("t/a", "kept")]
    assert 'the session of "away" misses messages 2 to 4 of t: retention' in server.log.read_text()
    assert metric(server, 'gap_messages_total{cause="retention"}') == 3
    assert metric(server, 'dropped_messages_total{cause="unavailable"}') == 1


def test_a_new_grant_is_read_from_its_beginning_for_those_already_subscribed(zone):
    prepare(zone, "alice", "bob")
    server = gateway(zone, "bob")
    live, away = Device(server), Device(server, session="away")
    assert live.subscribe("#") == away.subscribe("#") == 1
    away.leave()

    zone.run("hq", "topic", "create", "own")
    zone.run("hq", "grant", "own", "bob", "--publish", "--subscribe")
    Device(server).publish("own/a", "through the gateway")
    assert live.take(1) == ["through the gateway"]

    zone.run("hq", "topic", "create", "other")
    zone.run("hq", "grant", "other", "alice", "--publish")
    zone.run("hq", "grant", "other", "bob", "--subscribe")
    publish_lines(zone, "12", topic="other")
    late = Device(server)
    assert late.subscribe("#") == 1 and live.take(2) == ["1", "2"]
    assert sorted(Device(server, session="away").take(3)) == ["1", "2", "through the gateway"]
    assert late.until_mark() == []


def test_a_database_from_a_backup_reads_on_from_where_it_stood(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    assert mosquitto("sub", server, "-t", "t/a", "-q", "1", "-c", "-i", "logger", "-E").returncode == 0
    stop(server)
    database = zone.path / "alice/mqtt.db"
    backup = database.read_bytes()

    # The home's cursor follows the gateway's saves every five seconds.
    server = gateway(zone, "alice")
    sender = Device(server)
    sent = [str(number) for number in range(7)]
    for payload in sent:
        sender.publish("t/a", payload)
        time.sleep(1)
    stop(server)
    database.write_bytes(backup)
    logger = Device(gateway(zone, "alice"), V3, session="logger")
    assert [logger.messages.get(timeout=PATIENCE).payload.decode() for _ in sent] == sent


def test_a_session_that_is_behind_gets_no_second_copy_of_what_a_restore_lost(zone):
    prepare(zone, "alice", "bob")
    server = gateway(zone, "bob")
    logger = Device(server, session="logger")
    assert logger.subscribe("t/a") == 1
    zone.run("srv", "store", "copy", "srv", "backup")
    job = ["alice", "pub", "t", "--lines", "--subject", "a", "--id", "job"]
    zone.run(*job, input=b"1\n2\n")
    assert logger.until_mark() == [("t/a", "1"), ("t/a", "2")]
    assert logger.subscribe("t/b") == 1
    logger.leave()

    zone.restore("backup")
    publish_lines(zone, ["between"])
    zone.run(*job, input=b"1\n2\n3\n")
    assert Device(server).subscribe("t/b") == 1
    assert [payload for _, payload in Device(server, session="logger").until_mark()] == ["between", "3"]


def test_a_backlog_from_publishers_who_take_turns_is_checked_against_the_disk(zone):
    prepare(zone, "alice", "bob")
    server = gateway(zone, "bob")
    assert mosquitto("sub", server, "-t", "t/a", "-q", "1", "-c", "-i", "logger", "-E").returncode == 0
    senders = [Device(server), Device(gateway(zone, "alice"))]
    sent = [str(number) for number in range(300)]
    for number, payload in enumerate(sent):
        senders[number % 2].publish("t/a", payload)
        if number % 50 == 0:
            # A will makes the gateway save.
            Device(server, will={"topic": "t/will"}).leave()
    stop(server, "kill")
    assert Device(gateway(zone, "bob"), V3, session="logger").take(300) == sent

"""Gateways whose clocks are wrong."""

import os
import subprocess
import time

import pytest
from mqtt_access import wait_for_log
from mqtt_devices import Device, gateway, prepare, properties, stop


def clock(offset):
    """The environment of a process whose wall clock is off by `offset`."""
    library = subprocess.check_output(["faketime", "now", "printenv", "LD_PRELOAD"], text=True).strip()
    return {**os.environ, "LD_PRELOAD": library, "FAKETIME": offset, "FAKETIME_DONT_FAKE_MONOTONIC": "1"}


def expiring(seconds):
    return {"properties": properties("PUBLISH", MessageExpiryInterval=seconds)}


@pytest.mark.parametrize(("near_offset", "far_offset"), [("-5m", "+0"), ("+0", "+5m"), ("+5m", "+0")])
def test_a_message_expires_by_its_age_whichever_clock_is_wrong(zone, near_offset, far_offset):
    prepare(zone, "alice", "bob")
    sender = Device(gateway(zone, "alice", env=clock(near_offset)))
    far = gateway(zone, "bob", env=clock(far_offset))
    live, away = Device(far), Device(far, session="away")
    assert live.subscribe("t/a") == away.subscribe("t/a") == 1
    away.leave()
    sender.publish("t/a", "brief", **expiring(2))
    sender.publish("t/a", "a minute", **expiring(60))
    assert live.take(2) == ["brief", "a minute"]
    time.sleep(3)

    message = Device(far, session="away").next()
    assert message.payload == b"a minute" and 30 < message.properties.MessageExpiryInterval <= 57
    wait_for_log(far, "dropped 1 of the messages: their expiry interval had passed")


def test_a_start_with_the_clock_a_year_ahead_expires_nothing_and_true_downtime_counts(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    device = Device(server, session="an hour")
    device.publish("t/a", "kept", retain=True, **expiring(3600))
    device.until_mark()
    brief = Device(server, session="brief", properties=properties("CONNECT", SessionExpiryInterval=2))
    stop(server)
    brief.ended()
    time.sleep(3)

    server = gateway(zone, "alice", env=clock("+1y"))
    assert not Device(server, session="brief").resumed
    device = Device(server, session="an hour")
    assert device.resumed and device.subscribe("t/a") == 1 and device.take(1) == ["kept"]


def test_a_client_that_was_connected_at_a_crash_has_its_whole_expiry_after_the_restart(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    Device(server, session="idle", properties=properties("CONNECT", SessionExpiryInterval=3))
    time.sleep(4)
    stop(server, "kill")
    assert Device(gateway(zone, "alice"), session="idle").resumed

"""Carrying what the authority has signed in a file."""

import pytest
import veilbus


def test_a_member_carries_a_change_to_the_broker(zone):
    zone.add("alice")
    zone.run("hq", "topic", "create", "t")
    zone.broker.terminate()
    zone.broker.wait()
    zone.run("hq", "grant", "t", "alice", "--publish", status=1)
    zone.run("hq", "sync", "--out", "changes.sync")
    zone.serve("srv", "broker")
    with veilbus.Client(zone.path / "alice") as alice:
        assert alice.topics() == []
        alice.import_sync_file(zone.path / "changes.sync")
        assert alice.publish("t", "x") == 1


def test_a_members_own_file_needs_no_broker_and_must_be_whole(zone):
    zone.add("alice", "bob")
    zone.run("hq", "topic", "create", "t", "--lock", "compact")
    zone.run("hq", "grant", "t", "alice", "--publish")
    zone.run("hq", "sync", "--out", "alice.sync", "--for", "alice")
    zone.broker.kill()
    whole = zone.path / "alice.sync"
    cut = zone.path / "cut.sync"
    cut.write_bytes(whole.read_bytes()[:-1])
    with pytest.raises(veilbus.InvalidError, match="another member's"):
        veilbus.Client(zone.path / "bob").import_sync_file(whole)
    with veilbus.Client(zone.path / "alice") as alice:
        with pytest.raises(veilbus.TamperedError) as raised:
            alice.import_sync_file(cut)
        assert raised.value.reason is veilbus.Reason.DAMAGED
        assert zone.run("alice", "seal", "t", "x", "--offline", status=3).stdout == b""
        alice.import_sync_file(whole)
    assert zone.run("alice", "seal", "t", "x", "--offline").stdout != b""


def test_a_zone_file_of_another_zone_is_refused(zone, sandbox, alice):
    alice.update_zone(sandbox.authority.zone_file)
    with pytest.raises(veilbus.InvalidError) as raised:
        alice.update_zone(zone.path / "hq/zone.pub")
    assert raised.value.reason is veilbus.Reason.OTHER_ZONE


def test_an_authority_answers_a_restored_brokers_report(zone):
    zone.add("alice")
    zone.run("hq", "topic", "create", "t")
    zone.run("hq", "grant", "t", "alice", "--publish")
    zone.broker.terminate()
    zone.broker.wait()
    zone.run("srv", "store", "mark-restored")
    zone.run("srv", "sync", "--out", "srv.report")
    with pytest.warns(UserWarning, match="from 1 on are lost"):
        veilbus.Authority(zone.path / "hq").write_sync_file(
            zone.path / "changes.sync", restore_report=zone.path / "srv.report"
        )
    zone.run("srv", "sync", "--in", "changes.sync")
    zone.serve("srv", "broker")
    with veilbus.Client(zone.path / "alice") as alice:
        assert alice.publish("t", "x") == 10**13

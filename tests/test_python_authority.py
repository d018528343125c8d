"""The authority, and becoming a member."""

import json
import socket

import pytest
import veilbus
from conftest import free_address
from programs import run


def test_a_request_is_approved_or_refused(sandbox, topic):
    authority, carol = sandbox.authority, sandbox.member("carol")
    assert carol.request(topic, subscribe=True, note="night shift") is False
    assert [(it["member"], it["note"]) for it in authority.requests()] == [("carol", "night shift")]
    authority.approve("carol")
    assert list(carol.subscribe(topic, follow=False)) == []
    carol.request(topic, publish=True)
    authority.deny("carol", reason="--readers only")
    assert authority.requests() == []
    with pytest.raises(veilbus.DeniedError):
        carol.publish(topic, "x")


def test_a_request_is_withdrawn_and_an_impossible_one_is_invalid(sandbox, topic):
    authority, carol = sandbox.authority, sandbox.member("carol")
    with pytest.raises(veilbus.InvalidError, match="there is no topic absent"):
        carol.request("absent", subscribe=True)
    carol.request(topic, publish=True, subscribe=True)
    assert len(authority.requests()) == 1
    carol.withdraw_request(topic)
    assert authority.requests() == []


def test_an_invited_member_with_a_passphrase_publishes(sandbox, topic, tmp_path):
    authority, home, passphrase = sandbox.authority, tmp_path / "pump", "correct horse battery"
    token = authority.invite(grant=f"{topic}:publish")
    veilbus.join(authority.zone_file, name="pump", home=home, passphrase=passphrase)
    with pytest.raises(veilbus.DeniedError, match="passphrase"):
        veilbus.Client(home)
    with veilbus.Client(home, passphrase=passphrase) as pump:
        assert pump.redeem(token) is False
        authority.sync()
        assert pump.redeem(token) is True
        authority.rotate(topic)
        assert pump.publish(topic, "on") == 1
    assert "pump" in [member["name"] for member in authority.members()]
    authority.remove_members("pump")
    assert "pump" not in [member["name"] for member in authority.members()]


def test_arguments_stay_text_and_mistakes_are_named(sandbox):
    sandbox.authority.create_topic("--help", retain="30d")
    assert "--help" in [topic["name"] for topic in sandbox.authority.topics()]
    with pytest.raises(veilbus.InvalidError, match="--retian"):
        sandbox.authority.create_topic("t", retian="30d")
    with pytest.raises(veilbus.InvalidError, match="nobody"):
        sandbox.authority.grant("--help", "nobody", publish=True)
    with pytest.raises(veilbus.InvalidError, match=r"cannot read error: a\.pub"):
        sandbox.authority.add_members("error: a.pub")


def test_a_commands_warning_reaches_the_caller(sandbox):
    with pytest.warns(UserWarning, match="experimental"):
        sandbox.authority.create_topic("warned", lock="attribute", attr="urgent")


def test_a_locked_authority_needs_its_passphrase(tmp_path):
    options = {"zone": "hq", "broker": free_address(), "passphrase": "correct horse battery"}
    assert veilbus.Authority.init(tmp_path / "hq", **options).members() == []
    with pytest.raises(veilbus.DeniedError, match="passphrase"):
        veilbus.Authority(tmp_path / "hq").members()
    with pytest.raises(veilbus.InvalidError, match="empty"):
        veilbus.Authority.init(tmp_path / "open", **options | {"passphrase": ""})


def describe(authority, topic):
    return json.loads(authority.run("topic info", topic, json=True))


def test_hops_are_raised_and_never_lowered(sandbox, topic):
    authority = sandbox.authority
    before = describe(authority, topic)
    authority.set_topic(topic, hops=3)
    after = describe(authority, topic)
    assert (after["hops"], after["epoch"]) == (3, before["epoch"] + 1)
    with pytest.raises(veilbus.InvalidError, match="not lowered"):
        authority.set_topic(topic, hops=2)


def test_compression_is_switched_on_and_off(sandbox, topic):
    authority = sandbox.authority
    assert describe(authority, topic)["compress"] == "none"
    for choice in ["zstd", "none"]:
        authority.set_topic(topic, compress=choice)
        assert describe(authority, topic)["compress"] == choice
    authority.create_topic(f"{topic}-small", compress="zstd")
    assert describe(authority, f"{topic}-small")["compress"] == "zstd"
    with pytest.raises(veilbus.InvalidError, match="zstd, none"):
        authority.set_topic(topic, compress="gzip")


def test_teams_invitations_and_the_audit(sandbox, topic):
    authority = sandbox.authority
    sandbox.home("nina")
    authority.add_to_team("nurses", "nina")
    authority.grant(topic, "@nurses", subscribe=True)
    assert authority.teams() == [{"name": "nurses", "members": ["nina"], "publish": [], "subscribe": [topic]}]
    assert authority.topic(topic) == describe(authority, topic)
    authority.remove_from_team("nurses", "nina")
    with pytest.raises(veilbus.DeniedError):
        sandbox.member("nina").subscribe(topic)
    authority.delete_team("nurses")
    assert authority.teams() == []
    assert authority.audit(member="nina") == json.loads(authority.run("audit", member="nina", json=True))

    authority.invite(uses=7, expires="1h")
    [invitation] = [it for it in authority.invitations() if it["uses"] == 7]
    authority.withdraw_invitation(invitation["id"])
    assert [it["state"] for it in authority.invitations() if it["uses"] == 7] == ["withdrawn"]
    authority.delete_topic(topic)
    assert topic not in [it["name"] for it in authority.topics()]


def test_a_card_with_another_fingerprint_is_not_added(sandbox, tmp_path):
    authority = sandbox.authority
    card = veilbus.join(authority.zone_file, name="otto", home=tmp_path / "otto")
    with pytest.raises(veilbus.TamperedError, match="fingerprint"):
        authority.add_members(card, fingerprint="00" * 32)
    assert "otto" not in [member["name"] for member in authority.members()]
    shown = json.loads(veilbus.Authority(tmp_path / "otto").run("whoami", json=True))["fingerprint"]
    authority.add_members(card, fingerprint=f"{shown[:32].upper()} {shown[32:]}")
    assert "otto" in [member["name"] for member in authority.members()]


def test_a_change_that_the_broker_lacks_is_saved_and_says_so(tmp_path):
    authority = veilbus.Authority.init(tmp_path / "hq", zone="hq", broker=free_address())
    with pytest.raises(veilbus.Error, match="saved but not yet in force") as raised:
        authority.create_topic("t")
    assert type(raised.value) is veilbus.Error
    with pytest.warns(UserWarning) as said:
        assert [topic["name"] for topic in authority.topics()] == ["t"]
    assert {warning.filename for warning in said} == {__file__}


def test_two_zones_are_linked_with_no_process_started(zone, tmp_path):
    zone.add("alice")
    program = """
        import resource

        def refuse_processes(event, _):
            if event in ("subprocess.Popen", "os.exec", "os.fork", "os.posix_spawn", "os.system"):
                raise AssertionError(event)

        sys.addaudithook(refuse_processes)
        os.chdir(HOME)
        with veilbus.sandbox() as clinic:
            hq = veilbus.Authority("hq")
            hq.create_topic("vitals", hops=2)
            hq.grant("vitals", "alice", publish=True)
            clinic.authority.offer_link("vitals", hq.zone_file, out="offer.bin")
            hq.accept_link("offer.bin", out="link.bin")
            clinic.authority.import_link("link.bin")
            bob = clinic.member("bob")
            clinic.authority.grant("vitals", "bob", subscribe=True)
            veilbus.Client("alice").publish("vitals", "pulse 72")
            print(bob.subscribe("vitals", start=1).next(60).text, len(hq.links()))
            clinic.authority.write_sync_file("bob.sync", member="bob")
            bob.import_sync_file("bob.sync")
            hq.remove_link("vitals")
            hq.sync()
            hq.backup("hq.backup")
            try:
                os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                # A child that native code had started and waited for would have left its peak here.
                print("no child, and a peak of", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    """
    status, output, errors = run(tmp_path, program, tmp_path, "")
    assert (status, output) == (0, "pulse 72 1\nno child, and a peak of 0\n"), errors


@pytest.mark.parametrize("limit", ["publishers", "fields"])
def test_an_empty_limit_grants_nothing(sandbox, topic, limit):
    carol = sandbox.member("carol")
    with pytest.raises(veilbus.InvalidError, match=f"the list of {limit} is empty"):
        sandbox.authority.grant(topic, "carol", subscribe=True, **{limit: []})
    with pytest.raises(veilbus.DeniedError):
        list(carol.subscribe(topic, follow=False))


def test_a_full_disk_never_hides_that_a_change_was_saved(sandbox, topic, tmp_path):
    source = """
        import resource
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(ARGUMENTS[0]),) * 2)
        veilbus.Authority(HOME).rotate(TOPIC)
    """
    authority = sandbox.authority
    outcomes = set()
    for limit in [20_000, 40_000, 60_000, 100_000]:
        before = authority.topic(topic)["epoch"]
        status, _, errors = run(tmp_path, source, authority.home, topic, limit)
        authority.sync()
        is_saved = authority.topic(topic)["epoch"] > before
        assert is_saved == (status == 0 or "saved but not yet in force" in errors), errors
        outcomes.add(is_saved)
    assert outcomes == {False, True}


def test_a_sandboxs_port_refuses_callers_until_its_broker_serves():
    broker = veilbus._native.Broker()
    host, port = broker.address.split(":")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, int(port)))
    broker.stop()

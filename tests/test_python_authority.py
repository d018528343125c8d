"""The authority, and becoming a member."""

import json

import pytest
import veilbus
from conftest import free_address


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

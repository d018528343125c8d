"""A wrong argument is refused, in the caller's own words."""

import io
import math
import os
import pathlib
import signal
import sys
import warnings
from datetime import timedelta

import pytest
import veilbus
from veilbus import InvalidError, abe


@pytest.fixture(scope="module")
def names(sandbox):
    """What the calls below may use."""
    sandbox.topic("t", publishers=["carol"], subscribers=["carol"])
    sandbox.topic("load", publishers=["carol"], lock="aggregate", fields=["w"])
    carol = sandbox.member("carol")
    carol.publish("t", "one")
    return globals() | {
        "carol": carol,
        "publisher": carol.publisher("t"),
        "contributor": carol.contributor("load"),
        "subscription": carol.subscribe("t"),
        "message": next(carol.subscribe("t", start=1)),
        "authority": sandbox.authority,
        "StringIO": io.StringIO,
        "Path": pathlib.Path,
        "DAY": timedelta(days=1),
        "Schema": abe.Schema,
    }


WRONG = [
    ("publisher.send('x', headers={'n': 1})", TypeError, "the header 'n' must be a str, not int"),
    ("publisher.send('x', headers={1: 'v'})", TypeError, "a header's name must be a str, not int"),
    (
        "publisher.send('x', headers=('id', '42'))",
        TypeError,
        "a header must be a .name, value. pair, not str",
    ),
    ("publisher.send('x', headers=[('a', 'b', 'c')])", TypeError, "a header must be a .name, value. pair"),
    ("publisher.send('x', headers='ab')", TypeError, "headers must be a mapping or a list of pairs, not str"),
    ("publisher.send('x', subject=5)", TypeError, "subject must be a str, not int"),
    ("publisher.send('x', subject='\\ud800')", InvalidError, "subject has a surrogate"),
    ("publisher.send('x', name=Path('a'))", TypeError, "name must be a str, not PosixPath"),
    (
        "publisher.send('x', subjekt='a')",
        TypeError,
        "'subjekt'; the labels are subject, name, headers, attributes",
    ),
    (
        "publisher.send('x', attributes={'d': None})",
        TypeError,
        "attribute 'd' must be a str, an int or a bool",
    ),
    ("publisher.send('x', attributes=['urgent'])", TypeError, "attributes must be a mapping, not list"),
    ("publisher.send({'a': 1})", TypeError, "the payload must be bytes or a str, not dict"),
    (
        "publisher.send_many('abc')",
        TypeError,
        "messages must be a list or another iterable of payloads, not str",
    ),
    ("publisher.send_many({'a': 'b'})", TypeError, "messages must be a list .*, not dict"),
    ("publisher.send_many([], subject=5)", TypeError, "^subject must be a str, not int"),
    ("publisher.publish_file(StringIO('x'))", TypeError, "binary mode"),
    ("publisher.publish_file(b'abc')", TypeError, "the file must be a path or a binary stream, not bytes"),
    ("carol.publish(['t'], 'x')", TypeError, "topic must be a str, not list"),
    ("carol.subscribe('t', start=-1)", InvalidError, "start must be from 0 to"),
    (
        "carol.subscribe('t', start=True)",
        TypeError,
        "start must be 'start', 'new' or a sequence number, not bool",
    ),
    (
        "carol.subscribe('t', start=1.0)",
        TypeError,
        "start must be 'start', 'new' or a sequence number, not float",
    ),
    ("carol.subscribe('t', filter=b'a')", TypeError, "filter must be a str or a list of them, not bytes"),
    ("carol.subscribe('t', filter=[1])", TypeError, "a filter must be a str, not int"),
    ("carol.subscribe('t', durable=True)", TypeError, "durable must be a str, not bool"),
    ("carol.subscribe('t', group=1)", TypeError, "group must be a str, not int"),
    ("carol.subscribe('t', follow=0)", TypeError, "follow must be a bool, not int"),
    ("carol.subscribe('t', on_gap='ignore')", TypeError, "on_gap must be a function, not str"),
    ("carol.subscribe('t', folow=True)", TypeError, "'folow'; the options are start, filter"),
    ("carol.request('t', publish=1)", TypeError, "while processing 'publish'"),
    ("subscription.next('1')", TypeError, "timeout must be a number of seconds, not str"),
    ("subscription.next(math.nan)", InvalidError, "timeout must be a number of seconds, not NaN"),
    ("subscription.next(0.01)", TimeoutError, "nothing came on t within 0.01 seconds"),
    ("subscription.next_many(0)", InvalidError, "limit must be from 1 to"),
    ("subscription.next_many(0.5)", TypeError, "limit must be an int, not float"),
    ("veilbus.columns([], 'sek')", InvalidError, "a message has no attribute 'sek'; it has topic, seq"),
    ("veilbus.columns([], decode='json')", TypeError, "decode must be a function, not str"),
    ("veilbus.columns([[message]])", TypeError, "each of the messages must be a message, not list"),
    ("subscription.ack(1)", TypeError, "through must be a message or a window, not int"),
    ("message.save('/nowhere/scan')", FileNotFoundError, "'/nowhere/scan'"),
    ("contributor.send({'w': 1.5})", TypeError, "the field 'w' must be an int, not float"),
    ("contributor.send({'w': 2**70})", InvalidError, "the field 'w' must be from"),
    ("contributor.send([1])", TypeError, "a reading must be a mapping, not list"),
    ("contributor.send_all({'w': 1})", TypeError, "readings must be a list of mappings, not dict"),
    (
        "authority.grant('t', ['carol'])",
        TypeError,
        "each argument of `grant` must be a str or a path, not list",
    ),
    ("authority.grant('t', 'carol', publish='no')", TypeError, "publish must be a bool, not str"),
    ("authority.grant('t', 'carol')", InvalidError, "publish"),
    ("authority.grant('t', 'carol', publish=True, policy='true')", InvalidError, "subscrib"),
    ("authority.grant('t', 'carol', subscribe=True, history='some')", InvalidError, "'all' or 'none'"),
    ("authority.grant('t', publish=True)", InvalidError, "name"),
    ("authority.revoke('t')", InvalidError, "name"),
    ("authority.remove_members()", InvalidError, "name"),
    ("authority.add_members()", InvalidError, "card"),
    ("authority.approve()", InvalidError, "either name requests"),
    ("authority.set_topic('t')", InvalidError, "--retain"),
    ("authority.set_topic('t', retain=DAY)", TypeError, "retain must be a str, .* not timedelta"),
    ("veilbus.join(authority.zone_file.read_text(), name='x', home='x')", InvalidError, "not its text"),
    ("Schema('urgent')", TypeError, "definitions must be a list of str"),
    ("Schema(['d=x,None']).encode({'d': None})", TypeError, "attribute 'd' must be a str, an int or a bool"),
]


@pytest.mark.parametrize(("call", "kind", "words"), WRONG, ids=[row[0] for row in WRONG])
def test_a_wrong_argument_is_named(names, call, kind, words):
    with pytest.raises(kind, match=words):
        eval(call, names)


def test_a_wait_may_be_endless_and_headers_may_be_lists(alice, bob, topic):
    alice.publish(topic, "x", headers=[["k", "v"]])
    assert bob.subscribe(topic, start=1).next(math.inf).headers == [("k", "v")]


def test_a_message_of_another_topic_acknowledges_nothing(names, alice, bob, topic):
    alice.publish(topic, "unhandled")
    with bob.subscribe(topic, durable="d") as subscription:
        next(subscription)
        with pytest.raises(InvalidError, match=f"is from t, and this subscription reads {topic}"):
            subscription.ack(names["message"])
    assert len(list(bob.subscribe(topic, durable="d", follow=False))) == 1


def test_equal_gaps_on_two_topics_are_both_shown(sandbox, alice, bob):
    for topic in "left", "right":
        sandbox.topic(topic, publishers=["alice"])
        alice.publish(topic, "early")
        sandbox.authority.grant(topic, "bob", subscribe=True, history="none")
        alice.publish(topic, "late")
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        for topic in "left", "right":
            list(bob.subscribe(topic, start=1, follow=False))
    assert [str(it.message).partition(":")[0] for it in shown] == ["left", "right"]


def test_a_stream_whose_read_was_interrupted_skips_no_piece(alice, bob, topic, monkeypatch):
    def finish_and_interrupt(job):
        block_on(job)
        raise KeyboardInterrupt

    alice.publish(topic, os.urandom(1_200_000))
    stream = next(bob.subscribe(topic, start=1)).open()
    block_on = veilbus._payload.block_on
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(veilbus._payload, "block_on", finish_and_interrupt)
        stream.read()
    with pytest.raises(veilbus.Error, match="open the message again"):
        stream.read()


def test_a_command_that_is_killed_has_an_unknown_outcome(sandbox, monkeypatch):
    program = f"import signal; signal.raise_signal({signal.SIGKILL:d})"
    monkeypatch.setattr(veilbus._command, "PROGRAM", [sys.executable, "-c", program])
    with pytest.raises(veilbus.Error, match="killed by signal 9, so its outcome is unknown"):
        sandbox.authority.run("sync")

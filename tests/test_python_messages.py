"""Messages as values: pickled, copied, compared, shown, and turned into tables."""

import asyncio
import copy
import json
import math
import multiprocessing
import operator
import os
import pickle

import pandas
import pytest
import veilbus
from veilbus import aio
from veilbus._columns import ATTRIBUTES, CHUNK_MESSAGES

LARGE = os.urandom(1_200_000)


def published(alice, bob, topic, payloads):
    with alice.publisher(topic) as publisher:
        publisher.send_many(payloads)
    return list(bob.subscribe(topic, follow=False))


def test_a_pickle_keeps_every_attribute_and_the_payload(sandbox, alice, bob, tmp_path):
    sandbox.topic(
        "cases", publishers=["alice"], lock="attribute", attr=["dept=heart,skin", "urgent", "n=0..7"]
    )
    sandbox.authority.grant("cases", "bob", subscribe=True, policy="urgent")
    attributes = {"dept": "skin", "urgent": True, "n": 3}
    alice.publish(
        "cases", "rash", subject="s", name="n", headers=[("k", "1"), ("k", "2")], attributes=attributes
    )
    (message,) = bob.subscribe("cases", follow=False)
    again = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(message, 0))))
    assert set(ATTRIBUTES) == {it for it in dir(message) if it[0] != "_"} - {"open", "save"}
    assert operator.attrgetter(*ATTRIBUTES)(again) == operator.attrgetter(*ATTRIBUTES)(message)
    again.save(tmp_path / "copy")
    assert (type(again), again.open().read(), (tmp_path / "copy").read_text()) == (
        veilbus.Message,
        b"rash",
        "rash",
    )


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_messages_go_to_workers_and_come_back_to_be_acknowledged(alice, bob, topic, method):
    published(alice, bob, topic, [b"small", LARGE, b"unhandled"])
    with (
        multiprocessing.get_context(method).Pool(1) as pool,
        bob.subscribe(topic, durable="d") as subscription,
    ):
        messages = [next(subscription) for _ in range(3)]
        assert pool.map(operator.attrgetter("payload"), messages[:2]) == [b"small", LARGE]
        subscription.ack(pool.apply(copy.copy, [messages[1]]))
    assert [it.text for it in bob.subscribe(topic, durable="d", follow=False)] == ["unhandled"]


def test_under_asyncio_a_large_message_must_be_read_before_it_is_pickled(sandbox, alice, bob, topic):
    async def main():
        async with aio.Client(sandbox.home("bob")) as client:
            small, large = [it async for it in await client.subscribe(topic, follow=False)]
            assert pickle.loads(pickle.dumps(small)).text == "small"
            assert copy.deepcopy(large) == large
            for use in pickle.dumps, operator.attrgetter("payload"), operator.attrgetter("text"):
                with pytest.raises(veilbus.InvalidError, match=r"still at the broker\n.*await message.read"):
                    use(large)
            await large.read()
            again = pickle.loads(pickle.dumps(large))
            assert type(again) is aio.Message
            assert (
                again.payload == await again.read() == b"".join([it async for it in again.chunks()]) == LARGE
            )

    published(alice, bob, topic, [b"small", LARGE])
    asyncio.run(main())


def test_messages_are_equal_if_they_are_the_same_message_and_show_no_secret(alice, bob, topic):
    first, second = published(alice, bob, topic, [("secret", {"subject": "secret"})] * 2)
    same = [next(bob.subscribe(topic, start=1)), copy.copy(first), pickle.loads(pickle.dumps(first))]
    assert same == [first] * 3
    assert first != second and first != b"secret"
    assert len({first, second, *same}) == 2
    assert {repr(it) for it in same} == {str(first)} == {f"Message({topic} 1 from alice, 6 bytes)"}


def test_what_is_open_cannot_be_pickled(alice, bob, topic):
    for opened in alice, alice.publisher(topic), bob.subscribe(topic):
        with pytest.raises(TypeError, match="open a new client there"):
            pickle.dumps(opened)


def test_records_reach_pandas_though_their_fields_come_and_go(alice, bob, topic):
    records = [{"time": number, "early": "x"} for number in range(CHUNK_MESSAGES + 1)]
    records += [{"time": 2**40, "late": [1], "ratio": math.inf}]
    published(alice, bob, topic, map(json.dumps, records))
    table = veilbus.columns(bob.subscribe(topic, follow=False), "seq", sent="time", decode=json.loads)
    assert list(table) == ["seq", "sent", "time", "early", "late", "ratio"]
    assert table["late"] == [None] * (CHUNK_MESSAGES + 1) + [[1]]
    frame = pandas.DataFrame(table)
    assert frame["seq"].tolist() == list(range(1, len(records) + 1))
    assert str(frame["sent"].dt.tz) == "UTC"
    pandas.testing.assert_frame_equal(
        frame[["time", "early", "ratio"]], pandas.DataFrame(records).drop(columns="late")
    )


def test_columns_without_a_decoder_hold_the_payloads(alice, bob, topic):
    table = veilbus.columns(published(alice, bob, topic, [b"\xff", LARGE]))
    assert list(table) == ["seq", "time", "publisher", "subject", "payload"]
    assert (table["payload"], table["publisher"]) == ([b"\xff", LARGE], ["alice", "alice"])
    assert veilbus.columns([], "seq", decode=json.loads) == {"seq": []}


@pytest.mark.parametrize(
    ("second", "kind", "words"),
    [
        ("{", json.JSONDecodeError, "while decoding message 2 of"),
        ("[1]", TypeError, "the record of message 2 of .* must be a mapping, not list"),
        ('{"seq": 0}', veilbus.InvalidError, "'seq' would be both a record's field and the message's seq"),
    ],
)
def test_a_payload_that_makes_no_row_is_named(alice, bob, topic, second, kind, words):
    with pytest.raises(kind, match=words):
        veilbus.columns(published(alice, bob, topic, ["{}", second]), "seq", decode=json.loads)

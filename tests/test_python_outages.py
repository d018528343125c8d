"""Time-outs, acknowledgements and named runs, in the blocking client and under asyncio."""

import asyncio
import inspect
import shutil
import signal

import pytest
import veilbus
from programs import run
from veilbus import aio

OTHER_INPUT = "this id has been used for other input"


@pytest.fixture(params=[veilbus.Client, aio.Client], ids=["blocking", "asyncio"])
def kind(request):
    return request.param


@pytest.fixture
def do():
    """Gives a call's result, which under asyncio has to be awaited."""

    async def wait(awaitable):
        return await awaitable

    with asyncio.Runner() as runner:
        yield lambda result: runner.run(wait(result)) if inspect.isawaitable(result) else result


@pytest.fixture
def carol(zone, kind):
    """An impatient member who may publish to `feed` and read it, in a zone whose broker a test may stop."""
    zone.add("carol")
    zone.run("hq", "topic", "create", "feed")
    zone.run("hq", "grant", "feed", "carol", "--publish", "--subscribe")
    return kind(zone.path / "carol", timeout=1)


def texts(client, topic):
    return [message.text for message in client.subscribe(topic, follow=False)]


def test_a_publisher_reports_a_time_out_and_then_goes_on(zone, carol, do):
    publisher = do(carol.publisher("feed"))
    do(publisher.publish("before"))
    zone.broker.kill()
    zone.broker.wait()
    for text in "abc":
        do(publisher.send(text))
    with pytest.raises(veilbus.UnavailableError, match="3 messages are unconfirmed"):
        do(publisher.flush())
    zone.serve("srv", "broker")
    assert do(publisher.publish("after")) == 2
    do(carol.close())
    assert texts(veilbus.Client(zone.path / "carol"), "feed") == ["before", "after"]


def test_a_groups_acknowledgement_returns_only_once_it_is_stored(zone, carol, do):
    do(carol.publish("feed", "job"))
    jobs = do(carol.subscribe("feed", group="g"))
    do(jobs.next())
    zone.broker.send_signal(signal.SIGSTOP)
    with pytest.raises(veilbus.UnavailableError, match="unknown whether the acknowledgement is stored"):
        do(jobs.ack())
    zone.broker.send_signal(signal.SIGCONT)
    do(jobs.ack())
    zone.broker.kill()
    zone.broker.wait()
    do(carol.close())
    zone.serve("srv", "broker")
    assert list(veilbus.Client(zone.path / "carol").subscribe("feed", group="g", follow=False)) == []


def test_an_id_refuses_other_input(sandbox, bob, topic, kind, do):
    def publish(lines):
        client = kind(sandbox.home("alice"))
        publisher = do(client.publisher(topic, id="day"))
        try:
            for line in lines:
                do(publisher.send(line))
        finally:
            do(client.close())

    publish("abc")
    publish("abc")
    for other in "defg", "ab":
        with pytest.raises(veilbus.InvalidError, match=OTHER_INPUT):
            publish(other)
    assert texts(bob, topic) == list("abc")


def test_an_id_refuses_fewer_readings(sandbox, topic, kind, do):
    sandbox.topic(f"load-{topic}", publishers=["alice"], lock="aggregate", fields=["kw"])
    client = kind(sandbox.home("alice"))
    do(do(client.contributor(f"load-{topic}", id="day")).send_all([{"kw": 1}, {"kw": 2}]))
    again = do(client.contributor(f"load-{topic}", id="day"))
    do(again.send({"kw": 7}))
    with pytest.raises(veilbus.InvalidError, match=OTHER_INPUT):
        do(again.close())


def test_the_second_publisher_to_write_under_an_id_is_fenced(sandbox, bob, topic, kind, do, tmp_path):
    twin = shutil.copytree(sandbox.home("alice"), tmp_path / "twin")
    first = do(kind(sandbox.home("alice")).publisher(topic, id="day"))
    second = do(kind(twin).publisher(topic, id="day"))
    do(second.publish("winner"))
    with pytest.raises(veilbus.InvalidError, match="another process is publishing under the same id"):
        do(first.publish("loser"))
    assert texts(bob, topic) == ["winner"]


def test_a_start_past_the_end_is_refused(sandbox, topic, kind, do):
    for options in {}, {"group": "g"}, {"durable": "d"}:
        with pytest.raises(veilbus.InvalidError, match="past the end"):
            do(kind(sandbox.home("bob")).subscribe(topic, start=20270101, **options))


def test_an_exception_in_a_rerun_is_not_taken_for_shorter_input(alice, topic):
    with alice.publisher(topic, id="day") as publisher:
        publisher.send("a")
        publisher.send("b")
    with pytest.raises(KeyError), alice, alice.publisher(topic, id="day") as publisher:
        alice.publisher(topic, id="day").send("a")
        publisher.send("a")
        raise KeyError


@pytest.mark.parametrize(
    ("options", "opener", "item"),
    [
        ({}, "publisher", "str(number)"),
        ({"lock": "aggregate", "fields": "kw"}, "contributor", "{'kw': number}"),
    ],
)
def test_a_program_that_ends_before_its_input_is_compared_fails(sandbox, tmp_path, options, opener, item):
    sandbox.topic(opener, publishers=["alice"], **options)
    program = f"""
        sender = veilbus.Client(HOME).{opener}(TOPIC, id="day")
        for number in map(int, ARGUMENTS):
            sender.send({item})
    """
    for _ in range(2):
        assert run(tmp_path, program, sandbox.home("alice"), opener, 1, 2) == (0, "", "")
    status, _, errors = run(tmp_path, program, sandbox.home("alice"), opener, 7)
    assert (status, errors.count(OTHER_INPUT)) == (1, 1), errors


def test_a_restore_is_a_gap_and_a_rerun_is_not_delivered_twice(zone):
    zone.add("dora")
    zone.run("hq", "topic", "create", "feed")
    zone.run("hq", "grant", "feed", "dora", "--publish", "--subscribe")

    def publish_and_read(lines):
        zone.run("dora", "pub", "feed", "--lines", "--id", "day", input=lines)
        gaps = []
        with (
            veilbus.Client(zone.path / "dora") as dora,
            dora.subscribe("feed", durable="d", follow=False, on_gap=gaps.append) as subscription,
        ):
            payloads = [message.payload for message in subscription]
            subscription.ack()
        return payloads, [(gap.kind, gap.seqs) for gap in gaps]

    zone.run("srv", "store", "copy", "srv", "backup")
    assert publish_and_read(b"a\n") == ([b"a"], [])
    zone.restore("backup")
    first = 10**13
    gaps = [("lost", range(2, first)), ("repeated", range(first, first + 1))]
    assert publish_and_read(b"a\nb\n") == ([b"b"], gaps)
    assert publish_and_read(b"a\nb\nc\n") == ([b"c"], [])

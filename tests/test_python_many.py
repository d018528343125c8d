"""The calls for many messages, and the promises that reading ahead and cheap calls must keep."""

import asyncio
import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import veilbus
from programs import run, started
from veilbus import aio

LARGE = os.urandom(1_200_000)
# This many of `numbered` fill several deliveries.
COUNT = 6000


def numbered(count=COUNT):
    return (f"{number:<1000}" for number in range(count))


def numbers(messages):
    return [int(message.text) for message in messages]


@pytest.fixture
def filled(alice, topic):
    with alice.publisher(topic) as publisher:
        assert publisher.send_many(numbered()) == COUNT
    return topic


@pytest.fixture
def carol(zone):
    """The home of a member who may publish to `feed` and read it, in a zone whose broker a test may stop."""
    zone.add("carol")
    zone.run("hq", "topic", "create", "feed")
    zone.run("hq", "grant", "feed", "carol", "--publish", "--subscribe")
    return zone.path / "carol"


def test_many_messages_keep_their_order_and_their_labels(alice, bob, topic):
    messages = [b"a", "♥", (bytearray(b"c"), {"subject": "own"}), LARGE, (memoryview(b""), {"headers": {}})]
    with alice.publisher(topic) as publisher:
        assert publisher.send_many([]) == 0
        assert publisher.send_many(messages, subject="all", headers=iter([("k", "v")])) == 5
    assert [(it.payload, it.subject, it.headers) for it in bob.subscribe(topic, follow=False)] == [
        (b"a", "all", [("k", "v")]),
        ("♥".encode(), "all", [("k", "v")]),
        (b"c", "own", [("k", "v")]),
        (LARGE, "all", [("k", "v")]),
        (b"", "all", []),
    ]


def two_and_a_failure():
    yield from ["0", "1"]
    raise KeyError("no more")


@pytest.mark.parametrize(
    ("messages", "kind", "words"),
    [
        (
            ["0", "1", 2, "3"],
            TypeError,
            "^the message at index 2: the payload must be bytes or a str, not int",
        ),
        (["0", "1", ("2", "a")], TypeError, "^the message at index 2: the labels must be a dict, not str"),
        (["0", "1", ("2", {"subject": 5})], TypeError, "^the message at index 2: subject must be a str"),
        (
            ["0", "1", ("2", {"subject": "x" * 70_000})],
            veilbus.InvalidError,
            "^the message at index 2: a message may",
        ),
        (["0", "1", "\ud800"], UnicodeEncodeError, "stopped at index 2"),
        (two_and_a_failure(), KeyError, "stopped at index 2"),
    ],
)
def test_a_call_that_fails_half_way_says_how_many_it_took(alice, bob, topic, messages, kind, words):
    with alice.publisher(topic) as publisher:
        with pytest.raises(kind, match=words) as failure:
            publisher.send_many(messages)
        assert failure.value.taken == 2
        publisher.send("2")
    assert numbers(bob.subscribe(topic, follow=False)) == [0, 1, 2]


def test_a_publisher_that_is_closed_meanwhile_stops_the_call(alice, topic):
    def endless():
        publisher.close()
        yield from itertools.repeat("x")

    publisher = alice.publisher(topic)
    with pytest.raises(veilbus.InvalidError, match="publisher is closed"):
        publisher.send_many(endless())


def test_a_rerun_under_an_id_skips_what_is_stored(alice, bob, topic):
    for count in 10, 30:
        with alice.publisher(topic, id="day") as publisher:
            assert publisher.send_many(numbered(count)) == count
    assert numbers(bob.subscribe(topic, follow=False)) == list(range(30))


def test_a_full_queue_holds_the_input_back_and_a_cancelled_call_has_an_exact_count(zone, carol):
    async def main():
        async with aio.Client(carol) as client, client.publisher("feed") as publisher:
            zone.broker.send_signal(signal.SIGSTOP)
            with pytest.raises(TimeoutError) as failure:
                async with asyncio.timeout(1):
                    await publisher.send_many(numbered(10**9))
            zone.broker.send_signal(signal.SIGCONT)
            return failure.value.__cause__.taken

    taken = asyncio.run(main())
    assert 0 < taken < 70_000
    assert numbers(veilbus.Client(carol).subscribe("feed", follow=False)) == list(range(taken))


def test_a_time_out_says_how_many_were_taken_and_that_they_are_unconfirmed(zone, carol):
    publisher = veilbus.Client(carol, timeout=1).publisher("feed")
    zone.broker.kill()
    with pytest.raises(veilbus.UnavailableError) as failure:
        publisher.send_many(numbered(10**9))
    assert f"{failure.value.taken} messages are unconfirmed" in str(failure.value)


@pytest.mark.parametrize(
    "call", ["publisher.send_many(endless)", "collections.deque(map(publisher.send, endless), 0)"]
)
def test_ctrl_c_ends_a_loop_that_runs_no_python(sandbox, bob, topic, tmp_path, call):
    source = f"""
        import collections, itertools
        publisher = veilbus.Client(HOME).publisher(TOPIC)
        endless = itertools.repeat(b"")
        try:
            {call}
        except KeyboardInterrupt as interruption:
            print(getattr(interruption, "taken", ""))
    """
    with (
        bob.subscribe(topic) as subscription,
        started(tmp_path, source, sandbox.home("alice"), topic) as sender,
    ):
        subscription.next(timeout=60)
        sender.send_signal(signal.SIGINT)
        taken, errors = sender.communicate(timeout=120)
    assert (sender.returncode, errors) == (0, "")
    if "send_many" in call:
        assert [len(it.seqs) for it in bob.topics() if it.name == topic] == [int(taken)]


def test_what_a_call_for_many_has_queued_is_stored_at_the_end(sandbox, bob, topic, tmp_path):
    source = """
        veilbus.Client(HOME).publisher(TOPIC, key_per_message=True).send_many(map(str, range(100)))
        os._exit(0)
    """
    assert run(tmp_path, source, sandbox.home("alice"), topic) == (0, "", "")
    assert numbers(bob.subscribe(topic, follow=False)) == list(range(100))


def test_a_fork_can_neither_send_nor_take_what_its_parent_has_ready(sandbox, filled, tmp_path):
    source = """
        publisher = veilbus.Client(HOME).publisher(TOPIC)
        messages = veilbus.Client(ARGUMENTS[0]).subscribe(TOPIC, start=1)
        first = next(messages)
        if os.fork() == 0:
            for call in "publisher.send('x')", "publisher.send_many(['x'])", "next(messages)", "messages.next_many()":
                try:
                    eval(call)
                except veilbus.InvalidError as refusal:
                    print("before a fork" in str(refusal), int(first.text), flush=True)
            os._exit(0)
        os.wait()
        print(next(messages).seq)
    """
    ended = run(tmp_path, source, sandbox.home("alice"), filled, sandbox.home("bob"))
    assert ended == (0, "True 0\n" * 4 + "2\n", "")


def test_batches_hold_every_message_once_and_keep_to_their_limit(bob, filled):
    with bob.subscribe(filled, follow=False) as subscription:
        first = [next(subscription), subscription.next(timeout=60)]
        batches = list(subscription.batches(100))
        assert subscription.next_many() == []
    assert numbers(itertools.chain(first, *batches)) == list(range(COUNT))
    assert max(map(len, batches)) == 100


def test_a_batch_is_what_has_arrived_and_a_time_out_loses_nothing(alice, bob, topic):
    subscription = bob.subscribe(topic)
    with pytest.raises(TimeoutError):
        subscription.next_many(timeout=0.01)
    alice.publish(topic, "7")
    assert numbers(subscription.next_many(timeout=60)) == [7]


@pytest.mark.parametrize("cursor", ["durable", "group"])
def test_an_acknowledgement_covers_what_was_returned_and_not_what_was_read_ahead(bob, filled, cursor):
    read = []
    for count in 1, 700, 1, 2000, COUNT:
        with bob.subscribe(filled, follow=False, **{cursor: "c"}) as subscription:
            read += numbers(itertools.islice(subscription, count))
            read += numbers(subscription.next_many(3))
            # The next delivery arrives meanwhile.
            time.sleep(0.1)
            subscription.ack()
    assert read == list(range(COUNT))


@pytest.mark.parametrize("cursor", ["durable", "group"])
def test_a_message_from_elsewhere_acknowledges_nothing_that_was_not_returned(bob, filled, cursor):
    later = next(bob.subscribe(filled, start=102))
    with bob.subscribe(filled, **{cursor: "c"}) as subscription:
        assert list(itertools.islice(subscription, 100))[-1].seq == 100
        subscription.ack(later)
    assert next(bob.subscribe(filled, **{cursor: "c"})).seq <= 101


def test_a_gap_is_reported_between_the_batches_around_it(sandbox, alice, bob, topic):
    def refuse(gap):
        raise LookupError(gap.seqs)

    sandbox.authority.revoke(topic, "bob")
    alice.publish(topic, "0")
    sandbox.authority.grant(topic, "bob", subscribe=True, history="none")
    alice.publish(topic, "1")
    with bob.subscribe(topic, durable="d", start=1, on_gap=refuse) as subscription:
        with pytest.raises(LookupError, match=r"range\(1, 2\)"):
            subscription.next_many()
        subscription.ack()
    assert numbers(bob.subscribe(topic, durable="d", on_gap=refuse).next_many()) == [1]
    with pytest.warns(veilbus.GapWarning) as shown:
        bob.subscribe(topic, start=1).next_many()
    assert shown[0].filename == __file__


def test_threads_that_share_a_publisher_and_a_subscription_get_each_message_once(alice, bob, topic):
    start = threading.Barrier(4)

    def send(part):
        start.wait()
        if part % 2:
            return publisher.send_many(itertools.islice(numbered(), part, None, 4))
        return len([publisher.send(text) for text in itertools.islice(numbered(), part, None, 4)])

    def read(part):
        start.wait()
        return numbers(itertools.chain(*subscription.batches(7)) if part % 2 else subscription)

    with ThreadPoolExecutor(4) as threads:
        with alice.publisher(topic) as publisher:
            assert sum(threads.map(send, range(4))) == COUNT
        subscription = bob.subscribe(topic, follow=False)
        assert sorted(itertools.chain(*threads.map(read, range(4)))) == list(range(COUNT))


def test_a_collection_in_the_middle_of_a_batch_may_use_the_subscription(sandbox, filled, tmp_path):
    source = """
        messages = veilbus.Client(HOME).subscribe(TOPIC, follow=False)
        seqs = []
        gc.callbacks.append(lambda *_: seqs.extend(it.seq for it in messages.next_many(1)))
        gc.set_threshold(100)
        for batch in messages.batches():
            seqs += [it.seq for it in batch]
        gc.callbacks.clear()
        print(len(seqs), len(set(seqs)), seqs != sorted(seqs))
    """
    assert run(tmp_path, source, sandbox.home("bob"), filled) == (0, f"{COUNT} {COUNT} True\n", "")


def test_a_signal_that_comes_while_a_batch_is_made_takes_no_message_with_it(sandbox, filled, tmp_path):
    source = """
        import _thread, functools

        class Garbage:
            # This is no Python function, which would notice the signal itself.
            __del__ = functools.partial(_thread.interrupt_main)

        messages = veilbus.Client(HOME).subscribe(TOPIC, durable="d")
        next(messages)
        gc.collect()
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        gc.set_threshold(100)
        try:
            messages.next_many()
        except KeyboardInterrupt:
            messages.ack()
            print(next(messages).seq, next(veilbus.Client(HOME).subscribe(TOPIC, durable="d")).seq)
    """
    assert run(tmp_path, source, sandbox.home("bob"), filled) == (0, "2 2\n", "")


def test_tasks_that_send_keep_their_order_and_batches_are_awaited(sandbox, topic):
    async def main():
        async with aio.Client(sandbox.home("alice")) as alice, aio.Client(sandbox.home("bob")) as bob:
            async with alice.publisher(topic) as publisher:
                receipts = await asyncio.gather(*(publisher.send(str(it)) for it in range(3000)))
                assert await publisher.send_many(map(str, range(3000, COUNT))) == 3000
                assert await asyncio.create_task(receipts[-1].stored()) == 3000
            subscription = await bob.subscribe(topic, follow=False)
            return [int(it.payload) async for batch in subscription.batches() for it in batch]

    assert asyncio.run(main()) == list(range(COUNT))


def test_calls_that_never_have_to_wait_let_the_loop_run(sandbox, topic):
    def slow():
        for _ in range(100):
            time.sleep(0.001)
            yield "x"

    async def send_each(publisher):
        for payload in slow():
            await publisher.send(payload)

    async def read_each(subscription):
        for _ in slow():
            await anext(subscription)

    async def turns_during(work):
        task = asyncio.create_task(work)
        turns = 0
        while not task.done():
            await asyncio.sleep(0)
            turns += 1
        task.result()
        return turns

    async def main():
        async with aio.Client(sandbox.home("alice")) as alice, aio.Client(sandbox.home("bob")) as bob:
            async with alice.publisher(topic) as publisher:
                assert await turns_during(publisher.send_many(slow())) > 2
                assert await turns_during(send_each(publisher)) > 2
            subscription = await bob.subscribe(topic, start=1)
            await anext(subscription)
            assert await turns_during(read_each(subscription)) > 2

    asyncio.run(main())


def test_a_reader_that_is_cancelled_again_and_again_acknowledges_only_what_it_got(sandbox, filled):
    async def read(subscription, into):
        async for batch in subscription.batches(50):
            into += numbers(batch)
            await asyncio.sleep(0)

    async def main():
        got = []
        async with aio.Client(sandbox.home("bob")) as bob:
            while len(got) < COUNT:
                async with bob.subscribe(filled, durable="d") as subscription:
                    reader = asyncio.create_task(read(subscription, got))
                    enough = min(len(got) + 1000, COUNT)
                    while len(got) < enough:
                        await asyncio.sleep(0)
                    reader.cancel()
                    await asyncio.wait([reader])
                    await subscription.ack()
        return got

    assert asyncio.run(asyncio.wait_for(main(), 120)) == list(range(COUNT))

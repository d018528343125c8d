"""The asyncio client."""

import asyncio
import io
import os

import pytest
from veilbus import aio


def test_tasks_publish_and_read_on_one_loop(sandbox, topic, tmp_path):
    large = os.urandom(1_200_000)

    async def read(subscription):
        async for message in subscription:
            if message.name:
                await message.save(tmp_path / "copy")
                return message.seq, await message.read()

    async def main():
        async with aio.Client(sandbox.home("alice")) as alice, aio.Client(sandbox.home("bob")) as bob:
            reading = asyncio.create_task(read(await bob.subscribe(topic)))
            seqs = await asyncio.gather(*(alice.publish(topic, "x") for _ in range(50)))
            assert sorted(seqs) == list(range(1, 51))
            async with alice.publisher(topic) as publisher:
                await publisher.publish_file(io.BytesIO(large), name="scan")
            return await reading

    assert asyncio.run(main()) == (51, large)
    assert (tmp_path / "copy").read_bytes() == large


def test_a_cancelled_wait_loses_nothing_and_acknowledges_nothing(sandbox, alice, topic):
    async def main():
        async with aio.Client(sandbox.home("bob")) as bob, bob.subscribe(topic, durable="d") as subscription:
            waiting = asyncio.create_task(subscription.next())
            await asyncio.sleep(0)
            # The loop stands still while the message arrives, so the task never takes it.
            alice.publish(topic, "kept")
            assert next(sandbox.member("bob").subscribe(topic, start=1)).text == "kept"
            waiting.cancel()
            with pytest.raises(asyncio.CancelledError):
                await waiting
            await subscription.ack()
            again = await bob.subscribe(topic, durable="d", follow=False)
            return [await (await it.next(timeout=60)).read() for it in (subscription, again)]

    assert asyncio.run(main()) == [b"kept", b"kept"]

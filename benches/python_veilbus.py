"""Publishes 100-byte messages with the `veilbus` package, reads and compares them, and prints both rates.

Usage: `python_veilbus.py many|single|asyncio-many|asyncio-single FOLDER TOPIC COUNT`, where the folder has the
homes `writer` and `reader`. `python_kafka.py` is its peer.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from time import perf_counter

import veilbus
from veilbus import aio

PAYLOAD = os.urandom(100)
MANY = 10_000


def publish(home: Path, topic: str, count: int, is_many: bool) -> float:
    with veilbus.Client(home) as client, client.publisher(topic) as publisher:
        started = perf_counter()
        if is_many:
            for sent in range(0, count, MANY):
                publisher.send_many([PAYLOAD] * min(MANY, count - sent))
        else:
            for _ in range(count):
                publisher.send(PAYLOAD)
        publisher.flush()
        return count / (perf_counter() - started)


def consume(home: Path, topic: str, count: int, is_many: bool) -> float:
    intact = 0
    with veilbus.Client(home) as client:
        client.topics()
        started = perf_counter()
        with client.subscribe(topic, follow=False) as messages:
            if is_many:
                for batch in messages.batches():
                    for message in batch:
                        intact += message.payload == PAYLOAD
            else:
                for message in messages:
                    intact += message.payload == PAYLOAD
            return rate(intact, count, started)


async def publish_async(home: Path, topic: str, count: int, is_many: bool) -> float:
    async with aio.Client(home) as client, client.publisher(topic) as publisher:
        started = perf_counter()
        if is_many:
            for sent in range(0, count, MANY):
                await publisher.send_many([PAYLOAD] * min(MANY, count - sent))
        else:
            for _ in range(count):
                await publisher.send(PAYLOAD)
        await publisher.flush()
        return count / (perf_counter() - started)


async def consume_async(home: Path, topic: str, count: int, is_many: bool) -> float:
    intact = 0
    async with aio.Client(home) as client:
        await client.topics()
        started = perf_counter()
        async with client.subscribe(topic, follow=False) as messages:
            if is_many:
                async for batch in messages.batches():
                    for message in batch:
                        intact += message.payload == PAYLOAD
            else:
                async for message in messages:
                    intact += message.payload == PAYLOAD
            return rate(intact, count, started)


def rate(intact: int, count: int, started: float) -> float:
    if intact != count:
        sys.exit(f"{count} messages were published, but {intact} arrived intact")
    return count / (perf_counter() - started)


def main(mode: str, folder: str, topic: str, count: str) -> None:
    load = (topic, int(count), mode.endswith("many"))
    if mode.startswith("asyncio"):
        published = asyncio.run(publish_async(Path(folder, "writer"), *load))
        consumed = asyncio.run(consume_async(Path(folder, "reader"), *load))
    else:
        published = publish(Path(folder, "writer"), *load)
        consumed = consume(Path(folder, "reader"), *load)
    print(json.dumps({"publish_per_s": published, "consume_per_s": consumed}))


if __name__ == "__main__":
    main(*sys.argv[1:])

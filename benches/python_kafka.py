"""Publishes 100-byte messages with `confluent-kafka`, reads and compares them, and prints both rates.

Usage: `python_kafka.py many|single|asyncio ADDRESS TOPIC COUNT`. `python_veilbus.py` is its peer.
"""

import asyncio
import json
import os
import sys
from time import perf_counter

import confluent_kafka as kafka  # type: ignore[import-not-found, unused-ignore]
from confluent_kafka import aio  # type: ignore[import-not-found, unused-ignore]

PAYLOAD = os.urandom(100)
MANY = 10_000
# The consumer is faster with short lists.
MANY_READ = 500
TIMEOUT_SECONDS = 30.0

# The queue never fills, and a message that is stored costs no report.
PRODUCER = {
    "acks": 1,
    "linger.ms": 100,
    "batch.num.messages": 100_000,
    "batch.size": 1_000_000,
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 4_000_000,
    "delivery.report.only.error": True,
}
# By default the consumer stops fetching for a second whenever its queue is full.
CONSUMER = {
    "group.id": "unused",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "fetch.queue.backoff.ms": 1,
}


def publish(address: str, topic: str, count: int, is_many: bool) -> float:
    producer = kafka.Producer({"bootstrap.servers": address, **PRODUCER})
    producer.list_topics(topic)
    started = perf_counter()
    if is_many:
        for sent in range(0, count, MANY):
            producer.produce_batch(topic, [{"value": PAYLOAD}] * min(MANY, count - sent), 0)
    else:
        for _ in range(count):
            producer.produce(topic, PAYLOAD)
    producer.flush()
    return count / (perf_counter() - started)


def consume(address: str, topic: str, count: int, is_many: bool) -> float:
    consumer = kafka.Consumer({"bootstrap.servers": address, **CONSUMER})
    start = kafka.TopicPartition(topic, 0, 0)
    if consumer.get_watermark_offsets(start) != (0, count):
        sys.exit("the topic does not hold what was published")
    intact = 0
    started = perf_counter()
    consumer.assign([start])
    if is_many:
        for read in range(0, count, MANY_READ):
            for message in consumer.consume(min(MANY_READ, count - read), TIMEOUT_SECONDS):
                intact += message.value() == PAYLOAD
    else:
        for _ in range(count):
            intact += consumer.poll(TIMEOUT_SECONDS).value() == PAYLOAD
    consumed = rate(intact, count, started)
    consumer.close()
    return consumed


async def publish_async(address: str, topic: str, count: int) -> float:
    # This producer resolves a future with each message's report.
    settings = {"bootstrap.servers": address, **PRODUCER, "delivery.report.only.error": False}
    producer = aio.AIOProducer(settings, batch_size=MANY)
    await producer.list_topics(topic)
    started = perf_counter()
    for _ in range(count):
        await producer.produce(topic, PAYLOAD)
    await producer.flush()
    published = count / (perf_counter() - started)
    await producer.close()
    return published


async def consume_async(address: str, topic: str, count: int) -> float:
    consumer = aio.AIOConsumer({"bootstrap.servers": address, **CONSUMER})
    start = kafka.TopicPartition(topic, 0, 0)
    if await consumer.get_watermark_offsets(start) != (0, count):
        sys.exit("the topic does not hold what was published")
    intact = 0
    started = perf_counter()
    await consumer.assign([start])
    for _ in range(count):
        intact += (await consumer.poll(TIMEOUT_SECONDS)).value() == PAYLOAD
    consumed = rate(intact, count, started)
    await consumer.close()
    return consumed


def rate(intact: int, count: int, started: float) -> float:
    if intact != count:
        sys.exit(f"{count} messages were published, but {intact} arrived intact")
    return count / (perf_counter() - started)


def main(mode: str, address: str, topic: str, count: str) -> None:
    load = (address, topic, int(count))
    if mode == "asyncio":
        published = asyncio.run(publish_async(*load))
        consumed = asyncio.run(consume_async(*load))
    else:
        published = publish(*load, mode == "many")
        consumed = consume(*load, mode == "many")
    print(json.dumps({"publish_per_s": published, "consume_per_s": consumed}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""One Kafka server on loopback, and the Java client that drives it."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .processes import BENCHES, PEERS, Figures, cpu_seconds, free_address, running

JAVA = [
    "java",
    "-cp",
    f"{PEERS}/kafka-4.4.0/*",
    "-Duser.language=en",
    "-XX:+UseParallelGC",
    "-Xms1g",
    "-Xmx1g",
]
CLUSTER_ID = "VeilbusComparisonAAAAA"
DELETION_SECONDS_MAX = 60

# A buffer size of -1 lets the system tune the socket. No load fills a segment, whose end Kafka would sync.
SERVER = """
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://{address},CONTROLLER://{controller}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@{controller}
log.dirs={data}
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
auto.create.topics.enable=false
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
log.segment.bytes=2147483647
log.segment.delete.delay.ms=50
log.initial.task.delay.ms=0
"""


@dataclass(frozen=True)
class Settings:
    """Kafka's settings where they differ from its defaults, as `NAME=VALUE` words."""

    producer: str = ""
    consumer: str = ""
    topic: str = ""


@dataclass
class Node:
    address: str
    pid: int
    data: Path
    driver: subprocess.Popen[str]
    topics_made: int = 0

    def pass_through(self, settings: Settings, size: int, count: int, readers: int = 1) -> Figures:
        """Publishes and consumes. The figures have the names that `veilbus bench log` gives them."""
        figures = {}
        with self.topic(settings.topic) as topic:
            for verb, options, copies in [
                ("publish", settings.producer, 1),
                ("consume", settings.consumer, readers),
            ]:
                cpu_before = cpu_seconds(self.pid)
                figures[f"{verb}_per_s"] = self.ask(f"{verb} {topic} {size=} {count=} {readers=} {options}")
                cpu = cpu_seconds(self.pid) - cpu_before
                figures[f"{verb}_broker_cpu_s_per_gb"] = cpu / (size * count * copies / 1e9)
        return figures

    def publish_with_tool(self, producer: str, size: int, count: int) -> Figures:
        with self.topic() as topic:
            return {"publish_per_s": self.ask(f"publish-with-tool {topic} {size=} {count=} {producer}")}

    def publish_lone(self, topic_settings: str, millis: int) -> Figures:
        options = f"size=128 {millis=} linger.ms=0 acks=1 enable.idempotence=false"
        with self.topic(topic_settings) as topic:
            return {"median_us": self.ask(f"publish-lone {topic} {options}")}

    def ask(self, request: str) -> float:
        """Gives one line to `kafka/Driver.java`, and returns its answer."""
        assert self.driver.stdin and self.driver.stdout
        print(*request.split(), file=self.driver.stdin, flush=True)
        return float(self.driver.stdout.readline() or sys.exit(f"Kafka failed at: {request}"))

    @contextmanager
    def topic(self, settings: str = "") -> Iterator[str]:
        """A new topic of one partition. After the block its files are gone, and nothing waits to be written."""
        self.topics_made += 1
        name = f"topic{self.topics_made}"
        self.ask(f"create {name} {settings}")
        yield name
        self.ask(f"delete {name}")
        deadline = time.monotonic() + DELETION_SECONDS_MAX
        while any(self.data.glob(f"{name}-*")):
            if time.monotonic() > deadline:
                sys.exit(f"Kafka did not delete {name}")
            time.sleep(0.02)
        os.sync()


@contextmanager
def start(folder: Path) -> Iterator[Node]:
    address = free_address()
    data = folder / "kafka"
    config = folder / "kafka.properties"
    config.write_text(SERVER.format(address=address, controller=free_address(), data=data))
    format_store = [*JAVA, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", str(config)]
    formatted = subprocess.run(format_store, capture_output=True, text=True, check=False)
    if formatted.returncode != 0:
        sys.exit(f"Kafka could not format its store: {formatted.stdout}{formatted.stderr}")
    # The driver's first request waits until the server answers.
    drive = [*JAVA, str(BENCHES / "kafka/Driver.java"), address]
    with (
        running(*JAVA, "kafka.Kafka", config, stdout=sys.stderr) as server,
        running(*drive, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver,
    ):
        yield Node(address, server.pid, data, driver)

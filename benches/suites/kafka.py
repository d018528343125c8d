"""The command, the Rust SDK and the Python package beside Kafka."""

from __future__ import annotations

import base64
import math
import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from . import kafka_node, log, zone
from .kafka_node import Node, Settings
from .processes import BENCHES, PEERS, Figures, cpu_seconds, objects, peak_mb
from .rows import Row
from .run import Run

Case = Callable[[Run, Node], Iterator[Row]]

DATA_BYTES = 1 << 30
LARGE = 16 << 10
# Kafka has no files, so one goes as messages that each fill a batch.
FILE_PIECE = 999_000
READERS = 8
LONE_MILLIS = 2000
PYTHON_MESSAGES = 3_000_000

BATCHES = "batch.size=1000000"
TUNED = Settings(
    producer=f"{BATCHES} linger.ms=20 acks=1 enable.idempotence=false send.buffer.bytes=-1",
    consumer="max.partition.fetch.bytes=8000000 max.poll.records=10000 receive.buffer.bytes=-1",
)
FSYNC = Settings(TUNED.producer, TUNED.consumer, topic="flush.messages=1")
DEFAULTS = Settings()


@contextmanager
def start(run: Run) -> Iterator[Callable[[Run], Iterator[Row]]]:
    with kafka_node.start(run.folder) as node:
        # A shorter load would leave the server and the client to be compiled while they are timed.
        for size in [128, LARGE, 1024, 128]:
            node.pass_through(TUNED, size, run.scaled(DATA_BYTES // 2 // size))
        if "lone" in run.cases:
            node.publish_lone(DEFAULTS.topic, run.scaled(3 * LONE_MILLIS))
        yield lambda run: (row for case in run.cases for row in CASES[case](run, node))


def messages(label: str, size: int, publish_target: float, run: Run, node: Node) -> Iterator[Row]:
    count = run.scaled(DATA_BYTES // size)
    source = lines_file(run, size, count)
    sides: dict[str, Callable[[], Figures]] = {
        "command": lambda: pass_lines(run, source, count),
        "tuned": lambda: node.pass_through(TUNED, size, count),
        "SDK": lambda: run.bench_log("throughput", f"--message-size {size} --data {size * count}"),
    }
    if not run.tuned_only:
        sides["its own tool"] = lambda: node.publish_with_tool(BATCHES, size, math.ceil(count / 2))
        sides["fsync"] = lambda: node.pass_through(FSYNC, size, math.ceil(count / 2))
        sides["defaults"] = lambda: node.pass_through(DEFAULTS, size, math.ceil(count / 4))
    figures = run.in_turn(sides)
    for verb, peer, target in [
        ("publish", "tuned", publish_target),
        ("publish", "its own tool", publish_target),
        ("publish", "fsync", None),
        ("publish", "defaults", None),
        ("consume", "tuned", 2),
        ("consume", "defaults", None),
    ]:
        rate = f"{verb}_per_s"
        for ours in ["command", "SDK"] if peer in figures else []:
            yield Row(
                f"{label}: {verb}/s, {ours} / {peer}", figures[ours][rate], figures[peer][rate], target, True
            )
    for verb in ["publish", "consume"]:
        cpu = f"{verb}_broker_cpu_s_per_gb"
        yield Row(f"{label}: {verb}, broker's CPU-s/GB / tuned", figures["SDK"][cpu], figures["tuned"][cpu])
    yield log.memory(label, max(figures["command"], figures["SDK"], key=lambda side: side["broker_peak_mb"]))


def file(run: Run, node: Node) -> Iterator[Row]:
    count = run.scaled(DATA_BYTES // LARGE)
    source = lines_file(run, LARGE, count)
    figures = run.in_turn(
        {
            "file": lambda: pass_file(run, source),
            "tuned": lambda: node.pass_through(TUNED, FILE_PIECE, math.ceil(count * LARGE / FILE_PIECE)),
            "lines": lambda: pass_lines(run, source, count),
        }
    )
    ours = figures["file"]
    lines = figures["lines"]["publish_per_s"] * LARGE / 1e6
    yield Row("file: up MB/s / our 16 KiB lines", ours["publish_mb_per_s"], lines, 1, True)
    for way, verb in [("up", "publish"), ("down", "consume")]:
        theirs = figures["tuned"][f"{verb}_per_s"] * FILE_PIECE / 1e6
        yield Row(f"file: {way} MB/s / tuned, in pieces", ours[f"{verb}_mb_per_s"], theirs, None, True)
    yield Row("file: broker's CPU-s/GB, up and down", ours["broker_cpu_s_per_gb"])
    yield log.memory("file", ours)


def lone(run: Run, node: Node) -> Iterator[Row]:
    millis = run.scaled(LONE_MILLIS)
    figures = run.in_turn(
        {
            "SDK": lambda: run.bench_log("lone", f"--time {millis}ms"),
            "no fsync": lambda: node.publish_lone(DEFAULTS.topic, millis),
            "fsync": lambda: node.publish_lone(FSYNC.topic, millis),
        }
    )
    for peer in ["no fsync", "fsync"]:
        yield Row(
            f"lone: acknowledgement µs / {peer}", figures["SDK"]["median_us"], figures[peer]["median_us"]
        )


def readers(run: Run, node: Node) -> Iterator[Row]:
    count = run.scaled(DATA_BYTES // 4 // 1024)
    options = f"--message-size 1024 --data {1024 * count} --readers {READERS}"
    figures = run.in_turn(
        {
            "SDK": lambda: run.bench_log("throughput", options),
            "tuned": lambda: node.pass_through(TUNED, 1024, count, READERS),
        }
    )
    label = f"{READERS} readers of 1 KiB"
    ours = figures["SDK"]
    theirs = figures["tuned"]
    yield Row(
        f"{label}: consume/s in all / tuned", ours["consume_per_s"], theirs["consume_per_s"], None, True
    )
    cpu = "consume_broker_cpu_s_per_gb"
    yield Row(f"{label}: broker's CPU-s/GB / tuned", ours[cpu], theirs[cpu])
    yield log.memory(label, ours)


def python(run: Run, node: Node) -> Iterator[Row]:
    count = run.scaled(PYTHON_MESSAGES)
    sides: dict[str, Callable[[], Figures]] = {}
    for mode in ["many", "single", "asyncio-many", "asyncio-single"]:
        sides[mode] = partial(our_python, run, mode, count)
    for mode in ["many", "single"]:
        sides[f"their {mode}"] = partial(their_python, node, mode, count)
    if not run.tuned_only:
        sides["their asyncio"] = partial(their_python, node, "asyncio", math.ceil(count / 100))
    figures = run.in_turn(sides)
    for verb in ["publish", "consume"]:
        rates = {name: side[f"{verb}_per_s"] for name, side in figures.items()}
        best = max(rates["their many"], rates["their single"])
        # A coroutine may call the blocking client's `produce` and `poll(0)`, which are faster than its asyncio ones.
        for mode, peer, theirs, target in [
            ("many", "its best", best, 2),
            ("asyncio-many", "its best", best, 2),
            ("single", "single", rates["their single"], 1),
            ("asyncio-single", "single", rates["their single"], 1),
            ("asyncio-single", "its asyncio", rates.get("their asyncio"), None),
        ]:
            if theirs:
                yield Row(f"Python: {verb}/s, {mode} / {peer}", rates[mode], theirs, target, True)


CASES: dict[str, Case] = {
    "128b": partial(messages, "128 B", 128, 2),
    "1kib": partial(messages, "1 KiB", 1024, 3),
    "16kib": partial(messages, "16 KiB", LARGE, 3),
    "file": file,
    "lone": lone,
    "readers": readers,
    "python": python,
}


def lines_file(run: Run, size: int, count: int) -> Path:
    """A file of numbered lines of noise. It is made once for the run, and is read from the page cache."""
    path = run.folder / f"lines-{size}"
    if not path.exists():
        noise = base64.b64encode(random.randbytes(size))[: size - 10]
        with path.open("wb") as output:
            output.writelines(b"%010d%b\n" % (number, noise) for number in range(count))
    return path


def pass_lines(run: Run, source: Path, count: int) -> Figures:
    read = f"sub {zone.TOPIC} --no-follow --home reader"
    with zone.start(run) as ours:
        published = ours.run(f"pub {zone.TOPIC} --lines --home writer --file", source)
        consumed = ours.run(read)
        ours.check_output(read, source)
        return {
            "publish_per_s": count / published,
            "consume_per_s": count / consumed,
            "broker_peak_mb": peak_mb(ours.broker_pid),
        }


def pass_file(run: Run, source: Path) -> Figures:
    read = f"get {zone.TOPIC} 1 --home reader"
    megabytes = os.path.getsize(source) / 1e6
    with zone.start(run) as ours:
        cpu_before = cpu_seconds(ours.broker_pid)
        published = ours.run(f"pub {zone.TOPIC} --home writer --file", source)
        consumed = ours.run(read)
        cpu = cpu_seconds(ours.broker_pid) - cpu_before
        ours.check_output(read, source)
        return {
            "publish_mb_per_s": megabytes / published,
            "consume_mb_per_s": megabytes / consumed,
            "broker_cpu_s_per_gb": cpu / megabytes * 1000,
            "broker_peak_mb": peak_mb(ours.broker_pid),
        }


def our_python(run: Run, mode: str, count: int) -> Figures:
    assert run.python
    with zone.start(run) as ours:
        return objects(run.python, BENCHES / "python_veilbus.py", mode, ours.folder, zone.TOPIC, str(count))[
            0
        ]


def their_python(node: Node, mode: str, count: int) -> Figures:
    interpreter = PEERS / "kafka-python/bin/python"
    with node.topic() as topic:
        return objects(interpreter, BENCHES / "python_kafka.py", mode, node.address, topic, str(count))[0]

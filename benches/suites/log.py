"""The parts of `veilbus bench log` beside their limits, which need no peer."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator

from .processes import Figures
from .rows import Row
from .run import Run

CASES = ["bulk", "delete", "expire", "topics", "recovery", "idle"]
DATA_BYTES = 2_000_000_000
PUBLISHERS = 500
BROKER_MB_MAX = 150
DEFAULT_CACHE_MB = (32 << 20) / 1e6


def targets(run: Run) -> Iterator[Row]:
    def measure(part: str) -> Figures:
        os.sync()
        return run.bench_log(part, f"--data {run.scaled(DATA_BYTES)} --publishers {run.scaled(PUBLISHERS)}")

    for case in run.cases:
        if case == "topics":
            sides = run.in_turn({"one": lambda: measure("one-topic"), "many": lambda: measure("many-topics")})
            yield from topics(sides["many"], sides["one"])
        elif case == "recovery":
            yield from recovery(measure(case))
        elif case == "idle":
            yield from idle(measure(case))
        else:
            yield from quiet(case, measure(case))


def memory(case: str, figures: Figures) -> Row:
    """A broker's peak includes its cache, for which the limit therefore allows."""
    name = f"{case}: broker's peak MB / {BROKER_MB_MAX} and the cache"
    return Row(name, figures["broker_peak_mb"], BROKER_MB_MAX + DEFAULT_CACHE_MB, 1)


def quiet(case: str, figures: Figures) -> Iterator[Row]:
    median = figures["median_us"]
    yield Row(f"{case}: quiet median µs / alone", median, figures["alone_median_us"], 1 / 4)
    yield Row(f"{case}: quiet worst µs / its median", figures["worst_us"], median, 1 / 20)
    yield Row(f"{case}: alone, worst µs / its median", figures["alone_worst_us"], figures["alone_median_us"])
    if case == "bulk":
        yield Row("bulk: the publisher's MB/s", figures["bulk_mb_per_s"])
    else:
        yield Row(f"{case}: ms until the space is back", figures["space_back_ms"] or math.inf)
    yield Row(f"{case}: broker's CPU-s/GB", figures["broker_cpu_s_per_gb"])
    yield memory(case, figures)


def topics(many: Figures, one: Figures) -> Iterator[Row]:
    yield Row("many topics: messages/s / one topic", many["publish_per_s"], one["publish_per_s"], 1, True)
    yield Row("many topics: median µs / one topic", many["median_us"], one["median_us"], 1)
    cpu = "broker_cpu_s_per_gb"
    yield Row("many topics: broker's CPU-s/GB / one topic", many[cpu], one[cpu])
    yield memory("many topics", many)
    yield memory("one topic", one)


def recovery(figures: Figures) -> Iterator[Row]:
    yield Row("recovery: ms with a large log / a small one", figures["large_log_ms"], figures["small_log_ms"])
    yield memory("recovery", figures)


def idle(figures: Figures) -> Iterator[Row]:
    yield Row("idle: resident MB / limit", figures["broker_resident_mb"], 32, 1)
    yield Row("idle: disk MB / limit", figures["broker_disk_mb"], 32, 1)

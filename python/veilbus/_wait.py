"""Waiting for native work, so that one coroutine serves both asyncio and blocking callers."""

import asyncio
import math
import select
import time
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar

from ._native import Job

T = TypeVar("T")

# `poll` takes no limit above 24 days.
WAIT_SECONDS_MAX = 86_400

_blocking = ContextVar("blocking", default=False)


def block(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits only through this module. It needs no event loop, and disturbs none."""
    token = _blocking.set(True)
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        _blocking.reset(token)
    raise AssertionError("the coroutine waited for an event loop")


def block_on(job: Job[T]) -> T:
    return block(finish(job))


async def finish(job: Job[T]) -> T:
    """The job's result. Cancellation and Ctrl-C stop the job."""
    try:
        if (fd := job.fd) is not None:
            await _is_readable_by(fd, math.inf)
        return job.result()
    finally:
        job.close()


async def ends_by(job: Job[object], deadline: float) -> bool:
    """Whether the job ends by this `time.monotonic()`. If it does not, it is stopped."""
    try:
        if job.fd is not None and not await _is_readable_by(job.fd, deadline):
            return False
        job.result()
        return True
    finally:
        job.close()


async def give_way() -> None:
    """Lets the event loop's other tasks run. A blocking caller has given way by running Python."""
    if not _blocking.get():
        await asyncio.sleep(0)


async def aside(work: Callable[..., T], *arguments: object) -> T:
    """Calls a function that may wait for a disk."""
    return work(*arguments) if _blocking.get() else await asyncio.to_thread(work, *arguments)


async def _is_readable_by(fd: int, deadline: float) -> bool:
    while not await _is_readable_within(fd, min(max(deadline - time.monotonic(), 0), WAIT_SECONDS_MAX)):
        if time.monotonic() >= deadline:
            return False
    return True


async def _is_readable_within(fd: int, seconds: float) -> bool:
    if _blocking.get():
        poll = select.poll()
        poll.register(fd, select.POLLIN)
        return bool(poll.poll(seconds * 1000))
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        async with asyncio.timeout(seconds):
            return await ready.wait()
    except TimeoutError:
        return False
    finally:
        loop.remove_reader(fd)

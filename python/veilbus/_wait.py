"""Waiting for native work, so that one coroutine serves both asyncio and blocking callers."""

import asyncio
import select
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar

from ._native import Job

T = TypeVar("T")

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


async def finish(job: Job[T], timeout: float | None = None) -> T:
    """The job's result. Cancellation, Ctrl-C and `TimeoutError` stop the job."""
    try:
        if (fd := job.fd) is not None:
            await _readable(fd, timeout)
        return job.result()
    finally:
        job.close()


async def aside(work: Callable[..., T], *arguments: object) -> T:
    """Calls a function that may wait for a disk."""
    return work(*arguments) if _blocking.get() else await asyncio.to_thread(work, *arguments)


async def _readable(fd: int, timeout: float | None) -> None:
    if _blocking.get():
        poll = select.poll()
        poll.register(fd, select.POLLIN)
        if not poll.poll(None if timeout is None else max(timeout, 0) * 1000):
            raise TimeoutError
        return
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        async with asyncio.timeout(timeout):
            await ready.wait()
    finally:
        loop.remove_reader(fd)

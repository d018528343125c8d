"""Subscribing under asyncio."""

import functools
import inspect
import math
import sys
import time
import warnings
from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, Self, TypeVar

from . import _native
from ._arguments import integer, seconds, wrong_type
from ._data import Gap, GapWarning, Window, window_from
from ._errors import InvalidError
from ._resource import Resource
from ._wait import ends_by, finish, give_way

T = TypeVar("T")

# A batch of 700 objects or more would start Python's collector each time.
BATCH_MESSAGES = 500


class Subscription(Resource[_native.Subscription], Generic[T]):
    """A reader's place in a topic. Iterate over it with `async for`."""

    def __init__(
        self, native: _native.Subscription, topic: str, kind: type[T], on_gap: Callable[[Gap], object] | None
    ) -> None:
        super().__init__(native)
        self._topic = topic
        self._kind = kind
        self._on_gap = functools.partial(_warn, topic) if on_gap is None else on_gap

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        native = self._native
        item: T | None = None if native is None else native.take_message()
        if item is None and (item := await self._wait_for_next(None)) is None:
            raise StopAsyncIteration
        return item

    async def next(self, timeout: float | None = None) -> T | None:
        """The next item, or `None` at the end. `TimeoutError` and cancellation lose nothing."""
        message = self._arrived(timeout)
        return await self._wait_for_next(timeout) if message is None else message

    async def next_many(self, limit: int = BATCH_MESSAGES, timeout: float | None = None) -> list[T]:
        """Waits as `next` does, and gives up to `limit` items that have arrived, or none at the end."""
        limit = integer("limit", limit, range(1, sys.maxsize))
        deadline = math.inf if timeout is None else time.monotonic() + seconds("timeout", timeout)
        while (native := self._native) is not None:
            match native.take(limit):
                case list(messages):
                    return self._checked(messages)
                case dict(window):
                    return self._checked([window_from(window)])
                case kind, first, end, words, cause:
                    self._on_gap(Gap(kind, range(first, end), words, cause))
                case "wait":
                    if not await ends_by(native.wait(), deadline):
                        raise TimeoutError(f"nothing came on {self._topic} within {timeout} seconds")
                case "give way":
                    await give_way()
                case "end":
                    break
        return []

    async def batches(self, limit: int = BATCH_MESSAGES) -> AsyncIterator[list[T]]:
        """The lists that `next_many` gives, until the end."""
        while batch := await self.next_many(limit):
            yield batch

    async def ack(self, through: _native.BaseMessage | Window | None = None) -> None:
        """Records that the items up to this one, or all those returned so far, have been handled."""
        await finish(self._open.acknowledge(None if through is None else self._seq_of(through)))

    def _arrived(self, timeout: float | None) -> T | None:
        """The next item, if it is a message that can be had at once."""
        if timeout is not None:
            seconds("timeout", timeout)
        native = self._native
        return None if native is None else native.take_message()

    async def _wait_for_next(self, timeout: float | None) -> T | None:
        items = await self.next_many(1, timeout)
        return items[0] if items else None

    def _checked(self, found: list[Any]) -> list[T]:
        if isinstance(found[0], self._kind):
            return found
        if isinstance(found[0], Window):
            raise InvalidError(
                f"{self._topic} is an aggregate topic, with no messages", "read it with `totals`"
            )
        raise InvalidError(f"{self._topic} has messages, and no totals", "read it with `subscribe`")

    def _seq_of(self, item: object) -> int:
        if not isinstance(item, _native.BaseMessage | Window):
            raise wrong_type("through", "a message or a window", item)
        if item.topic != self._topic:
            raise InvalidError(f"that item is from {item.topic}, and this subscription reads {self._topic}")
        return item.seq

    async def _release(self, native: _native.Subscription, failure: type[BaseException] | None) -> None:
        await finish(native.close())


def _warn(topic: str, gap: Gap) -> None:
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        level += 1
        frame = frame.f_back
    # Python shows equal warnings only once, so the text must tell one topic's gap from another's.
    warnings.warn(f"{topic}: {gap}", GapWarning, stacklevel=level)

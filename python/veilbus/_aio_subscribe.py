"""Subscribing under asyncio."""

import os
import secrets
import shutil
import time
import warnings
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Generic, Self, TypeVar

from . import _native
from ._data import Gap, GapWarning, Window, window_from
from ._errors import InvalidError
from ._options import PathLike
from ._resource import Resource
from ._wait import aside, finish

T = TypeVar("T")


class Message(_native.Message):
    """A message whose publisher and contents have been verified."""

    async def read(self) -> bytes:
        """The whole payload. Look at `size` first, or use `chunks` or `save`."""
        inline = self._inline()
        return b"".join([piece async for piece in self.chunks()]) if inline is None else inline

    async def chunks(self) -> AsyncIterator[bytes]:
        """The payload in verified pieces. It is whole only if the iteration ends without an error."""
        download = self._download()
        while (piece := await finish(download.next())) is not None:
            yield piece

    async def save(self, path: PathLike) -> None:
        """Writes the payload to a file, which appears, or is replaced, only once it is whole."""
        partial, download = Path(path).with_name(f".veilbus-{secrets.token_hex(8)}"), self._download()
        try:
            with partial.open("xb") as file:
                if os.path.exists(path):
                    shutil.copymode(path, partial)
                while (piece := await finish(download.next())) is not None:
                    await aside(file.write, piece)
                file.flush()
                await aside(os.fsync, file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


class Subscription(Resource[_native.Subscription], Generic[T]):
    """A reader's place in a topic. Iterate over it with `async for`."""

    def __init__(
        self, native: _native.Subscription, kind: type[T], on_gap: Callable[[Gap], object] | None
    ) -> None:
        super().__init__(native)
        self._kind, self._on_gap = kind, on_gap or _warn

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if (item := await self.next()) is None:
            raise StopAsyncIteration
        return item

    async def next(self, timeout: float | None = None) -> T | None:
        """The next item, or `None` at the end. `TimeoutError` and cancellation lose nothing."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while (native := self._native) is not None and (item := native.take()) is not True:
            if item is False:
                await finish(native.wait(), None if deadline is None else deadline - time.monotonic())
            elif isinstance(item, tuple):
                self._on_gap(Gap(item[0], range(item[1], item[2]), item[3]))
            elif isinstance(
                found := window_from(item) if isinstance(item, dict) else Message(item), self._kind
            ):
                return found
            else:
                right = "totals" if isinstance(found, Window) else "subscribe"
                raise InvalidError(f"{found.topic} has another lock", f"read it with `{right}`")
        return None

    async def ack(self, through: _native.Message | Window | None = None) -> None:
        """Records that the items up to this one, or all those returned so far, have been handled."""
        await finish(self._open.acknowledge(None if through is None else through.seq))

    async def _release(self, native: _native.Subscription) -> None:
        await finish(native.close())


def _warn(gap: Gap) -> None:
    warnings.warn(str(gap), GapWarning, stacklevel=4)

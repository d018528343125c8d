"""What must be closed."""

import os
from typing import Generic, NoReturn, Self, TypeVar

from ._errors import Error, InvalidError

N = TypeVar("N")


class Resource(Generic[N]):
    """Owns a native object until it is closed."""

    def __init__(self, native: N) -> None:
        self._native: N | None = native
        self._closing: N | None = None
        self._pid = os.getpid()

    @property
    def _open(self) -> N:
        if self._native is None:
            raise InvalidError(f"the {type(self).__name__.lower()} is closed")
        return self._native

    async def close(self) -> None:
        """Finishes what is under way, and lets go. A second call does nothing."""
        await self._close(None)

    async def _close(self, failure: type[BaseException] | None) -> None:
        if self._native is not None:
            self._closing = self._native
            self._native = None
        # What a fork has inherited is its parent's to finish.
        if self._closing is None or self._pid != os.getpid():
            return
        # A call that is interrupted leaves `_closing` set, so that the next one does not succeed without waiting.
        try:
            await self._release(self._closing, failure)
        except Error:
            self._closing = None
            raise
        self._closing = None

    async def _release(self, native: N, failure: type[BaseException] | None) -> None:
        """What closing has to wait for. `failure` is the exception that ends a `with`, if one does."""

    def _abandon(self) -> None:
        self._native = None

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__.lower()} cannot be copied, or passed to another process: "
            "pass the path of its home, and open a new client there"
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(kind, SystemExit):
            await self._close(None)
        elif issubclass(kind, Exception):
            await self._close(kind)
        # Ctrl-C and cancellation must not wait for a broker that is away. What is queued goes out behind them.
        self._abandon()

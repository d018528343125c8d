"""What must be closed."""

from typing import Generic, Self, TypeVar

from ._errors import InvalidError

N = TypeVar("N")


class Resource(Generic[N]):
    """Owns a native object until it is closed."""

    def __init__(self, native: N) -> None:
        self._native: N | None = native

    @property
    def _open(self) -> N:
        if self._native is None:
            raise InvalidError(f"the {type(self).__name__.lower()} is closed")
        return self._native

    async def close(self) -> None:
        """Finishes what is under way, and lets go. A second call does nothing."""
        native, self._native = self._native, None
        if native is not None:
            await self._release(native)

    async def _release(self, native: N) -> None:
        """What closing has to wait for."""

    def _abandon(self) -> None:
        self._native = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # Ctrl-C and cancellation must not wait for a broker that is away.
        if kind is None or issubclass(kind, Exception):
            await self.close()
        self._abandon()

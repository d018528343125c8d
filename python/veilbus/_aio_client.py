"""A member under asyncio."""

from collections.abc import Coroutine, Generator
from contextlib import AsyncExitStack
from typing import Any, Generic, TypeVar, Unpack

from . import _native
from ._aio_publish import Contributor, Publisher
from ._aio_subscribe import Subscription
from ._arguments import text
from ._data import Topic, Window
from ._errors import Error
from ._exit import watch_exit
from ._home import read_zone_file
from ._native import AsyncMessage as Message
from ._options import Labels, PathLike, Payload, Reading, native_reading
from ._resource import Resource
from ._wait import aside, finish

R = TypeVar("R", bound=Resource[Any])
T = TypeVar("T")


class Opening(Generic[R]):
    """Either `await` this, or use it in `async with`."""

    def __init__(self, opening: Coroutine[Any, Any, R]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, R]:
        return self._opening.__await__()

    async def __aenter__(self) -> R:
        self._opened = await self._opening
        return self._opened

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._opened.__aexit__(kind)


class Client(Resource[_native.Client]):
    """One member of one zone. Closing it closes all that it has opened."""

    def __init__(
        self, home: PathLike, *, broker: str | None = None, timeout: float = 30, passphrase: str | None = None
    ) -> None:
        super().__init__(_native.Client(home, broker, timeout, passphrase))
        self._parts: set[Resource[Any]] = set()
        self._publishers: dict[str, Publisher] = {}

    @property
    def name(self) -> str:
        """The member's name."""
        return self._open.name

    async def publish(self, topic: str, payload: Payload, **labels: Unpack[Labels]) -> int | None:
        """Sends one message, waits until it is stored, and gives its sequence number."""
        publisher = self._publishers.get(text("topic", topic)) or self._publishers.setdefault(
            topic, await self.publisher(topic)
        )
        try:
            return await publisher.publish(payload, **labels)
        except Error:
            # Most failures end a publisher, but the next call deserves a new attempt.
            self._publishers.pop(topic, None)
            self._parts.discard(publisher)
            raise

    def publisher(
        self, topic: str, *, id: str | None = None, key_per_message: bool = False
    ) -> Opening[Publisher]:
        """Starts a run of messages."""

        async def start() -> Publisher:
            watch_exit()
            return self._keep(Publisher(await finish(self._open.publisher(topic, id, key_per_message))))

        return Opening(start())

    def contributor(self, topic: str, *, id: str | None = None) -> Opening[Contributor]:
        """Starts a run of readings on an aggregate topic."""

        async def start() -> Contributor:
            watch_exit()
            return self._keep(Contributor(await finish(self._open.contributor(topic, id))))

        return Opening(start())

    def subscribe(self, topic: str, **reading: Unpack[Reading]) -> Opening[Subscription[Message]]:
        """Attaches to a topic's messages."""
        return Opening(self._attach(topic, Message, reading))

    def totals(self, topic: str, **reading: Unpack[Reading]) -> Opening[Subscription[Window]]:
        """Attaches to an aggregate topic's windows."""
        return Opening(self._attach(topic, Window, reading))

    async def topics(self) -> list[Topic]:
        """The topics on which the member has a grant."""
        rows = await finish(self._open.topics())
        return [
            Topic(name, writes, reads, range(first, end), size)
            for name, writes, reads, first, end, size in rows
        ]

    async def request(
        self,
        topic: str,
        *,
        publish: bool = False,
        subscribe: bool = False,
        policy: str | None = None,
        note: str = "",
        wait: bool = False,
    ) -> bool:
        """Asks the authority for a grant, and says whether it is approved yet."""
        return await finish(self._open.request(topic, publish, subscribe, policy, note, wait))

    async def withdraw_request(self, id: str) -> None:
        """Takes back a pending request, named by its id or its topic. An answered one is `InvalidError`."""
        await finish(self._open.withdraw_request(id))

    async def redeem(self, token: str) -> bool:
        """Asks to become a member by an invitation, and says whether that has happened yet."""
        return await finish(self._open.redeem(token))

    async def import_sync_file(self, path: PathLike) -> None:
        """Puts a sync file in force: in this home if it was written for this member, or else at the broker."""
        await finish(self._open.import_sync_file(path))

    async def update_zone(self, zone_file: PathLike) -> None:
        """Learns of new addresses and removed brokers from a newer `zone.pub`."""
        await finish(self._open.update_zone(await aside(read_zone_file, zone_file)))

    async def _attach(self, topic: str, kind: type[T], reading: Reading) -> Subscription[T]:
        native = await finish(self._open.subscribe(topic, kind, native_reading(reading)))
        return self._keep(Subscription(native, topic, kind, reading.get("on_gap")))

    def _keep(self, part: R) -> R:
        self._parts = {part, *(other for other in self._parts if other._native is not None)}
        return part

    async def _release(self, native: _native.Client, failure: type[BaseException] | None) -> None:
        async with AsyncExitStack() as parts:
            for part in list(self._parts):
                parts.push_async_callback(part._close, failure)

    def _abandon(self) -> None:
        super()._abandon()
        for part in self._parts:
            part._abandon()

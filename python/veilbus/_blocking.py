"""The blocking client: the asyncio one, run without an event loop."""

from collections.abc import Awaitable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, NoReturn, Self, TypeVar, Unpack

from . import _native, aio
from ._aio_subscribe import BATCH_MESSAGES
from ._data import Topic, Window
from ._native import Message
from ._options import Labelled, Labels, PathLike, Payload, Reading
from ._resource import Resource
from ._wait import block

R = TypeVar("R", bound=Resource[Any])
T = TypeVar("T")


class _Closing(Generic[R]):
    def __init__(self, inner: R) -> None:
        self._inner = inner

    def close(self) -> None:
        """Finishes what is under way, and lets go. A second call does nothing."""
        block(self._inner.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        block(self._inner.__aexit__(kind))

    def __reduce__(self) -> NoReturn:
        self._inner.__reduce__()


class Publisher(_native.BasePublisher, _Closing[aio.Publisher]):
    """Publishes to one topic, in order, each message once. Closing it waits until all is stored.

    After a time-out, one call raises `UnavailableError` for what was queued, and the publisher goes on.

    Text is sent as UTF-8. The labels are `subject`, `name`, `headers`, and on an attribute topic `attributes`.
    """

    def publish(self, payload: Payload, **labels: Unpack[Labels]) -> int | None:
        """Sends one message, waits until it is stored, and gives its sequence number."""
        return block(self._inner.publish(payload, **labels))

    def send_many(self, messages: Iterable[Payload | Labelled], **labels: Unpack[Labels]) -> int:
        """Queues messages in order, as `send` does, and says how many there were. `flush` waits for the disk.

        Each is a payload, or a pair of a payload and a dict of labels, which replace the call's labels of the same
        name. Any exception has the attribute `taken`, which says how many messages were queued before it.
        """
        return block(self._inner.send_many(messages, **labels))

    def publish_file(self, file: PathLike | BinaryIO, **labels: Unpack[Labels]) -> int | None:
        """Publishes a file, or the rest of a binary stream, as one message in constant memory.

        If reading fails, no reader sees any of it.
        """
        return block(self._inner.publish_file(file, **labels))

    def flush(self) -> None:
        """Waits until every message queued so far is stored."""
        block(self._inner.flush())


class Contributor(_Closing[aio.Contributor]):
    """Sends readings to one aggregate topic. Each counts once."""

    def send(self, reading: Mapping[str, int]) -> None:
        """Sends a value for each field, and waits until it is stored."""
        block(self._inner.send(reading))

    def send_all(self, readings: Iterable[Mapping[str, int]]) -> None:
        """Sends readings that all count in one window, or not at all."""
        block(self._inner.send_all(readings))


class Subscription(_native.BaseSubscription, _Closing[aio.Subscription[T]], Generic[T]):
    """A reader's place in a topic. Iterate over it; a revocation ends that with `DeniedError`."""

    if TYPE_CHECKING:

        def __next__(self) -> T: ...

    def next(self, timeout: float | None = None) -> T | None:
        """The next item, or `None` at the end. After `timeout` seconds it raises `TimeoutError`, and loses nothing."""
        message = self._inner._arrived(timeout)
        return self._wait_for_next(timeout) if message is None else message

    def next_many(self, limit: int = BATCH_MESSAGES, timeout: float | None = None) -> list[T]:
        """Waits as `next` does, and gives up to `limit` items that have arrived. The list is empty only at the end."""
        return block(self._inner.next_many(limit, timeout))

    def batches(self, limit: int = BATCH_MESSAGES) -> Iterator[list[T]]:
        """The lists that `next_many` gives, until the end."""
        return iter(lambda: self.next_many(limit), [])

    def ack(self, through: _native.BaseMessage | Window | None = None) -> None:
        """Records that the items up to this one, or all those returned so far, have been handled.

        It returns once that is on disk, so a later subscription of the same `durable` or `group` starts after them.
        Without either, it does nothing.
        """
        block(self._inner.ack(through))

    def _wait_for_next(self, timeout: float | None = None) -> T | None:
        """The native `__next__` calls this too."""
        return block(self._inner._wait_for_next(timeout))


class Client(_Closing[aio.Client]):
    """One member of one zone, whose keys are in `home`. Closing it closes all that it has opened.

    It reconnects by itself, for `timeout` seconds without progress; a subscription that follows tries for ever.
    `broker` replaces the zone's addresses.
    """

    def __init__(
        self, home: PathLike, *, broker: str | None = None, timeout: float = 30, passphrase: str | None = None
    ) -> None:
        super().__init__(aio.Client(home, broker=broker, timeout=timeout, passphrase=passphrase))

    @property
    def name(self) -> str:
        """The member's name."""
        return self._inner.name

    def publish(self, topic: str, payload: Payload, **labels: Unpack[Labels]) -> int | None:
        """Sends one message, waits until it is stored, and gives its sequence number. See `Publisher`."""
        return block(self._inner.publish(topic, payload, **labels))

    def publisher(self, topic: str, *, id: str | None = None, key_per_message: bool = False) -> Publisher:
        """Starts a run of messages. If an earlier run of this `id` stored n, this one's first n are skipped.

        Those must be the same messages. Otherwise the nth `send` raises `InvalidError`, or `close` if there are
        fewer, and nothing is stored. Of two publishers that write under one `id`, the second is stopped likewise.
        """
        return Publisher(_opened(self._inner.publisher(topic, id=id, key_per_message=key_per_message)))

    def contributor(self, topic: str, *, id: str | None = None) -> Contributor:
        """Starts a run of readings on an aggregate topic. `id` is as for `publisher`."""
        return Contributor(_opened(self._inner.contributor(topic, id=id)))

    def subscribe(self, topic: str, **reading: Unpack[Reading]) -> Subscription[Message]:
        """Attaches to a topic. Whatever is published after this returns will be delivered.

        start: `"start"`, `"new"` or a sequence number, which is not past the log's end. A saved cursor wins. The
            default is `"new"`, but `"start"` with `durable`, `group` or `follow=False`.
        filter: one subject filter or several, with `+` and `#`.
        durable: the name of a cursor in the home, which `ack` moves.
        group: the name of a group whose readers share the messages.
        follow: with `False`, the iteration ends where the log ended at this call.
        on_gap: is called with each `Gap`, in place of a `GapWarning`.
        """
        return Subscription(block(self._inner._attach(topic, Message, reading)))

    def totals(self, topic: str, **reading: Unpack[Reading]) -> Subscription[Window]:
        """Like `subscribe`, for the windows of an aggregate topic."""
        return Subscription(_opened(self._inner.totals(topic, **reading)))

    def topics(self) -> list[Topic]:
        """The topics on which the member has a grant."""
        return block(self._inner.topics())

    def request(
        self,
        topic: str,
        *,
        publish: bool = False,
        subscribe: bool = False,
        policy: str | None = None,
        note: str = "",
        wait: bool = False,
    ) -> bool:
        """Asks the authority for a grant, and says whether it is approved yet. A refusal is `DeniedError`."""
        return block(
            self._inner.request(
                topic, publish=publish, subscribe=subscribe, policy=policy, note=note, wait=wait
            )
        )

    def withdraw_request(self, id: str) -> None:
        """Takes back a pending request, named by its id or its topic. An answered one is `InvalidError`."""
        block(self._inner.withdraw_request(id))

    def redeem(self, token: str) -> bool:
        """Asks to become a member by an invitation, and says whether that has happened yet."""
        return block(self._inner.redeem(token))

    def import_sync_file(self, path: PathLike) -> None:
        """Puts a sync file in force: in this home if it was written for this member, or else at the broker."""
        block(self._inner.import_sync_file(path))

    def update_zone(self, zone_file: PathLike) -> None:
        """Learns of new addresses and removed brokers from a newer `zone.pub`."""
        block(self._inner.update_zone(zone_file))


def _opened(opening: Awaitable[T]) -> T:
    async def wait() -> T:
        return await opening

    return block(wait())

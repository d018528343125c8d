"""Publishing under asyncio."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO, Unpack

from . import _native
from ._arguments import wrong_type
from ._errors import InvalidError
from ._native import AsyncReceipt as Receipt
from ._options import Labelled, Labels, PathLike, Payload, native_values
from ._resource import Resource
from ._wait import aside, finish, give_way

PIECE_BYTES = 1 << 19


async def stored(receipt: Receipt) -> int | None:
    """The native class calls this for its method of the same name."""
    return await finish(receipt._stored())


class Publisher(Resource[_native.Publisher]):
    """Publishes to one topic, in order, each message once. Closing it waits until all is stored."""

    async def publish(self, payload: Payload, **labels: Unpack[Labels]) -> int | None:
        """Sends one message, waits until it is stored, and gives its sequence number."""
        return await stored(await self.send(payload, **labels))

    async def send(self, payload: Payload, **labels: Unpack[Labels]) -> Receipt:
        """Queues one message, and waits only while the queue is full."""
        sent = (self._native or self._open).send(payload, labels)
        if isinstance(sent, Receipt):
            return sent
        receipt = await finish(sent)
        # Giving way before the message was queued would let another task's message overtake it.
        await give_way()
        return receipt

    async def send_many(self, messages: Iterable[Payload | Labelled], **labels: Unpack[Labels]) -> int:
        """Queues messages in order, and says how many there were. Any exception says so in its `taken`."""
        feed = None
        try:
            if not isinstance(messages, Iterable) or isinstance(messages, Payload | Mapping):
                raise wrong_type("messages", "a list or another iterable of payloads", messages)
            feed = self._open.feed(iter(messages), labels)
            # `_open` stops the call if the publisher has been closed meanwhile.
            while self._open and (job := feed.advance()) is not None:
                await finish(job)
                await give_way()
            return feed.taken
        except BaseException as failure:
            taken = 0 if feed is None else feed.taken
            vars(failure)["taken"] = taken
            failure.add_note(f"send_many stopped at index {taken}, and has queued the messages before it")
            raise

    async def publish_file(self, file: PathLike | BinaryIO, **labels: Unpack[Labels]) -> int | None:
        """Publishes a file, or the rest of a binary stream, as one message in constant memory."""
        if isinstance(file, str | os.PathLike):
            labels.setdefault("name", Path(file).name)
            with await aside(_open_file, file) as opened:
                return await self.publish_file(opened, **labels)
        if not hasattr(file, "read"):
            raise wrong_type("the file", "a path or a binary stream", file)
        pipe, upload = self._open.upload(labels)
        try:
            while await finish(pipe.write(await aside(_read_piece, file))):
                pass
            return await stored(await finish(upload))
        finally:
            upload.close()

    async def flush(self) -> None:
        """Waits until every message queued so far is stored."""
        await finish(self._open.flush())

    async def _release(self, native: _native.Publisher, failure: type[BaseException] | None) -> None:
        await finish(native.flush())
        await _end_run(native, failure)


async def _end_run(
    native: _native.Publisher | _native.Contributor, failure: type[BaseException] | None
) -> None:
    try:
        await finish(native.finish())
    except InvalidError:
        # An exception cuts the input of a run with an id short, and must not be hidden behind the refusal of that.
        if failure is None:
            raise


def _open_file(path: PathLike) -> BinaryIO:
    return open(path, "rb")


def _read_piece(file: BinaryIO) -> bytes:
    piece = file.read(PIECE_BYTES)
    if not isinstance(piece, bytes | bytearray):
        raise TypeError(
            f"reading the file gave {type(piece).__name__}: it must be in binary mode, and blocking"
        )
    return piece


class Contributor(Resource[_native.Contributor]):
    """Sends readings to one aggregate topic. Each counts once."""

    async def send(self, reading: Mapping[str, int]) -> None:
        """Sends a value for each field, and waits until it is stored."""
        await self.send_all([reading])

    async def send_all(self, readings: Iterable[Mapping[str, int]]) -> None:
        """Sends readings that all count in one window, or not at all."""
        await finish(self._open.send_all(native_values(readings)))

    async def _release(self, native: _native.Contributor, failure: type[BaseException] | None) -> None:
        await _end_run(native, failure)

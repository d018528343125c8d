"""Publishing under asyncio."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO, Unpack

from . import _native
from ._arguments import wrong_type
from ._errors import InvalidError
from ._options import Labels, PathLike, Payload, native_labels, native_payload, native_values
from ._resource import Resource
from ._wait import aside, finish

PIECE_BYTES = 1 << 19


class Receipt:
    """The fate of one queued message."""

    def __init__(self, native: _native.Receipt) -> None:
        self._native = native

    async def stored(self) -> int | None:
        """Waits until the message is stored, and gives its sequence number."""
        return await finish(self._native.stored())


class Publisher(Resource[_native.Publisher]):
    """Publishes to one topic, in order, each message once. Closing it waits until all is stored."""

    async def publish(self, payload: Payload, **labels: Unpack[Labels]) -> int | None:
        """Sends one message, waits until it is stored, and gives its sequence number."""
        return await (await self.send(payload, **labels)).stored()

    async def send(self, payload: Payload, **labels: Unpack[Labels]) -> Receipt:
        """Queues one message, and waits only while the queue is full."""
        return Receipt(await finish(self._open.send(native_payload(payload), native_labels(labels))))

    async def publish_file(self, file: PathLike | BinaryIO, **labels: Unpack[Labels]) -> int | None:
        """Publishes a file, or the rest of a binary stream, as one message in constant memory."""
        if isinstance(file, str | os.PathLike):
            labels.setdefault("name", Path(file).name)
            with await aside(_open_file, file) as opened:
                return await self.publish_file(opened, **labels)
        if not hasattr(file, "read"):
            raise wrong_type("the file", "a path or a binary stream", file)
        pipe, upload = self._open.upload(native_labels(labels))
        try:
            while await finish(pipe.write(await aside(_read_piece, file))):
                pass
            return await Receipt(await finish(upload)).stored()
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

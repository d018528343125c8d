"""The methods of a message that may wait for a broker or a disk. The native classes call them."""

import io
import os
import secrets
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from . import _native
from ._errors import Error, InvalidError
from ._native import BaseMessage
from ._options import PathLike
from ._wait import aside, block, block_on, finish

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


async def read(message: BaseMessage) -> bytes:
    if (payload := message._held) is None:
        payload = b"".join([piece async for piece in chunks(message)])
        message._hold(payload)
    return payload


def read_blocking(message: BaseMessage) -> bytes:
    return block(read(message))


async def chunks(message: BaseMessage) -> AsyncIterator[bytes]:
    if (payload := message._held) is not None:
        yield payload
        return
    download = message._download()
    while (piece := await finish(download.next())) is not None:
        yield piece


async def save(message: BaseMessage, path: PathLike) -> None:
    if _native.belongs_to_home(path):
        raise InvalidError(f"{path} is one of a home's own files, and is not overwritten")
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise InvalidError(f"{path} is a device or a pipe, and is not overwritten")
    partial = Path(path).with_name(f".veilbus-{secrets.token_hex(8)}")
    try:
        with partial.open("xb") as file:
            if os.path.exists(path):
                shutil.copymode(path, partial)
            async for piece in chunks(message):
                await aside(file.write, piece)
            file.flush()
            await aside(os.fsync, file.fileno())
        partial.replace(path)
        # Otherwise a power cut could take the file, and leave the acknowledgement that follows.
        await aside(_sync_folder, partial.parent)
    except OSError as cause:
        if cause.filename == os.fspath(partial):
            raise OSError(cause.errno, cause.strerror, os.fspath(path)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)


def save_blocking(message: BaseMessage, path: PathLike) -> None:
    block(save(message, path))


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def open_stream(message: BaseMessage) -> BinaryIO:
    if (payload := message._held) is not None:
        return io.BufferedReader(io.BytesIO(payload))
    return io.BufferedReader(_Stream(message._download()))


class _Stream(io.RawIOBase):
    def __init__(self, download: _native.Download) -> None:
        self._download = download
        self._piece = io.BytesIO()
        self._is_broken = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._is_broken:
            raise Error("an earlier read of this stream was cut short", "open the message again")
        # An exception, such as Ctrl-C's, may take a piece with it, and the stream must not go on after the hole.
        self._is_broken = True
        while not (count := self._piece.readinto(buffer)):
            if (piece := block_on(self._download.next())) is None:
                break
            self._piece = io.BytesIO(piece)
        self._is_broken = False
        return count

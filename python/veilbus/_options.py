"""The keyword arguments that the blocking and the asyncio clients share."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeAlias, TypedDict

from ._data import Gap

PathLike: TypeAlias = str | os.PathLike[str]
Payload: TypeAlias = bytes | bytearray | memoryview | str


class Labels(TypedDict, total=False):
    """What a publisher says about a payload. The broker sees only the attributes."""

    subject: str | None
    name: str | None
    headers: Mapping[str, str] | Iterable[tuple[str, str]]
    attributes: Mapping[str, str | int | bool]


class Reading(TypedDict, total=False):
    """What a subscription reads."""

    start: Literal["start", "new"] | int | None
    filter: str | Iterable[str]
    durable: str | None
    group: str | None
    follow: bool
    on_gap: Callable[[Gap], object] | None


def native_labels(
    *,
    subject: str | None = None,
    name: str | None = None,
    headers: Mapping[str, str] | Iterable[tuple[str, str]] = (),
    attributes: Mapping[str, str | int | bool] = {},
) -> tuple[str | None, str | None, list[tuple[str, str]], list[tuple[str, str]]]:
    pairs = list(headers.items() if isinstance(headers, Mapping) else headers)
    spelt = [(key, str(it).lower() if isinstance(it, bool) else str(it)) for key, it in attributes.items()]
    return subject, name, pairs, spelt


def native_reading(
    *,
    start: str | int | None = None,
    filter: str | Iterable[str] = (),
    durable: str | None = None,
    group: str | None = None,
    follow: bool = True,
    on_gap: object = None,
) -> dict[str, object]:
    filters = [filter] if isinstance(filter, str) else list(filter)
    return {"start": start, "filters": filters, "durable": durable, "group": group, "follow": follow}

"""The keyword arguments that the blocking and the asyncio clients share."""

import operator
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, SupportsIndex, TypeAlias, TypedDict

from ._arguments import expect, integer, items, optional_text, several, text, wrong_type
from ._data import Gap

PathLike: TypeAlias = str | os.PathLike[str]
Payload: TypeAlias = bytes | bytearray | memoryview | str
Pairs: TypeAlias = list[tuple[str, str]]


class Labels(TypedDict, total=False):
    """What a publisher says about a payload. The broker sees only the attributes."""

    subject: str | None
    name: str | None
    headers: Mapping[str, str] | Iterable[tuple[str, str]]
    attributes: Mapping[str, str | int | bool]


Labelled: TypeAlias = tuple[Payload, Labels]


class Reading(TypedDict, total=False):
    """What a subscription reads."""

    start: Literal["start", "new"] | int | None
    filter: str | Iterable[str]
    durable: str | None
    group: str | None
    follow: bool
    on_gap: Callable[[Gap], object] | None


def native_attributes(attributes: object) -> Pairs:
    def spell(name: object, value: object) -> str:
        what = f"the attribute {name!r}"
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, SupportsIndex):
            return str(operator.index(value))
        if isinstance(value, str):
            return text(what, value)
        raise wrong_type(what, "a str, an int or a bool", value)

    return [
        (text("an attribute's name", name), spell(name, it)) for name, it in items("attributes", attributes)
    ]


def native_values(readings: object) -> list[list[tuple[str, int]]]:
    def field(name: object, value: object) -> tuple[str, int]:
        return text("a field's name", name), integer(f"the field {name!r}", value, range(-(2**63), 2**63))

    return [
        [field(name, value) for name, value in items("a reading", reading)]
        for reading in several("readings", "a list of mappings", readings)
    ]


def native_reading(reading: Reading) -> dict[str, object]:
    for name in reading:
        if name not in Reading.__annotations__:
            names = ", ".join(Reading.__annotations__)
            raise TypeError(f"unexpected keyword argument {name!r}; the options are {names}")
    if (on_gap := reading.get("on_gap")) is not None and not callable(on_gap):
        raise wrong_type("on_gap", "a function", on_gap)
    given = reading.get("filter", ())
    filters = [given] if isinstance(given, str) else several("filter", "a str or a list of them", given)
    return {
        "start": _start(reading.get("start")),
        "filters": [text("a filter", it) for it in filters],
        "durable": optional_text("durable", reading.get("durable")),
        "group": optional_text("group", reading.get("group")),
        "follow": expect("follow", reading.get("follow", True), bool),
    }


def _start(start: object) -> str | int | None:
    if start is None or isinstance(start, str):
        return optional_text("start", start)
    if isinstance(start, bool) or not isinstance(start, SupportsIndex):
        raise wrong_type("start", "'start', 'new' or a sequence number", start)
    return integer("start", start, range(2**64))

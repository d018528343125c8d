"""Checking arguments, so that an error names what the caller wrote and not a part of the native call."""

import math
import numbers
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex, TypeVar

from ._errors import InvalidError

T = TypeVar("T")


def wrong_type(what: str, wanted: str, value: object) -> TypeError:
    """The error leaves the value out, since that may be secret."""
    return TypeError(f"{what} must be {wanted}, not {type(value).__name__}")


def expect(what: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise wrong_type(what, f"a {kind.__name__}", value)
    return value


def text(what: str, value: object) -> str:
    string = expect(what, value, str)
    try:
        string.encode()
    except UnicodeEncodeError:
        raise InvalidError(f"{what} has a surrogate, which UTF-8 cannot hold") from None
    return string


def optional_text(what: str, value: object) -> str | None:
    return None if value is None else text(what, value)


def integer(what: str, value: object, allowed: range) -> int:
    if not isinstance(value, SupportsIndex):
        raise wrong_type(what, "an int", value)
    if (number := operator.index(value)) not in allowed:
        raise InvalidError(f"{what} must be from {allowed.start} to {allowed.stop - 1}")
    return number


def seconds(what: str, value: object) -> float:
    # The abstract class alone would take longer than the rest of a `next`.
    if not isinstance(value, (float, int, numbers.Real)):
        raise wrong_type(what, "a number of seconds", value)
    if math.isnan(value):
        raise InvalidError(f"{what} must be a number of seconds, not NaN")
    return float(value)


def items(what: str, value: Any) -> Iterable[tuple[object, object]]:
    """Any object with `items` will do, such as a row of pandas, which is no `Mapping`."""
    if not hasattr(value, "items"):
        raise wrong_type(what, "a mapping", value)
    pairs: Iterable[tuple[object, object]] = value.items()
    return pairs


def several(what: str, wanted: str, value: object) -> list[object]:
    """Refuses those iterables whose parts are never what the caller meant."""
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | bytearray | Mapping):
        raise wrong_type(what, wanted, value)
    return list(value)


def listed(what: str, value: object) -> list[str]:
    """One text, several, or `None` for none."""
    if value is None:
        return []
    if isinstance(value, str):
        return [text(what, value)]
    return [text(what, each) for each in several(what, "a str or a list of str", value)]


def positional(command: str, arguments: Iterable[object]) -> list[str]:
    """The arguments that a caller wrote one after another."""
    texts = []
    for argument in arguments:
        if not isinstance(argument, str | os.PathLike):
            raise wrong_type(f"each argument of `{command}`", "a str or a path", argument)
        texts.append(os.fspath(argument))
    return texts

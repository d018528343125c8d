"""What clients return, other than messages."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from ._errors import Error


@dataclass(frozen=True)
class Topic:
    """A topic on which the member has a grant. `seqs` and `size`, in bytes, are the broker's word on its log."""

    name: str
    may_publish: bool
    may_subscribe: bool
    seqs: range
    size: int


@dataclass(frozen=True)
class Gap:
    """Messages that a subscription could not deliver. `rejected` means tampering or damage.

    `lost` and `repeated` follow a restore of the broker. Most numbers of a `lost` range never stood for a message, so
    do not iterate over it.

    `reason` is for people. The `cause` of a rejection is an `Error`, whose own `reason` is for programs.
    """

    kind: Literal["rejected", "expired", "not granted", "lost", "repeated"]
    seqs: range
    reason: str
    cause: Error | None = field(default_factory=lambda: None, compare=False, repr=False)

    def __str__(self) -> str:
        where = f"at {self.seqs.start}" if len(self.seqs) < 2 else f"{self.seqs.start} to {self.seqs[-1]}"
        return f"messages {where} are {self.kind}: {self.reason}"


class GapWarning(UserWarning):
    """Reports a `Gap` of a subscription that has no `on_gap`."""


@dataclass(frozen=True)
class Bucket:
    """The readings from `start` and below `stop`. The outer buckets are open, which `None` stands for."""

    start: int | None
    stop: int | None
    count: int


@dataclass(frozen=True)
class Field:
    """One field over one window. Sums are exact, and the variance is the population's."""

    sum: int
    mean: float
    sum_of_squares: int | None
    variance: float | None
    histogram: list[Bucket]


@dataclass(frozen=True)
class Totals:
    """What the reader's grant covers of a window's readings."""

    count: int
    publishers: int
    fields: dict[str, Field] = field(repr=False)
    products: dict[tuple[str, str], int] = field(repr=False)


@dataclass(frozen=True)
class Window:
    """A closed window of an aggregate topic. `totals` is `None` if it had fewer than `min_publishers`."""

    topic: str
    seq: int
    zone: str
    start: datetime
    end: datetime
    min_publishers: int
    totals: Totals | None


def window_from(native: dict[str, Any]) -> Window:
    totals = None
    if native["totals"] is not None:
        count, publishers, rows, products = native["totals"]
        fields = {
            name: Field(total, mean, squares, variance, [Bucket(*bucket) for bucket in buckets])
            for name, total, mean, squares, variance, buckets in rows
        }
        totals = Totals(count, publishers, fields, dict(products))
    native["totals"] = totals
    return Window(**native)

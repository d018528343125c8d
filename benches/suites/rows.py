"""The figures of the rounds, and the table of their medians."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One round's figures. `ratio` is above 1 where Veilbus does better, and should reach `target`."""

    name: str
    ours: float
    theirs: float | None = None
    target: float | None = None
    is_rate: bool = False

    @property
    def ratio(self) -> float | None:
        if not self.ours or not self.theirs:
            return None
        return self.ours / self.theirs if self.is_rate else self.theirs / self.ours

    def __str__(self) -> str:
        return f"{self.name}: " + " and ".join(number(x) for x in (self.ours, self.theirs) if x is not None)


def table(rows: Iterable[Row]) -> str:
    """One line for the rows of each name."""
    by_name: dict[str, list[Row]] = {}
    for row in rows:
        by_name.setdefault(row.name, []).append(row)
    lines = [["median of the rounds (range)", "Veilbus", "peer or limit", "times better", ""]]
    lines += [cells(rounds) for rounds in by_name.values()]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def cells(rounds: list[Row]) -> list[str]:
    first = rounds[0]
    ours = [row.ours for row in rounds]
    theirs = [row.theirs for row in rounds if row.theirs is not None]
    ratios = [row.ratio for row in rounds if row.ratio is not None]
    verdict = ""
    if first.target:
        is_met = len(ratios) == len(rounds) and statistics.median(ratios) >= first.target
        verdict = f"target {first.target:.3g}: {'met' if is_met else 'MISSED'}"
    return [first.name, spread(ours), spread(theirs), spread(ratios), verdict]


def spread(values: list[float]) -> str:
    if not values:
        return ""
    median = number(statistics.median(values))
    return (
        median if min(values) == max(values) else f"{median} ({number(min(values))} to {number(max(values))})"
    )


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"

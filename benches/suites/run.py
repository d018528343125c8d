"""What one run of a comparison was asked for."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .processes import Figures, objects


@dataclass
class Run:
    veilbus: Path
    python: Path | None
    """An interpreter that has the `veilbus` package, if a case needs one."""
    folder: Path
    """Where all the data goes. It is removed at the end."""
    cases: list[str]
    scale: float
    tuned_only: bool
    round: int = 0

    def scaled(self, count: int) -> int:
        return math.ceil(count * self.scale)

    def bench(self, arguments: str, *more: str | Path) -> dict[str, Any]:
        """The figures of `veilbus bench`."""
        return objects(self.veilbus, "bench", *arguments.split(), *more, "--json")[0]

    def bench_log(self, part: str, options: str = "") -> Figures:
        """The figures of one part of `veilbus bench log`."""
        figures: Figures = self.bench(f"log --only {part} {options} --dir", self.folder)[part]
        return figures

    def in_turn(self, sides: Mapping[str, Callable[[], Figures]]) -> dict[str, Figures]:
        """Measures each side, in the opposite order in every other round, and with nothing left to write out."""
        figures = {}
        for name in reversed(list(sides)) if self.round % 2 else sides:
            os.sync()
            figures[name] = sides[name]()
        return figures

#!/usr/bin/env python3
"""Runs Veilbus and its peers turn and turn about, and prints each ratio beside its target.

`scripts/compare` installs the peers and calls this.
"""

from __future__ import annotations

import argparse
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from suites import jetstream, kafka, log, schemes
from suites.rows import Row, table
from suites.run import Run

Round = Callable[[Run], Iterator[Row]]

# Each suite starts what its rounds share, and gives the function that runs one round.
SUITES: dict[str, Callable[[Run], AbstractContextManager[Round]]] = {
    "pre": lambda _: nullcontext(schemes.pre),
    "nev": lambda _: nullcontext(schemes.nev),
    "bus": lambda _: nullcontext(jetstream.bus),
    "log": lambda _: nullcontext(log.targets),
    "kafka": kafka.start,
}
CASES = {"kafka": list(kafka.CASES), "log": log.CASES}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    cases = "; ".join(f"{suite}: {', '.join(names)}" for suite, names in CASES.items())
    add = parser.add_argument
    add("suite", choices=SUITES)
    add("--rounds", type=int, default=3, choices=range(1, 100), metavar="N", help="default: 3")
    add("--only", metavar="CASE,...", help=f"run just these cases ({cases})")
    add("--scale", type=float, default=1, metavar="X", help="multiply the data of kafka, log and bus by this")
    add("--tuned-only", action="store_true", help="leave out Kafka's other settings and its own tool")
    add("--veilbus", type=Path, metavar="FILE", help="measure this command, and do not build one")
    add("--python", type=Path, metavar="FILE", help="a Python that has veilbus, so that none is built")
    add("--dir", type=Path, default=Path("target"), help="where the data goes; default: target")
    args = parser.parse_args()
    known = CASES.get(args.suite, [])
    args.only = args.only.split(",") if args.only else known
    for case in args.only:
        if case not in known:
            parser.error(f"{args.suite} has no case {case!r}; it has {', '.join(known) or 'none'}")
    if not 0.001 <= args.scale <= 10:
        parser.error("--scale must be from 0.001 to 10")
    return args


def build_command() -> Path:
    subprocess.run(["cargo", "build", "--release", "-p", "veilbus"], check=True)
    return Path("target/release/veilbus")


def build_package() -> Path:
    subprocess.run([sys.executable, "-m", "venv", "target/release-venv"], check=True)
    subprocess.run(["target/release-venv/bin/pip", "install", "-q", "--force-reinstall", "."], check=True)
    return Path("target/release-venv/bin/python")


def main() -> None:
    args = parse()
    # An exit by exception stops the servers and removes their data.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    veilbus = args.veilbus or build_command()
    python = args.python or (build_package() if "python" in args.only else None)
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="compare-", dir=args.dir) as folder:
        run = Run(veilbus.absolute(), python, Path(folder).absolute(), args.only, args.scale, args.tuned_only)
        with SUITES[args.suite](run) as one_round:
            for run.round in range(args.rounds):
                for row in one_round(run):
                    print(f"round {run.round + 1}: {row}", file=sys.stderr)
                    rows.append(row)
    print(table(rows))


if __name__ == "__main__":
    main()

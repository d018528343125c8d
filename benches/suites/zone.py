"""A zone with one topic, whose broker is a process of its own, and the command's times on it."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .processes import free_address, running
from .run import Run

TOPIC = "data"
# The user's own variables could turn a command to another store, or lock its home.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("VEILBUS_")}


@dataclass
class Zone:
    """The member `writer` may publish to the topic, and `reader` may read it."""

    veilbus: Path
    folder: Path
    broker_pid: int = 0

    def run(self, words: str, *more: str | Path) -> float:
        """Runs a command, discards its output, and returns the seconds from its start to its end."""
        started = time.perf_counter()
        ended = subprocess.run(
            [self.veilbus, *words.split(), *more],
            cwd=self.folder,
            env=ENVIRONMENT,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            check=False,
        )
        if ended.returncode != 0:
            sys.exit(f"`veilbus {words}` failed: {ended.stderr}")
        return time.perf_counter() - started

    def check_output(self, words: str, expected: Path) -> None:
        """Runs a command, and exits unless it prints just what is in a file."""
        command: list[str | Path] = [self.veilbus, *words.split()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with running(*command, cwd=self.folder, env=ENVIRONMENT, **pipes) as reader:
            compared = subprocess.run(["cmp", "-", expected], stdin=reader.stdout, check=False)
            if compared.returncode != 0 or reader.wait() != 0:
                sys.exit(f"`veilbus {words}` did not print what was published")


@contextmanager
def start(run: Run) -> Iterator[Zone]:
    with tempfile.TemporaryDirectory(dir=run.folder) as folder:
        zone = Zone(run.veilbus, Path(folder))
        zone.run(f"authority init --zone hq --broker {free_address()} --home hq")
        zone.run("authority new-broker srv --home hq")
        serve: list[str | Path] = [run.veilbus, "broker", "--home", "srv"]
        with running(*serve, cwd=folder, env=ENVIRONMENT, stderr=subprocess.PIPE) as broker:
            if not any("listening on" in line for line in broker.stderr or ()):
                sys.exit("the broker did not start")
            zone.broker_pid = broker.pid
            zone.run("join hq/zone.pub --name writer --home writer")
            zone.run("join hq/zone.pub --name reader --home reader")
            zone.run("member add writer/card.pub reader/card.pub --home hq")
            zone.run(f"topic create {TOPIC} --home hq")
            zone.run(f"grant {TOPIC} writer --publish --home hq")
            zone.run(f"grant {TOPIC} reader --subscribe --home hq")
            yield zone

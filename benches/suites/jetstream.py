"""The bus beside NATS JetStream."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .processes import PEERS, Figures, free_address, objects, running
from .rows import Row
from .run import Run

MESSAGES = 500_000
FILE_BYTES = 2 << 30


def bus(run: Run) -> Iterator[Row]:
    messages = run.scaled(MESSAGES)
    options = f"bus --only embedded --messages {messages} --file-size {run.scaled(FILE_BYTES)} --dir"
    sides = run.in_turn(
        {
            "ours": lambda: run.bench(options, run.folder),
            "default": lambda: jetstream(run, "", messages, in_flight=4096),
            # With an fsync for each message, the full count would take minutes, and a long queue would time out.
            "always": lambda: jetstream(run, "sync_interval: always", messages // 5, in_flight=512),
        }
    )
    ours = sides["ours"]
    for name, peer, target in [
        ("publish_128b_per_s", "default", 3),
        ("consume_128b_per_s", "default", 3),
        ("publish_16kib_per_s", "always", 1.5),
        ("publish_16kib_per_s", "default", None),
        ("consume_16kib_per_s", "default", None),
        ("lone_ack_us", "always", 1 / 0.7),
        ("lone_ack_us", "default", None),
    ]:
        yield Row(f"{name} / {peer}", ours[name], sides[peer][name], target, name.endswith("_per_s"))
    for role in ["publisher", "broker", "subscriber"]:
        yield Row(f"file_{role}_peak_mb / limit", ours[f"file_{role}_peak_mb"], 150, 1)


def jetstream(run: Run, settings: str, messages: int, in_flight: int) -> Figures:
    address = free_address()
    with tempfile.TemporaryDirectory(dir=run.folder) as folder:
        config = Path(folder, "nats.conf")
        config.write_text(
            f'listen: "{address}"\njetstream {{ store_dir: {json.dumps(folder)}, {settings} }}\n'
        )
        with running(PEERS / "nats-server", "-c", config, stderr=subprocess.PIPE) as server:
            if not any("Server is ready" in line for line in server.stderr or ()):
                sys.exit("nats-server did not start")
            driver = PEERS / "jetstream/release/examples/jetstream"
            return objects(driver, address, str(messages), str(in_flight))[0]

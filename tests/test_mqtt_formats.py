"""What an earlier gateway stored."""

import shutil
import subprocess
from pathlib import Path

from conftest import free_address

FIXTURE = Path(__file__).parents[1] / "crates/cli/tests/data/format-2"


def test_retained_values_and_a_backlog_of_format_2_are_served(zone):
    for home in "hq-srv", "bob":
        shutil.copytree(FIXTURE / home, zone.path / "old" / home)
    broker = zone.serve("old/hq-srv", "broker", "--listen", free_address())
    gateway = zone.serve(
        "old/bob", "mqtt", "--topic", "meter", "--listen", free_address(), "--broker", broker.address
    )
    host, port = gateway.address.split(":")
    for words in ["-t", "lamp"], ["-c", "-i", "logger", "-q", "1", "-t", "other"]:
        command = ["mosquitto_sub", "-h", host, "-p", port, "-v", "-C", "1", *words]
        assert subprocess.check_output(command, text=True, timeout=60) == "lamp on\n"

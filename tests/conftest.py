"""Zones for the tests: one run by the binary that `cargo test` has built, and the Python package's sandbox."""

import secrets
import socket
import subprocess
import time
from pathlib import Path

import pytest
import veilbus

PROGRAM = Path(__file__).parents[1] / "target/debug/veilbus"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Zone:
    """The authority `hq` and its running broker `srv`. Homes are folders in `path`."""

    def __init__(self, path):
        self.path, self.servers = path, []
        self.run("hq", "authority", "init", "--zone", "hq", "--broker", free_address())
        self.run("hq", "authority", "new-broker", "srv")
        self.broker = self.serve("srv", "broker")

    def run(self, home, *words, status=0, input=None):
        command = [PROGRAM, "--home", home, *words]
        ended = subprocess.run(
            command, cwd=self.path, input=input, capture_output=True, timeout=120, check=False
        )
        assert ended.returncode == status, ended.stderr
        return ended

    def serve(self, home, *words, env=None, launcher=()):
        """Starts a server. Its `address` is what follows `listening on`, and `log` the path of its standard error."""
        log = self.path / f"server-{len(self.servers)}.log"
        with log.open("wb") as stderr:
            server = subprocess.Popen(
                [*launcher, PROGRAM, "--home", home, *words], cwd=self.path, stderr=stderr, env=env
            )
        self.servers.append(server)
        while "\n" not in (rest := log.read_text().partition("listening on ")[2]):
            with pytest.raises(subprocess.TimeoutExpired):
                print(server.wait(0.02), log.read_text())
        server.address, server.log = rest.splitlines()[0], log
        return server

    def restore(self, backup):
        """Replaces the broker with one that is filled from `backup`, and has the authority sign that."""
        self.broker.kill()
        self.broker.wait()
        self.run("hq", "authority", "new-broker", "heir")
        self.run("heir", "store", "copy", backup, "heir")
        self.broker = self.serve("heir", "broker")
        self.run("hq", "sync")

    def add(self, *names):
        for name in names:
            self.run(name, "join", "hq/zone.pub", "--name", name)
        self.run("hq", "member", "add", *(f"{name}/card.pub" for name in names))


@pytest.fixture
def zone(tmp_path):
    zone = Zone(tmp_path)
    yield zone
    for server in zone.servers:
        server.kill()
        server.wait()


@pytest.fixture(scope="module")
def sandbox():
    with veilbus.sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def topic(sandbox):
    """A new topic in the sandbox, which alice may publish to and bob may read."""
    name = secrets.token_hex(4)
    sandbox.topic(name, publishers=["alice"], subscribers=["bob"])
    return name


@pytest.fixture
def alice(sandbox):
    with sandbox.member("alice") as client:
        yield client


@pytest.fixture
def bob(sandbox):
    with sandbox.member("bob") as client:
        yield client

"""A whole zone in a temporary folder."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import _command
from ._authority import Authority
from ._blocking import Client
from ._home import join


class Sandbox:
    """A zone with a real broker on loopback, from `sandbox()`. `authority` runs it, and `address` is its broker's."""

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._path, self._cleanup = path, cleanup
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.authority = Authority.init(path / "authority", zone="sandbox", broker=self.address)
        self.authority.new_broker(path / "broker")
        self._serve()

    def home(self, name: str) -> Path:
        """A member's home. The member is made and added when it is first named."""
        home = self._path / f"member-{name}"
        if not home.exists():
            self.authority.add_members(join(self.authority.zone_file, name=name, home=home))
        return home

    def member(self, name: str) -> Client:
        """A new client in `home(name)`, which is closed with the sandbox."""
        return self._cleanup.enter_context(Client(self.home(name)))

    def topic(
        self, name: str, *, publishers: Iterable[str] = (), subscribers: Iterable[str] = (), **options: object
    ) -> None:
        """Creates a topic, with `options` as for `Authority.create_topic`, and grants it to these members."""
        self.authority.create_topic(name, **options)
        for members, publish in (publishers, True), (subscribers, False):
            if names := [members] if isinstance(members, str) else list(members):
                for member in names:
                    self.home(member)
                self.authority.grant(name, *names, publish=publish, subscribe=not publish)

    def _serve(self) -> None:
        log, command = self._path / "broker.log", _command.words("broker", self._path / "broker", (), {})
        with log.open("wb") as stderr:
            # In a session of its own, the broker outlives a notebook's interrupt.
            broker = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stderr=stderr,
                env=_command.environment(None),
                start_new_session=True,
            )
        self._cleanup.enter_context(broker)
        self._cleanup.callback(broker.kill)
        while "listening on" not in log.read_text():
            if (status := broker.poll()) is not None:
                raise _command.failure(status, log.read_text())
            time.sleep(0.01)


@contextmanager
def sandbox() -> Iterator[Sandbox]:
    """Runs a zone for a test or a notebook. At the end of the `with`, its broker stops and all of it is deleted."""
    owner = os.getpid()
    with ExitStack() as cleanup:
        path = Path(tempfile.mkdtemp(prefix="veilbus-"))
        cleanup.callback(shutil.rmtree, path)
        try:
            yield Sandbox(path, cleanup)
        finally:
            # A fork leaves the zone to its parent.
            if os.getpid() != owner:
                cleanup.pop_all()

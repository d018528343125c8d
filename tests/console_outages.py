"""The ways in which a broker is away: stopped, frozen, or behind a proxy that drops its answers."""

import signal
import socket
import threading
from contextlib import suppress


class Proxy:
    """Passes connections on to `target`, and can drop what comes back. Give its `address` to `--broker`."""

    def __init__(self, target):
        host, port = target.split(":")
        self.target = (host, int(port))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.sockets = []
        self.is_due = None
        self.has_dropped = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_answers(self, once=lambda: True):
        """Drops every answer from the first for which `once()` holds.

        If that asks the broker whether it has stored something, the first to go is the acknowledgement.
        """
        self.is_due = once

    def mend(self):
        """Cuts the connections that have lost bytes, and passes everything again."""
        self.is_due = None
        self._cut()
        self.has_dropped.clear()

    def close(self):
        self.sockets.append(self.listener)
        self._cut()

    def _cut(self):
        while self.sockets:
            with self.sockets.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                caller = self.listener.accept()[0]
                try:
                    broker = socket.create_connection(self.target)
                except OSError:
                    caller.close()
                    continue
                self.sockets += [caller, broker]
                threading.Thread(target=self._pass, args=(caller, broker, False), daemon=True).start()
                threading.Thread(target=self._pass, args=(broker, caller, True), daemon=True).start()

    def _pass(self, source, sink, is_answer):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not (is_answer and self._drops()):
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _drops(self):
        is_due = self.is_due
        if is_due and not self.has_dropped.is_set() and is_due():
            self.has_dropped.set()
        return self.has_dropped.is_set()


class Outage:
    """One way for the zone's broker to be away, for a console that was started with `outage.words`."""

    def __init__(self, zone, kind):
        self.zone = zone
        self.kind = kind
        self.proxy = Proxy(zone.broker.address)
        self.words = ["--broker", self.proxy.address] if kind == "unanswered" else []

    def begin(self, once=lambda: True):
        """`once` is for the proxy; see `Proxy.drop_answers`."""
        if self.kind == "stopped":
            self.zone.broker.kill()
            self.zone.broker.wait()
        elif self.kind == "frozen":
            self.zone.broker.send_signal(signal.SIGSTOP)
        else:
            self.proxy.drop_answers(once)

    def end(self):
        if self.kind == "stopped":
            self.zone.broker = self.zone.serve("srv", "broker")
        elif self.kind == "frozen":
            self.zone.broker.send_signal(signal.SIGCONT)
        else:
            self.proxy.mend()

"""The files that protect a gateway, made with the tools that operators use, and the signal that reloads them."""

import signal
import subprocess
import time

from mqtt_devices import PATIENCE

EC = "ec -pkeyopt ec_paramgen_curve:P-256"


def write_private(zone, name, text):
    (zone.path / name).write_bytes(text.encode())
    (zone.path / name).chmod(0o600)


def run(zone, *command):
    return subprocess.run(command, cwd=zone.path, check=True, capture_output=True, text=True).stdout


def openssl(zone, words):
    return run(zone, "openssl", *words.split())


def make_ca(zone, name, *, key=EC, subject=None, more=""):
    """Writes NAME.crt and NAME.key."""
    files = f"-keyout {name}.key -out {name}.crt"
    openssl(zone, f"req -x509 -newkey {key} -nodes {files} -subj /CN={subject or name} {more}")


def issue(zone, name, ca="ca", *, key=EC, subject=None, days=1, extensions=None):
    """Writes NAME.crt and NAME.key. Without extensions, OpenSSL before 3.2 makes a certificate of X.509 v1."""
    subject = subject or f"/CN={name}"
    openssl(zone, f"req -newkey {key} -nodes -keyout {name}.key -out {name}.csr -subj {subject}")
    signing = f"-in {name}.csr -CA {ca}.crt -CAkey {ca}.key -CAcreateserial -days {days} -out {name}.crt"
    if extensions:
        (zone.path / "extensions").write_text(extensions)
        openssl(zone, f"x509 -req {signing} -extfile extensions")
    elif tuple(map(int, openssl(zone, "version").split()[1].split(".")[:2])) < (3, 2):
        openssl(zone, f"x509 -req {signing}")
    else:
        openssl(zone, f"req -x509v1 -config /dev/null {signing.replace(' -CAcreateserial', '')}")
    assert f"Version: {3 if extensions else 1} " in openssl(zone, f"x509 -in {name}.crt -noout -text")


def wait_for_log(server, text, count=1):
    deadline = time.monotonic() + PATIENCE
    while server.log.read_text().count(text) < count:
        assert server.poll() is None and time.monotonic() < deadline, server.log.read_text()
        time.sleep(0.02)


def reload(server, answer="reloaded the users"):
    """Sends SIGHUP, and waits for the gateway to log `answer`."""
    before = server.log.read_text().count(answer)
    server.send_signal(signal.SIGHUP)
    wait_for_log(server, answer, before + 1)

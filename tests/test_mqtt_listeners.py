"""How clients reach a gateway: its certificate, theirs, and WebSockets."""

import contextlib
import http.client
import queue
import re
import socket
import ssl

import paho.mqtt.client as paho
import pytest
from mqtt_access import issue, make_ca, openssl, reload, wait_for_log, write_private
from mqtt_devices import PATIENCE, Device, gateway, mosquitto, prepare, text

TLS = ["--tls-cert", "server.crt", "--tls-key", "server.key"]
CLIENT_CA = [*TLS, "--tls-client-ca", "ca.crt"]
WEBSOCKETS = ["--listen-ws", "127.0.0.1:0"]
CLIENT = "extendedKeyUsage=clientAuth"
CONNECT = b"\x10\x0c" + text("MQTT") + b"\x04\x02\x00\x00" + text("")
CONNACK, PINGREQ, PINGRESP = b"\x20\x02\x00\x00", b"\xc0\x00", b"\xd0\x00"
TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10


def prepare_tls(zone):
    prepare(zone, "alice")
    make_ca(zone, "ca")
    issue(zone, "server", extensions="subjectAltName=IP:127.0.0.1")


def tls_context(zone, name=None, version=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(zone.path / "ca.crt")
    context.maximum_version = version
    if name:
        context.load_cert_chain(zone.path / f"{name}.crt", zone.path / f"{name}.key")
    return context


def dial(server, context, session=None):
    plain = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
    return context.wrap_socket(plain, server_hostname="127.0.0.1", session=session)


def connected(server, context, session=None):
    """The TLS socket of an admitted client, or None."""
    with contextlib.suppress(ssl.SSLError, ConnectionError):
        stream = dial(server, context, session)
        stream.sendall(CONNECT)
        if stream.recv(4) == CONNACK:
            return stream
    return None


def publish_as(zone, server, name, topic, *more):
    files = ["--cafile", zone.path / "ca.crt", "--cert", zone.path / f"{name}.crt"]
    files += ["--key", zone.path / f"{name}.key"]
    return mosquitto("pub", server, *files, "-V", "5", "-q", "1", "-t", topic, "-m", "1", *more)


def websocket_port(server):
    return int(re.search(r"WebSockets on \S+:(\d+)", server.log.read_text())[1])


class WebSocket:
    """A client that chooses its own headers and frames, all of them short."""

    def __init__(self, server, context=None, **headers):
        self.socket = socket.create_connection(("127.0.0.1", websocket_port(server)), PATIENCE)
        if context:
            self.socket = context.wrap_socket(self.socket, server_hostname="127.0.0.1")
        headers = {
            "Host": f"127.0.0.1:{websocket_port(server)}",
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": "A" * 22 + "==",
            "Sec-WebSocket-Protocol": headers.pop("protocols", "mqtt"),
            **headers,
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.socket.sendall(f"GET /any/path HTTP/1.1\r\n{lines}\r\n".encode())
        self.file = self.socket.makefile("rb")
        self.status = int(self.file.readline().split()[1])
        self.headers = http.client.parse_headers(self.file)

    def send(self, kind, payload):
        self.socket.sendall(bytes([0x80 | kind, 0x80 | len(payload), 0, 0, 0, 0]) + payload)

    def receive(self):
        kind, length = self.file.read(2)
        return kind & 0x0F, self.file.read(length)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_v1_certificate_is_served_as_any_editor_saved_it(zone, encoding):
    prepare(zone, "alice")
    make_ca(zone, "ca")
    issue(zone, "server", key="rsa:2048", subject="/CN=127.0.0.1")
    for file in zone.path / "server.crt", zone.path / "server.key":
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    refused = zone.run("alice", "mqtt", "--tls-cert", "server.crt", "--tls-key", "ca.key", status=2)
    assert b"ca.key is not the key of the first certificate in server.crt" in refused.stderr
    server = gateway(zone, "alice", *TLS)
    sent = mosquitto("pub", server, "--cafile", zone.path / "ca.crt", "-t", "t/a", "-m", "1", "-q", "1")
    assert sent.returncode == 0, sent.stderr


@pytest.mark.parametrize("extensions", [None, CLIENT], ids=["v1", "v3"])
def test_only_a_valid_certificate_from_the_ca_admits(zone, extensions):
    prepare_tls(zone)
    make_ca(zone, "rsa-ca", key="rsa:2048")
    make_ca(zone, "bound-ca", more="-addext nameConstraints=permitted;DNS:example.com")
    make_ca(zone, "other-ca")
    make_ca(zone, "namesake-ca", subject="ca")
    trusted = [(zone.path / f"{name}.crt").read_text() for name in ("ca", "rsa-ca", "bound-ca")]
    (zone.path / "ca.crt").write_text("".join(trusted))
    issue(zone, "sub-ca", extensions="basicConstraints=CA:true")
    admitted = {"ec": {}, "rsa": {"ca": "rsa-ca", "key": "rsa:2048"}, "ed": {"key": "ed25519"}}
    refused = {
        "stranger": {"ca": "other-ca"},
        "namesake": {"ca": "namesake-ca"},
        "child": {"ca": "ec"},
        "expired": {"days": -1},
        "nameless": {"subject": "/O=home"},
        "twice": {"subject": "/CN=lamp/CN=panel"},
    }
    (admitted if extensions else refused).update(indirect={"ca": "sub-ca"}, bound={"ca": "bound-ca"})
    for name, options in (admitted | refused).items():
        issue(zone, name, extensions=extensions, **options)
    for name, issuer in ("child", "ec"), ("indirect", "sub-ca"):
        with (zone.path / f"{name}.crt").open("a") as chain:
            chain.write((zone.path / f"{issuer}.crt").read_text())

    server = gateway(zone, "alice", *CLIENT_CA)
    for version in ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3:
        for name in None, *admitted, *refused:
            is_admitted = connected(server, tls_context(zone, name, version)) is not None
            assert is_admitted == (name in admitted), (name, version, server.log.read_text())
    wait_for_log(server, "a certificate must have one common name")


def test_a_certificate_names_the_user_whose_limits_apply(zone):
    prepare_tls(zone)
    for name in "lamp", "panel", "unlisted":
        issue(zone, name)
    write_private(zone, "users.txt", "lamp - publish=t/lamp\npanel hunter2 publish=t/#")
    server = gateway(zone, "alice", *CLIENT_CA, "--users", "users.txt")
    assert publish_as(zone, server, "lamp", "t/lamp").stderr == ""
    assert "Not authorized" in publish_as(zone, server, "lamp", "t/a", "-u", "panel", "-P", "hunter2").stderr
    assert "Not authorized" in publish_as(zone, server, "unlisted", "t/lamp").stderr
    assert "Bad User Name or Password" in publish_as(zone, server, "panel", "t/a").stderr
    assert publish_as(zone, server, "panel", "t/a", "-u", "panel", "-P", "hunter2").stderr == ""


def test_a_reload_changes_the_certificate_and_the_client_ca(zone):
    prepare_tls(zone)
    make_ca(zone, "old-ca")
    issue(zone, "kept")
    issue(zone, "dropped", "old-ca")
    trusted = zone.path / "trusted.crt"
    trusted.write_text((zone.path / "ca.crt").read_text() + (zone.path / "old-ca.crt").read_text())
    server = gateway(zone, "alice", *TLS, "--tls-client-ca", trusted)
    contexts = {name: tls_context(zone, name) for name in ("kept", "dropped")}
    kept, dropped = (connected(server, context) for context in contexts.values())
    resumed = connected(server, contexts["dropped"], dropped.session)
    assert resumed.session_reused
    old_certificate = kept.getpeercert()

    trusted.write_text((zone.path / "ca.crt").read_text())
    openssl(zone, "genpkey -algorithm ed25519 -out server.key")
    reload(server, "server.key is not the key")
    assert connected(server, contexts["dropped"]).getpeercert() == old_certificate

    issue(zone, "server", extensions="subjectAltName=IP:127.0.0.1")
    session = resumed.session
    reload(server)
    assert dropped.recv(1) == resumed.recv(1) == b""
    assert connected(server, contexts["dropped"], session) is None
    assert connected(server, contexts["kept"], kept.session).getpeercert() != old_certificate
    kept.sendall(PINGREQ)
    assert kept.recv(2) == PINGRESP


@pytest.mark.parametrize("has_tls", [False, True], ids=["ws", "wss"])
def test_paho_passes_large_messages_over_a_websocket(zone, has_tls):
    prepare_tls(zone)
    issue(zone, "lamp")
    server = gateway(zone, "alice", *WEBSOCKETS, *(CLIENT_CA if has_tls else []))
    events = queue.Queue()
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, transport="websockets", protocol=paho.MQTTv5)
    if has_tls:
        client.tls_set_context(tls_context(zone, "lamp"))
    client.on_connect = lambda *_: client.subscribe("t/#", 1)
    client.on_subscribe = lambda *_: events.put("subscribed")
    client.on_message = lambda _, __, message: events.put(message.payload)
    client.connect("127.0.0.1", websocket_port(server))
    client.loop_start()
    assert events.get(timeout=PATIENCE) == "subscribed"
    for payload in b"short", bytes(range(256)) * 4096:
        client.publish("t/a", payload, 1)
        assert events.get(timeout=PATIENCE) == payload
    client.disconnect()


def test_packets_span_and_share_frames_and_text_ends_the_connection(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice", *WEBSOCKETS)
    assert WebSocket(server, protocols="chat").status == 400
    client = WebSocket(server, protocols="chat, mqttv3.1")
    assert client.headers["Sec-WebSocket-Protocol"] == "mqttv3.1"
    client.send(BINARY, CONNECT[:5])
    client.send(PING, b"there?")
    assert client.receive() == (PONG, b"there?")
    client.send(BINARY, CONNECT[5:] + PINGREQ)
    answers = b""
    while len(answers) < len(CONNACK + PINGRESP):
        answers += client.receive()[1]
    assert answers == CONNACK + PINGRESP
    client.send(TEXT, b"hello")
    assert client.receive()[0] == CLOSE
    assert Device(server).until_mark() == []


PAGE, OTHER_PAGE = "https://panel.example", "http://localhost:3000"


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ([], []),
        (CLIENT_CA, []),
        (["--allow-origin", PAGE], [PAGE]),
        (["--users", "users.txt"], [PAGE, OTHER_PAGE, "null"]),
        (["--users", "users.txt", "--allow-origin", PAGE], [PAGE]),
    ],
)
def test_a_web_page_needs_a_password_or_the_operators_leave(zone, options, allowed):
    prepare_tls(zone)
    issue(zone, "lamp")
    write_private(zone, "users.txt", "lamp secret publish=t/#")
    server = gateway(zone, "alice", *WEBSOCKETS, *options)
    context = tls_context(zone, "lamp") if options == CLIENT_CA else None
    assert WebSocket(server, context).status == 101
    for page in PAGE, OTHER_PAGE, "null":
        assert WebSocket(server, context, Origin=page).status == (101 if page in allowed else 403)


def test_a_websocket_is_not_opened_by_dns_rebinding_or_to_the_network(zone):
    prepare(zone, "alice")
    assert b"--users" in zone.run("alice", "mqtt", "--listen-ws", "0.0.0.0:0", status=2).stderr
    server = gateway(zone, "alice", *WEBSOCKETS)
    host = f"rebound.example:{websocket_port(server)}"
    assert WebSocket(server, Host=host, Origin=f"http://{host}").status == 403
    wait_for_log(server, f"the origin `http://{host}` is not among")

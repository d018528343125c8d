"""An MQTT client that sends only what a test tells it to, and holds every packet that it gets to the specifications."""

import base64
import contextlib
import hashlib
import io
import itertools
import secrets
import signal
import socket
from collections import deque
from dataclasses import dataclass, field

from conftest import Zone

PATIENCE = 30
V31, V311, V5 = 3, 4, 5
BOTH = [V311, V5]

CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP = 0x10, 0x20, 0x30, 0x40, 0x50, 0x62, 0x70
SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK = 0x82, 0x90, 0xA2, 0xB0
PINGREQ, PINGRESP, DISCONNECT, AUTH = 0xC0, 0xD0, 0xE0, 0xF0

MALFORMED, PROTOCOL_ERROR, NOT_AUTHORIZED = 0x81, 0x82, 0x87

# The flags of CONNECT, and the options of a subscription.
CLEAN, WILL, WILL_RETAIN, PASSWORD, USER_NAME = 0x02, 0x04, 0x20, 0x40, 0x80
NO_LOCAL, RETAIN_AS_PUBLISHED, RETAINED_IF_NEW, NO_RETAINED = 0x04, 0x08, 0x10, 0x20

# Each property's identifier and type. A number is the size of an integer.
PROPERTIES = {
    "utf8": (0x01, 1),
    "expiry": (0x02, 4),
    "content_type": (0x03, "text"),
    "response_topic": (0x08, "text"),
    "correlation": (0x09, "binary"),
    "subscription_ids": (0x0B, "varint"),
    "session_expiry": (0x11, 4),
    "assigned_id": (0x12, "text"),
    "server_keep_alive": (0x13, 2),
    "auth_method": (0x15, "text"),
    "auth_data": (0x16, "binary"),
    "problem_info": (0x17, 1),
    "will_delay": (0x18, 4),
    "wants_response_info": (0x19, 1),
    "response_info": (0x1A, "text"),
    "server_reference": (0x1C, "text"),
    "reason": (0x1F, "text"),
    "receive_max": (0x21, 2),
    "alias_max": (0x22, 2),
    "alias": (0x23, 2),
    "qos_max": (0x24, 1),
    "retain_available": (0x25, 1),
    "user": (0x26, "pair"),
    "packet_max": (0x27, 4),
    "wildcards_available": (0x28, 1),
    "ids_available": (0x29, 1),
    "shared_available": (0x2A, 1),
}
LISTS = {"subscription_ids", "user"}

# The reason codes that a server may send in each packet.
CODES = {
    V311: {CONNACK: bytes(range(6)), SUBACK: bytes.fromhex("00 01 02 80")},
    V5: {
        CONNACK: bytes.fromhex("00 80 81 82 83 84 85 86 87 88 89 8A 8C 90 95 97 99 9A 9B 9C 9D 9F"),
        PUBACK: bytes.fromhex("00 10 80 83 87 90 91 97 99"),
        PUBREC: bytes.fromhex("00 10 80 83 87 90 91 97 99"),
        PUBREL: bytes.fromhex("00 92"),
        PUBCOMP: bytes.fromhex("00 92"),
        SUBACK: bytes.fromhex("00 01 02 80 83 87 8F 91 97 9E A1 A2"),
        UNSUBACK: bytes.fromhex("00 11 80 83 87 8F 91"),
        DISCONNECT: bytes.fromhex("00 80 81 82 83 87 89 8B 8D 8E 8F 90") + bytes(range(0x93, 0xA3)),
    },
}


class Site:
    """A zone whose topic `tree` holds a whole MQTT tree, and gateways to it."""

    def __init__(self, path):
        self.zone = Zone(path)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self.zone.servers:
            server.kill()
            server.wait()

    def gateway(self, *options):
        """Starts the gateway of a new member, and gives its address."""
        if len(self.zone.servers) == 1:
            self.zone.run("hq", "topic", "create", "tree")
        member = f"member-{len(self.zone.servers)}"
        self.zone.add(member)
        self.zone.run("hq", "grant", "tree", member, "--publish", "--subscribe")
        return self.zone.serve(member, "mqtt", "--listen", "127.0.0.1:0", "--topic", "tree", *options).address

    def guarded_gateway(self):
        """Starts a gateway that admits only `LOGIN`, and keeps it to the names under `open/`."""
        users = self.zone.path / "users.txt"
        users.write_text("{username} {password} publish=open/# subscribe=open/#\n".format(**LOGIN))
        users.chmod(0o600)
        return self.gateway("--users", users)

    @contextlib.contextmanager
    def frozen_broker(self):
        self.zone.broker.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.zone.broker.send_signal(signal.SIGCONT)


LOGIN = {"username": "lamp", "password": "a-password-for-tests"}


def unique():
    """A name or a client identifier that no other test has."""
    return secrets.token_hex(4)


def u16(number):
    return number.to_bytes(2, "big")


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def encoded(string):
    return string.encode() if isinstance(string, str) else string


def text(string):
    """A string or binary data after its length."""
    return u16(len(encoded(string))) + encoded(string)


def packet(first, body=b""):
    return bytes([first]) + varint(len(body)) + body


def properties(version, raw=b"", **values):
    """A list of properties after its length, with `raw` at its end. MQTT 3 has none."""
    if version != V5:
        return b""
    writers = {"text": text, "binary": text, "varint": varint, "pair": lambda pair: b"".join(map(text, pair))}
    listed = b""
    for name, given in values.items():
        identifier, kind = PROPERTIES[name]
        for value in given if name in LISTS else [given]:
            listed += bytes([identifier])
            listed += writers[kind](value) if kind in writers else value.to_bytes(kind, "big")
    return varint(len(listed + raw)) + listed + raw


@dataclass
class Will:
    name: str
    payload: str = "gone"
    qos: int = 1
    retain: bool = False
    values: dict = field(default_factory=dict)


def connect(
    version,
    client_id=None,
    *,
    clean=True,
    keep_alive=0,
    will=None,
    username=None,
    password=None,
    protocol=None,
    level=None,
    flags=None,
    rest=b"",
    **values,
):
    """A CONNECT. `protocol`, `level` and `flags` replace the true ones, and `rest` follows the last field."""
    true_flags = CLEAN * clean
    payload = text(unique() if client_id is None else client_id)
    if will:
        true_flags |= WILL | will.qos << 3 | WILL_RETAIN * will.retain
        payload += properties(version, **will.values) + text(will.name) + text(will.payload)
    for flag, value in (USER_NAME, username), (PASSWORD, password):
        if value is not None:
            true_flags |= flag
            payload += text(value)
    head = text(protocol or ("MQIsdp" if version == V31 else "MQTT"))
    head += bytes([version if level is None else level, true_flags if flags is None else flags])
    return packet(CONNECT, head + u16(keep_alive) + properties(version, **values) + payload + rest)


def publish(version, name, payload=b"", qos=0, *, id=1, retain=False, dup=False, **values):
    body = text(name) + (u16(id) if qos else b"") + properties(version, **values) + encoded(payload)
    return packet(PUBLISH | dup << 3 | qos << 1 | retain, body)


def subscribe(version, *pairs, id=1, **values):
    """Each pair is a filter and its byte of options."""
    listed = b"".join(text(filter) + bytes([options]) for filter, options in pairs)
    return packet(SUBSCRIBE, u16(id) + properties(version, **values) + listed)


def unsubscribe(version, *filters, id=1, **values):
    return packet(UNSUBSCRIBE, u16(id) + properties(version, **values) + b"".join(map(text, filters)))


def ack(kind, id, code=None):
    return packet(kind, u16(id) + (b"" if code is None else bytes([code])))


@dataclass
class Packet:
    """What a server has sent. `size` counts the fixed header, and `values` are the properties."""

    kind: int
    size: int
    id: int = 0
    codes: list = field(default_factory=list)
    values: dict = field(default_factory=dict)
    session_present: bool = False
    name: str = ""
    payload: bytes = b""
    qos: int = 0
    retain: bool = False
    dup: bool = False

    @property
    def code(self):
        return self.codes[0] if self.codes else 0


class Fields:
    """Reads MQTT's types from a file, and fails on any that is ill-formed."""

    def __init__(self, file):
        self.file = file

    def take(self, count):
        taken = self.file.read(count)
        assert len(taken) == count, "a packet is cut short"
        return taken

    def number(self, size):
        return int.from_bytes(self.take(size), "big")

    def varint(self):
        value = 0
        for index in range(4):
            byte = self.number(1)
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                assert byte or not index, "an integer is padded"
                return value
        raise AssertionError("an integer has five bytes")

    def binary(self):
        return self.take(self.number(2))

    def text(self):
        string = self.binary().decode()
        assert "\0" not in string
        return string

    def pair(self):
        return self.text(), self.text()

    def properties(self):
        size = self.varint()
        listed = Fields(io.BytesIO(self.take(size)))
        names = {identifier: name for name, (identifier, _) in PROPERTIES.items()}
        values = {}
        while listed.file.tell() < size:
            name = names[listed.number(1)]
            kind = PROPERTIES[name][1]
            value = listed.number(kind) if isinstance(kind, int) else getattr(listed, kind)()
            if name in LISTS:
                values.setdefault(name, []).append(value)
            else:
                assert name not in values, f"{name} is repeated"
                values[name] = value
        return values


def parse(version, first, body):
    kind = PUBLISH if first & 0xF0 == PUBLISH else first
    got = Packet(kind, len(packet(first, body)))
    fields = Fields(io.BytesIO(body))
    has_properties = version == V5
    if kind == CONNACK:
        flags = fields.number(1)
        got.session_present = bool(flags)
        got.codes = [fields.number(1)]
        assert flags in ((0,) if got.code else (0, 1))
    elif kind == PUBLISH:
        got.dup = bool(first & 8)
        got.qos = first >> 1 & 3
        got.retain = bool(first & 1)
        got.name = fields.text()
        got.id = fields.number(2) if got.qos else 0
        assert got.qos < 3 and not set(got.name) & set("+#")
        assert got.id if got.qos else not got.dup
    elif kind in (PUBACK, PUBREC, PUBREL, PUBCOMP, DISCONNECT):
        assert version == V5 or kind != DISCONNECT
        got.id = 0 if kind == DISCONNECT else fields.number(2)
        got.codes = list(fields.file.read(1)) if version == V5 else []
        has_properties &= fields.file.tell() < len(body)
    elif kind in (SUBACK, UNSUBACK):
        got.id = fields.number(2)
    else:
        assert kind == PINGRESP, f"a server sent a packet that begins with {first:#x}"
        has_properties = False
    if has_properties:
        got.values = fields.properties()
    if kind == PUBLISH:
        got.payload = fields.file.read()
    elif kind in (SUBACK, UNSUBACK):
        got.codes = list(fields.file.read())
    assert not fields.file.read(), "a packet has bytes after its last field"
    assert set(got.codes) <= set(CODES[max(version, V311)].get(kind, b""))
    return got


def dial(address):
    host, _, port = address.rpartition(":")
    dialled = socket.create_connection((host, int(port)), PATIENCE)
    dialled.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return dialled


class Client:
    """A connection on which nothing has been sent. `connected` makes one that has been admitted."""

    def __init__(self, address, version, stream=None):
        self.version = version
        self.socket = stream or dial(address)
        self.file = self.socket.makefile("rb")
        self.connack = None
        self.ids = itertools.count(1000)
        # Messages that arrived while the client waited for another packet.
        self.inbox = deque()

    def send(self, *packets):
        self.socket.sendall(b"".join(packets))

    def receive(self):
        """The next packet, or `None` once the server has closed the connection."""
        try:
            first = self.file.read(1)
        except ConnectionResetError:
            return None
        if not first:
            return None
        fields = Fields(self.file)
        got = parse(self.version, first[0], fields.take(fields.varint()))
        assert (got.kind == CONNACK) == (self.connack is None), "CONNACK comes first, and only once"
        self.connack = self.connack or got
        return got

    def expect(self, kind, id=0):
        """The next packet that is no PUBLISH, which must be of this kind and have this identifier."""
        while (got := self.receive()) and got.kind == PUBLISH:
            self.inbox.append(got)
        assert got and (got.kind, got.id) == (kind, id), got
        return got

    def ending(self):
        """Waits for the server to close the connection. Gives the code of its last word, or `None` without one."""
        last = self.receive()
        if last is None:
            return None
        assert last.kind in (CONNACK, DISCONNECT) and last.code and "session_expiry" not in last.values, last
        assert self.receive() is None
        self.last = last
        return last.code

    def publish(self, name, payload=b"", qos=1, **more):
        """Sends a message and completes its exchange, which must succeed."""
        id = next(self.ids)
        self.send(publish(self.version, name, payload, qos, id=id, **more))
        if qos:
            assert self.expect(PUBACK if qos == 1 else PUBREC, id).code < 0x80
        if qos == 2:
            self.send(ack(PUBREL, id))
            assert self.expect(PUBCOMP, id).code == 0

    def subscribe(self, filter, options=1, **values):
        """Makes a subscription, which must be granted at the QoS that it asks for."""
        id = next(self.ids)
        self.send(subscribe(self.version, (filter, options), id=id, **values))
        assert self.expect(SUBACK, id).codes == [options & 3]
        return self

    def unsubscribe(self, *filters):
        id = next(self.ids)
        self.send(unsubscribe(self.version, *filters, id=id))
        return self.expect(UNSUBACK, id).codes

    def ping(self):
        self.send(packet(PINGREQ))
        self.expect(PINGRESP)

    def delivery(self):
        """The next message, which is left unacknowledged."""
        got = self.inbox.popleft() if self.inbox else self.receive()
        assert got and got.kind == PUBLISH, got
        return got

    def acknowledge(self, message):
        if message.qos == 1:
            self.send(ack(PUBACK, message.id))
        elif message.qos == 2:
            self.send(ack(PUBREC, message.id))
            self.expect(PUBREL, message.id)
            self.send(ack(PUBCOMP, message.id))

    def message(self):
        got = self.delivery()
        self.acknowledge(got)
        return got

    def messages(self):
        """All that arrives before a message which the client sends to itself now. That shows what does not arrive."""
        mark = unique()
        self.subscribe(mark).publish(mark, mark)
        found = []
        while (got := self.message()).payload != mark.encode():
            found.append(got)
        self.unsubscribe(mark)
        return found

    def payloads(self):
        return [message.payload.decode() for message in self.messages()]

    def leave(self, body=b""):
        """Sends DISCONNECT, and waits for the server to close the connection."""
        self.send(packet(DISCONNECT, body))
        self.vanish()

    def vanish(self):
        """Ends the connection without a word, and waits until the server has noticed."""
        self.socket.shutdown(socket.SHUT_WR)
        self.file.read()
        self.file.close()
        self.socket.close()


def connected(address, version, client_id=None, **options):
    client = Client(address, version)
    client.send(connect(version, client_id, **options))
    assert client.expect(CONNACK).code == 0
    return client


def resumed(address, version, client_id, **options):
    """A client whose session outlives its connection."""
    return connected(address, version, client_id, **{"clean": False, "session_expiry": 600, **options})


def answer(address, version, *packets):
    """The code with which a server ends a connection that begins with these packets."""
    client = Client(address, version)
    client.send(*packets)
    return client.ending()


class WebSocket(io.RawIOBase):
    """Stands in for the socket of a `Client`. Each `sendall` is one binary frame."""

    CONTINUATION, TEXT, BINARY, CLOSE, PING, FINAL = 0x00, 0x01, 0x02, 0x08, 0x09, 0x80

    def __init__(self, address, protocols="mqtt"):
        self.socket = dial(address)
        self.fields = Fields(self.socket.makefile("rb"))
        self.unread = b""
        key = base64.b64encode(secrets.token_bytes(16)).decode()
        request = [
            "GET /mqtt HTTP/1.1",
            f"Host: {address}",
            "Upgrade: websocket",
            "Connection: Upgrade",
            f"Sec-WebSocket-Key: {key}",
            "Sec-WebSocket-Version: 13",
            f"Sec-WebSocket-Protocol: {protocols}",
        ]
        self.socket.sendall("\r\n".join([*request, "", ""]).encode())
        assert self.fields.file.readline().split()[1] == b"101"
        self.headers = {}
        while line := self.fields.file.readline().decode().strip():
            name, _, value = line.partition(":")
            self.headers[name.lower()] = value.strip()
        digest = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
        assert self.headers["sec-websocket-accept"] == base64.b64encode(digest).decode()

    def sendall(self, data, first=FINAL | BINARY):
        mask = secrets.token_bytes(4)
        length = bytes([0x80 | len(data)]) if len(data) < 126 else b"\xfe" + u16(len(data))
        masked = bytes(byte ^ mask[index % 4] for index, byte in enumerate(data))
        self.socket.sendall(bytes([first]) + length + mask + masked)

    def makefile(self, _):
        return io.BufferedReader(self)

    def readable(self):
        return True

    def readinto(self, buffer):
        while not self.unread:
            first = self.fields.file.read(1)
            if not first or first[0] & 0x0F == self.CLOSE:
                return 0
            length = self.fields.number(1)
            if length >= 126:
                length = self.fields.number({126: 2, 127: 8}[length])
            data = self.fields.take(length)
            if first[0] & 0x0F != self.PING:
                assert first[0] & 0x0F in (self.BINARY, self.CONTINUATION)
                self.unread = data
        count = min(len(buffer), len(self.unread))
        buffer[:count] = self.unread[:count]
        self.unread = self.unread[count:]
        return count

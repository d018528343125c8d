"""Gateways, and the unmodified MQTT clients with which the tests use them."""

import queue
import socket
import subprocess
import urllib.error
import urllib.request

import paho.mqtt.client as paho
from conftest import free_address
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

PATIENCE = 60
V3, V5 = paho.MQTTv311, paho.MQTTv5


def prepare(zone, *members, topic="t", options=()):
    """Makes a topic, which each of the new members may publish and subscribe to."""
    zone.add(*members)
    zone.run("hq", "topic", "create", topic, *options)
    zone.run("hq", "grant", topic, *members, "--publish", "--subscribe")


def gateway(zone, member, *options, listen="127.0.0.1:0", env=None):
    server = zone.serve(member, "mqtt", "--listen", listen, *options, env=env)
    server.port = int(server.address.rpartition(":")[2])
    return server


def monitored_gateway(zone, member, *options):
    address = free_address()
    server = gateway(zone, member, "--metrics", address, *options)
    server.monitor = f"http://{address}"
    return server


def fetch(server, path):
    """The status and the text of an answer of the gateway's monitor."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            server.monitor + path
        ) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as failure:
        return failure.code, failure.read().decode()


def metric(server, name):
    lines = fetch(server, "/metrics")[1].splitlines()
    (value,) = [line.split()[1] for line in lines if line.startswith(f"veilbus_mqtt_{name} ")]
    return int(value)


def stop(server, how="terminate"):
    getattr(server, how)()
    assert server.wait(PATIENCE) == (0 if how == "terminate" else -9)


def stored(zone, member, topic="t"):
    """The payloads in a topic's log."""
    return zone.run(member, "sub", topic, "--no-follow").stdout.decode().splitlines()


def state_bytes(home):
    """All that a gateway has on disk."""
    return b"".join(file.read_bytes() for file in home.glob("mqtt*"))


def mosquitto(tool, server, *words, input=None):
    command = [f"mosquitto_{tool}", "-h", "127.0.0.1", "-p", str(server.port), *words]
    return subprocess.run(command, check=False, input=input, capture_output=True, text=True, timeout=PATIENCE)


def properties(packet, **values):
    made = Properties(getattr(PacketTypes, packet))
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Device:
    """A paho client whose callbacks fill queues. With a `session`, its session outlives the connection."""

    def __init__(self, server, version=V5, *, session=None, login=None, will=None, ack=True, **connect):
        self.connacks, self.acks, self.subacks, self.messages, self.ends = (queue.Queue() for _ in range(5))
        clean = {"clean_session": not session} if version == V3 else {}
        self.client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            session or "",
            protocol=version,
            reconnect_on_failure=False,
            manual_ack=not ack,
            **clean,
        )
        client.on_connect = lambda _, __, flags, reason, ___: self.connacks.put((flags, reason))
        client.on_publish = lambda _, __, ___, reason, ____: self.acks.put(reason)
        client.on_subscribe = lambda _, __, ___, reasons, ____: self.subacks.put(reasons[0].value)
        client.on_unsubscribe = lambda _, __, ___, reasons, ____: self.subacks.put(reasons)
        client.on_message = lambda _, __, message: self.messages.put(message)
        client.on_disconnect = lambda _, __, ___, reason, ____: self.ends.put(reason)
        if login:
            client.username_pw_set(*login)
        if will:
            client.will_set(**will)
        if version == V5 and session:
            lasting = properties("CONNECT", SessionExpiryInterval=3600)
            connect = {"clean_start": False, "properties": lasting, **connect}
        client.connect("127.0.0.1", server.port, **connect)
        client.loop_start()
        flags, self.reason = self.connacks.get(timeout=PATIENCE)
        self.resumed = flags.session_present

    def subscribe(self, topic, qos=1, **more):
        """The code in the SUBACK."""
        self.client.subscribe(topic, 0 if "options" in more else qos, **more)
        return self.subacks.get(timeout=PATIENCE)

    def publish(self, topic, payload, qos=1, **more):
        self.client.publish(topic, payload, qos, **more)
        return self.acks.get(timeout=PATIENCE)

    def next(self):
        return self.messages.get(timeout=PATIENCE)

    def take(self, count):
        return [self.next().payload.decode() for _ in range(count)]

    def until_mark(self, topic="t/mark"):
        """All that arrives before a message which it sends to itself now. That shows what does not arrive."""
        assert self.subscribe(topic) == 1 and self.publish(topic, "mark") == "Success"
        found = []
        while (message := self.next()).topic != topic:
            found.append((message.topic, message.payload.decode()))
        return found

    def ended(self):
        return self.ends.get(timeout=PATIENCE)

    def leave(self):
        self.client.disconnect()
        self.ended()

    def vanish(self):
        self.client.socket().shutdown(socket.SHUT_RDWR)


def text(string):
    return len(string).to_bytes(2, "big") + string.encode()


class Raw:
    """An MQTT 3.1.1 client of single short packets, for the steps that a library takes by itself."""

    def __init__(self, server, name, *, flags=0, keep_alive=0, rest=b""):
        self.socket = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
        self.file = self.socket.makefile("rb")
        self.send(0x10, text("MQTT") + bytes([4, flags, 0, keep_alive]) + text(name) + rest)
        kind, (self.resumed, code) = self.receive()
        assert (kind, code) == (0x20, 0)

    def send(self, kind, body=b""):
        self.socket.sendall(bytes([kind, len(body)]) + body)

    def receive(self):
        head = self.file.read(2)
        return (head[0], self.file.read(head[1])) if head else None

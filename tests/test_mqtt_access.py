"""Who may do what through a gateway: grants, the users file, passwords, reloads and the address."""

import subprocess

from mqtt_access import reload, run, write_private
from mqtt_devices import PATIENCE, V3, V5, Device, gateway, mosquitto, prepare

USERS = (
    "\ufeff# The hall\r\n\r\n"
    "lamp 'open sesame' publish=t/lamp/# subscribe=t/lamp/#\r\n"
    "panel hunter2 publish=t/# subscribe=#\r\n"
)
LAMP, PANEL = ("lamp", "open sesame"), ("panel", "hunter2")


def write_users(zone, text=USERS):
    write_private(zone, "users.txt", text)


def test_a_topic_without_a_grant_gets_mqtts_own_refusals(zone):
    prepare(zone, "alice")
    zone.run("hq", "topic", "create", "other")
    server = gateway(zone, "alice")
    device = Device(server)
    for topic in "other/a", "unknown", "no name/a":
        assert device.subscribe(topic) == 0x87 and device.publish(topic, "1") == "Not authorized"
    assert "Not authorized" in mosquitto("pub", server, "-V", "5", "-t", "other", "-m", "1", "-q", "2").stderr
    assert "denied" in mosquitto("sub", server, "-t", "other/#").stderr
    assert mosquitto("pub", server, "-V", "311", "-t", "other", "-m", "1", "-q", "1").returncode != 0
    for version in V3, V5:
        assert Device(server, version, will={"topic": "other/will"}).reason == "Not authorized"
    device.client.publish("other/a", "1", 0)
    assert device.ended() == "Not authorized"

    zone.run("hq", "grant", "other", "alice", "--publish", "--subscribe")
    assert Device(server).until_mark("other/a") == []


def test_revocation_reaches_the_clients_and_a_new_grant_does_too(zone):
    prepare(zone, "alice")
    server = gateway(zone, "alice")
    device = Device(server)
    device.publish("t/a", "kept", retain=True)
    assert device.subscribe("t/#") == 1 and device.take(1) == ["kept"]
    zone.run("hq", "revoke", "t", "alice")
    assert device.ended() == "Not authorized"
    device = Device(server)
    assert device.subscribe("t/#") == device.subscribe("#") == 0x87
    assert device.publish("t/a", "refused") == "Not authorized"
    zone.run("hq", "grant", "t", "alice", "--publish", "--subscribe")
    assert device.subscribe("t/#") == 1 and device.until_mark() == [("t/a", "kept")]

    zone.run("hq", "topic", "delete", "t")
    assert device.ended() == "Not authorized"
    zone.run("hq", "topic", "create", "t")
    zone.run("hq", "grant", "t", "alice", "--publish", "--subscribe")
    device = Device(server)
    assert device.subscribe("t/#") == 1 and device.until_mark() == []


def test_wrong_passwords_are_limited_for_each_name(zone):
    prepare(zone, "alice")
    write_users(zone)
    server = gateway(zone, "alice", "--users", "users.txt")
    reasons = [str(Device(server, login=("lamp", "stale")).reason) for _ in range(101)]
    assert reasons == ["Bad user name or password"] * 100 + ["Connection rate exceeded"]
    assert Device(server, V3, login=LAMP).reason == "Server unavailable"
    assert Device(server, login=PANEL).reason == "Success"


def test_each_device_has_its_password_limits_and_sessions(zone):
    prepare(zone, "alice")
    write_users(zone)
    server = gateway(zone, "alice", "--users", "users.txt")
    for version, login in (V3, None), (V3, ("lamp", "hunter2")), (V5, ("hunter2", "lamp")), (V5, ("lamp",)):
        assert Device(server, version, login=login).reason == "Bad user name or password"
    assert Device(server, login=LAMP, will={"topic": "t/door"}).reason == "Not authorized"

    panel, lamp = Device(server, session="same", login=PANEL), Device(server, session="same", login=LAMP)
    panel.publish("t/door", "private", retain=True)
    assert not lamp.resumed and lamp.subscribe("t/door") == 0x87 and lamp.subscribe("#") == 1
    assert lamp.publish("t/door", "open") == "Not authorized"
    for topic in "t/door", "t/lamp/set":
        assert panel.publish(topic, "on") == "Success"
    assert lamp.until_mark("t/lamp/mark") == [("t/lamp/set", "on")]

    lamp.leave()
    for topic in "t/lamp/set", "t/lamp/dim":
        panel.publish(topic, "queued")
    panel.until_mark()
    server.terminate()
    assert server.wait(PATIENCE) == 0
    assert "hunter2" not in server.log.read_text() and "sesame" not in server.log.read_text()
    write_users(zone, "lamp new publish=t/lamp/# subscribe=t/lamp/dim subscribe=t/lamp/end")
    lamp = Device(gateway(zone, "alice", "--users", "users.txt"), session="same", login=("lamp", "new"))
    assert lamp.until_mark("t/lamp/end") == [("t/lamp/dim", "queued")]


def test_tls_and_the_rules_for_other_addresses(zone):
    prepare(zone, "alice")
    write_users(zone)
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = ["-subj", "/CN=gateway", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *request.split(), *names], cwd=zone.path, check=True, capture_output=True)
    users, tls = ["--users", "users.txt"], ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]
    for options, said in [
        ([], b"--users"),
        (tls, b"--users"),
        (["--allow-plaintext"], b"--users"),
        (users, b"--allow-plaintext"),
        ([*users, "--tls-cert", "key.pem", "--tls-key", "key.pem"], b"key.pem holds no PEM certificate"),
        (["--users", "cert.pem", *tls], b"cert.pem: line 1"),
    ]:
        assert said in zone.run("alice", "mqtt", "--listen", "0.0.0.0:0", *options, status=2).stderr

    login, trust = ["-u", "panel", "-P", "hunter2", "-t", "t/a"], ["--cafile", zone.path / "cert.pem"]
    for options, client, stranger in (tls, trust, []), (["--allow-plaintext"], [], trust):
        server = zone.serve("alice", "mqtt", "--listen", "0.0.0.0:0", *users, *options)
        server.port = server.address.rpartition(":")[2]
        assert mosquitto("pub", server, *login, *client, "-m", str(options), "-r", "-q", "1").returncode == 0
        assert mosquitto("pub", server, *login, *stranger, "-m", "no", "-r", "-q", "1").returncode != 0
        assert mosquitto("sub", server, *login, *client, "-C", "1").stdout == f"{options}\n"
        server.terminate()
        assert server.wait(PATIENCE) == 0


def test_a_backslash_in_a_password_stays_or_is_refused(zone):
    prepare(zone, "alice")
    write_users(zone, r"lamp open\sesame publish=t/#")
    server = gateway(zone, "alice", "--users", "users.txt")
    assert Device(server, login=("lamp", r"open\sesame")).reason == "Success"
    assert Device(server, login=("lamp", "opensesame")).reason == "Bad user name or password"
    write_users(zone, r"lamp open\$sesame publish=t/#")
    said = zone.run("alice", "mqtt", "--users", "users.txt", "--listen", "127.0.0.1:0", status=2).stderr
    assert b"line 1" in said and b"single quotes" in said and b"sesame" not in said


def test_a_file_of_mosquitto_passwd_serves_as_it_is(zone):
    prepare(zone, "alice")
    run(zone, "mosquitto_passwd", "-c", "-b", "passwd", *LAMP)
    run(zone, "mosquitto_passwd", "-H", "sha512", "-b", "passwd", "Bob's panel", "hunter2")
    server = gateway(zone, "alice", "--passwords", "passwd")
    lamp, panel = Device(server, login=LAMP), Device(server, login=("Bob's panel", "hunter2"))
    assert lamp.until_mark() == []
    hashed = (zone.path / "passwd").read_text().splitlines()[0].partition(":")[2]
    for login in None, ("lamp", "hunter2"), ("lamp", hashed), ("nobody", "hunter2"):
        assert Device(server, login=login).reason == "Bad user name or password"

    run(zone, "mosquitto_passwd", "-D", "passwd", "lamp")
    reload(server)
    assert lamp.ended() == "Not authorized"
    assert panel.until_mark() == []


def test_hashes_take_their_limits_from_the_users_file(zone):
    prepare(zone, "alice")
    run(zone, "mosquitto_passwd", "-c", "-b", "passwd", "door", "secret")
    door = (zone.path / "passwd").read_text().strip()
    run(zone, "mosquitto_passwd", "-c", "-b", "passwd", *LAMP)
    run(zone, "mosquitto_passwd", "-b", "passwd", "unlisted", "secret")
    hashed = zone.run("nowhere", "mqtt", "--hash-password", input=b"hunter2\r\n").stdout.decode()
    assert hashed.startswith("$argon2id$") and hashed.count("\n") == 1
    write_users(zone, f"lamp - publish=t/lamp\npanel {hashed.strip()} publish=t/panel\n{door} publish=t/door")
    server = gateway(zone, "alice", "--users", "users.txt", "--passwords", "passwd")
    for login in LAMP, PANEL, ("door", "secret"):
        device = Device(server, login=login)
        assert device.publish(f"t/{login[0]}", "1") == "Success"
        assert device.publish("t/other", "1") == "Not authorized"
    assert Device(server, login=("unlisted", "secret")).reason == "Bad user name or password"
    for text in b"", b"two\nlines", b"\xff":
        assert zone.run("nowhere", "mqtt", "--hash-password", input=text, status=2).stdout == b""


def test_a_reload_reaches_only_the_users_that_changed(zone):
    prepare(zone, "alice")
    everything = "publish=t/# subscribe=t/#"
    names = "kept", "narrowed", "changed", "removed"
    write_users(zone, "".join(f"{name} secret {everything}\n" for name in names))
    server = gateway(zone, "alice", "--users", "users.txt")
    kept, narrowed, changed, removed = (Device(server, session="s", login=(it, "secret")) for it in names)
    assert narrowed.subscribe("t/#") == 1

    write_users(zone, f"kept secret {everything}\nbroken")
    reload(server, "users.txt: line 2 has no password")
    assert removed.until_mark("t/before") == [] and narrowed.take(1) == ["mark"]

    users = f"kept secret {everything}\nchanged new {everything}\n"
    write_users(zone, f"{users}narrowed secret publish=t/mark subscribe=t/mark")
    reload(server)
    assert changed.ended() == removed.ended() == "Not authorized"
    assert kept.publish("t/a", "1") == "Success"
    assert narrowed.publish("t/a", "1") == "Not authorized" and narrowed.until_mark() == []
    assert Device(server, login=("changed", "secret")).reason == "Bad user name or password"
    assert Device(server, session="s", login=("changed", "new")).resumed

    write_users(zone, f"{users}removed secret {everything}")
    reload(server)
    successor = Device(server, session="s", login=("removed", "secret"))
    assert successor.reason == "Success" and not successor.resumed

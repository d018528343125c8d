"""The console's server without a browser: who gets in, and what bad input is told."""

import json
import random
import resource
import secrets
import shutil
import signal
from http.client import HTTPConnection

import pytest
from conftest import eventually, free_address
from console_steps import start_console

ROUTES = ["zone/status", "zone/members", "admin/act", "admin/zone-file", "log/feed", "outbox/message"]


def ask(server, method, path, body=None, **headers):
    connection = HTTPConnection(server.address, timeout=120)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def call(server, route, body=None, **headers):
    body = body if isinstance(body, bytes) else json.dumps(body)
    headers = {"Authorization": f"Bearer {server.token}"} | headers
    response = ask(server, "POST", f"/api/{route}", body, **headers)
    return response.status, json.loads(response.body)


def newest(topic, **filters):
    return {"topic": topic, "place": {"kind": "newest"}, "filters": filters}


def page_lines(server, wanted):
    authorization = f"Bearer {server.token}"
    response = ask(server, "POST", "/api/log/page", json.dumps(wanted), Authorization=authorization)
    return [json.loads(line) for line in response.body.splitlines()]


def message(topic, payload, attributes=(), **part):
    part = {"id": secrets.token_hex(16), "name": None, "bytes": len(payload)} | part
    return json.dumps({"topic": topic, "attributes": attributes, "parts": [part]}).encode() + b"\n" + payload


def newest_send(server, state):
    """Waits until the outbox's newest send has this state."""
    eventually(lambda: [send["state"] for send in call(server, "outbox/list")[1][-1:]] == [state])
    return call(server, "outbox/list")[1][-1]


def publish(server, payload):
    """Returns the message's sequence number."""
    assert call(server, "outbox/message", message("vitals", payload)) == (200, {"is_repeat": False})
    return newest_send(server, "stored")["seq"]


def begin_upload(server, size):
    """Sends all of a file but its last bytes."""
    body = message("vitals", bytes(size + 10), name="scan.dcm")
    connection = HTTPConnection(server.address, timeout=120)
    headers = {"Authorization": f"Bearer {server.token}", "Content-Length": len(body)}
    connection.request("POST", "/api/outbox/message", body[:-10], headers)
    return connection


def order(action, **values):
    return {"id": secrets.token_hex(), "title": action, "action": {"action": action} | values}


def grant(grantee, subscribe=True):
    return order(
        "grant", topic="vitals", grantees=[grantee], rights={"publish": False, "subscribe": subscribe}
    )


@pytest.fixture
def alice(zone):
    zone.add("alice")
    zone.run("hq", "topic", "create", "vitals")
    zone.run("hq", "grant", "vitals", "alice", "--publish", "--subscribe")
    return start_console(zone, "alice")


def test_it_starts_only_on_loopback_on_a_free_port_and_for_a_member_or_the_authority(zone):
    assert b"not a loopback address" in zone.run("hq", "console", "--listen", "0.0.0.0:0", status=2).stderr
    assert b"address and a port" in zone.run("hq", "console", "--listen", "8420", status=2).stderr
    assert b"home of the broker" in zone.run("srv", "console", status=3).stderr
    server = start_console(zone, "hq", "--listen", "localhost:0")
    assert server.address.startswith("127.0.0.1:")
    assert b"choose another port" in zone.run("hq", "console", "--listen", server.address, status=1).stderr
    server.terminate()
    assert server.wait(60) == 0


def test_every_route_needs_this_consoles_token(zone, alice):
    other = start_console(zone, "alice").token
    for route in ROUTES:
        assert ask(alice, "POST", f"/api/{route}").status == 401
        for guess in ["", other, alice.token[:-1], alice.token + "0"]:
            assert call(alice, route, Authorization=f"Bearer {guess}")[0] == 401
    assert call(alice, "zone/status")[1]["owner"] == {"name": "alice", "zone": "hq", "is_authority": False}
    assert alice.log.read_text().count(alice.token) == 1


def test_the_token_does_not_excuse_another_host_or_origin(alice):
    port = alice.address.rpartition(":")[2]
    for host in [f"site.example:{port}", f"localhost.example:{port}", "127.0.0.1", ""]:
        assert call(alice, "zone/status", Host=host)[0] == 403
        assert ask(alice, "GET", "/", Host=host).status == 403
    for origin in ["null", "http://site.example", "http://127.0.0.1", f"https://{alice.address}"]:
        assert call(alice, "zone/status", Origin=origin)[0] == 403
    for host in [alice.address, f"localhost:{port}"]:
        assert call(alice, "zone/status", Host=host, Origin=f"http://{host}")[0] == 200

    page = ask(alice, "GET", "/")
    assert page.status == 200 and b"alice" not in page.body
    assert "default-src 'none'" in page.getheader("Content-Security-Policy")
    assert page.getheader("Cache-Control") == "no-store"
    assert ask(alice, "GET", "/../identity.key").status == 401


def test_a_ticket_gives_one_payload_once(alice):
    payload = random.randbytes(1_200_000)
    assert publish(alice, payload) == 1
    _, ticket = call(alice, "log/download", {"topic": "vitals", "seq": 1})
    assert call(alice, "log/progress", ticket)[1] == {"bytes": 0, "is_whole": False, "failure": None}
    assert ask(alice, "GET", f"/download/{alice.token}").status == 403

    download = ask(alice, "GET", f"/download/{ticket}")
    assert download.body == payload
    assert download.getheader("Content-Type") == "application/octet-stream"
    assert download.getheader("Content-Disposition") == "attachment"
    assert call(alice, "log/progress", ticket)[1] == {
        "bytes": len(payload),
        "is_whole": True,
        "failure": None,
    }
    assert ask(alice, "GET", f"/download/{ticket}").status == 403


@pytest.mark.parametrize("size", [1000, 2_000_000])
def test_an_upload_that_breaks_off_is_no_message(alice, size):
    connection = begin_upload(alice, size)
    connection.sock.shutdown(1)
    assert connection.getresponse().status == 500
    assert "nothing of it was sent" in newest_send(alice, "broken")["trouble"]["cause"]
    assert publish(alice, b"whole") == 1


def test_two_consoles_share_an_outbox_and_one_reports_the_upload_that_died_with_the_other(zone, alice):
    assert publish(alice, b"first") == 1
    other = start_console(zone, "alice")
    second = message("vitals", b"second")
    assert call(other, "outbox/message", second) == (200, {"is_repeat": False})
    assert call(alice, "outbox/message", second) == (200, {"is_repeat": True})
    assert newest_send(other, "stored")["seq"] == 2

    upload = begin_upload(alice, 2_000_000)
    newest_send(other, "arriving")
    spool = zone.path / "alice/outbox/spool"
    eventually(lambda: any(spool.iterdir()))
    alice.kill()
    upload.close()
    newest_send(other, "broken")
    assert publish(other, b"third") == 3
    eventually(lambda: not any(spool.iterdir()))


def test_a_full_disk_refuses_new_sends_and_loses_none(zone, alice):
    assert publish(alice, b"first") == 1
    zone.broker.send_signal(signal.SIGSTOP)
    assert call(alice, "outbox/message", message("vitals", b"waiting"))[0] == 200
    upload = begin_upload(alice, 1000)
    newest_send(alice, "arriving")
    limits = resource.prlimit(alice.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(alice.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    upload.send(bytes(10))
    assert "free space" in json.load(upload.getresponse())["hint"]
    zone.broker.send_signal(signal.SIGCONT)
    assert "free space" in call(alice, "outbox/message", message("vitals", b"refused"))[1]["hint"]

    resource.prlimit(alice.pid, resource.RLIMIT_FSIZE, limits)
    newest_send(alice, "broken")
    assert publish(alice, b"last") == 3
    assert zone.run("alice", "sub", "vitals", "--no-follow").stdout == b"first\nwaiting\nlast\n"


def test_a_home_from_a_backup_neither_repeats_nor_disowns_what_its_original_has_sent(zone, alice):
    assert publish(alice, b"first") == 1
    zone.broker.kill()
    zone.broker.wait()
    for text in [b"pay 100", b"pay 200"]:
        assert call(alice, "outbox/message", message("vitals", text))[0] == 200
    alice.terminate()
    alice.wait()
    shutil.copytree(zone.path / "alice", zone.path / "backup")
    restored = start_console(zone, "backup", "--broker", free_address())
    assert call(restored, "outbox/cancel", newest_send(restored, "waiting")["id"])[0] == 200
    restored.terminate()
    restored.wait()

    zone.serve("srv", "broker")
    assert newest_send(start_console(zone, "alice"), "stored")["seq"] == 3
    too_late = newest_send(start_console(zone, "backup"), "stored")
    assert (too_late["seq"], too_late["wants_cancel"]) == (3, True)
    assert zone.run("alice", "sub", "vitals", "--no-follow").stdout == b"first\npay 100\npay 200\n"


def test_a_damaged_outbox_leaves_the_other_pages_working(zone):
    (zone.path / "hq/outbox").mkdir()
    (zone.path / "hq/outbox/outbox.db").write_bytes(b"not a database" * 1000)
    hq = start_console(zone, "hq")
    [trouble] = call(hq, "zone/status")[1]["troubles"]
    assert trouble["title"] == "Nothing can be sent" and "aside" in trouble["hint"]
    assert call(hq, "admin/act", order("add_to_team", team="nurses", members=[]))[1]["state"] == "in_force"


def test_bad_input_is_told_its_cause(zone, alice):
    hq = start_console(zone, "hq")
    reading = {"id": "0" * 32, "topic": "vitals"}
    for server, route, body, status, words in [
        (alice, "log/feed", b"{", 400, "malformed"),
        (alice, "log/page", newest("no spaces"), 400, "no spaces"),
        (alice, "log/page", newest("vitals", subject="icu/#/pulse"), 400, "is not a filter"),
        (alice, "log/page", newest("vitals", text="x" * 201), 400, "200 characters at most"),
        (alice, "outbox/message", message("secrets", b"text"), 403, "secrets"),
        (alice, "outbox/message", message("vitals", b"text", id="1"), 400, "32 hexadecimal digits"),
        (alice, "outbox/message", message("vitals", b"text", [["dept", "icu"]]), 400, "no attributes"),
        (alice, "outbox/message", message("vitals", b"", bytes=5 << 20), 400, "a text may have 4 MiB"),
        (alice, "outbox/message", message("vitals", b"", name="all", bytes=1 << 62), 500, "has room for"),
        (alice, "outbox/reading", reading | {"values": [["pulse", "7.5"]]}, 400, "not a whole number"),
        (alice, "outbox/reading", reading | {"values": [["pulse", "7"]]}, 400, "takes messages"),
        (alice, "outbox/cancel", "0" * 32, 404, "no longer has it"),
        (alice, "log/download", {"topic": "vitals", "seq": 9}, 404, "message 9"),
        (alice, "admin/act", grant("alice"), 403, "needs the authority's home"),
        (alice, "zone/members", {}, 403, "needs the authority's home"),
        (alice, "nowhere", None, 404, "no such page"),
        (hq, "admin/act", order("promote"), 400, "malformed"),
    ]:
        found, failure = call(server, route, body)
        assert found == status and words in failure["cause"], (route, found, failure)


def test_a_page_of_another_topic_ends_with_a_denial(alice):
    failure = page_lines(alice, newest("secrets"))[-1]["failure"]
    assert failure["is_denial"] and "secrets" in failure["cause"]


def test_a_page_far_behind_many_matches_is_whole_and_does_not_read_them_all(zone, alice):
    zone.run("alice", "pub", "vitals", "--lines", input=b"early\n" * 25_000 + b"late\n" * 26_000)
    lines = page_lines(alice, newest("vitals", text="early"))
    seqs = sorted(line["seq"] for line in lines if line["kind"] == "message")
    assert seqs == list(range(24_901, 25_001))
    covered = [line["seqs"] for line in lines if line["kind"] == "covered"]
    assert [it["end"] for it in covered] == [51_001] + [it["start"] for it in covered[:-1]]
    assert covered[-1]["start"] == 24_901
    # The stretch that reaches the matches is 25,600 long, and is narrowed down before it is read to its end.
    assert covered[-1]["end"] < 25_501


def test_an_action_that_is_refused_says_why_and_one_that_is_repeated_is_done_once(zone):
    name = "ab" * 32
    zone.add(name)
    zone.run("hq", "topic", "create", "vitals")
    zone.run(name, "request", "vitals")
    hq = start_console(zone, "hq")
    for body, words in [
        (grant("nobody"), "nobody"),
        (grant(name, subscribe=False), "choose publishing, reading or both"),
        # A member who is named after a request is not approved in its place.
        (order("approve", id=name), "no request that waits"),
    ]:
        assert words in call(hq, "admin/act", body)[1]["failure"]["cause"]
    rotation = order("rotate", topic="vitals")
    assert [call(hq, "admin/act", rotation)[1]["state"] for _ in range(2)] == ["in_force"] * 2
    assert call(hq, "zone/topic", "vitals")[1]["facts"]["epoch"] == 2


def test_a_locked_home_is_opened_once_at_the_start(zone):
    zone.add("alice")
    zone.run("hq", "topic", "create", "vitals")
    zone.run("hq", "grant", "vitals", "alice", "--publish")
    (zone.path / "words").write_text("correct horse battery\n")
    for home in ["hq", "alice"]:
        zone.run(home, "passphrase", "set", "--new-passphrase-file", "words")
    assert b"locked with a passphrase" in zone.run("alice", "console", status=3).stderr

    hq, alice = (start_console(zone, home, "--passphrase-file", "words") for home in ["hq", "alice"])
    (zone.path / "words").unlink()
    assert call(hq, "admin/act", grant("alice"))[1]["lines"] == ["alice may subscribe to vitals"]
    assert publish(alice, b"pulse 72") == 1
    assert "pulse 72" in [line.get("text") for line in page_lines(alice, newest("vitals"))]

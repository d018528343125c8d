"""The blocking client, against a sandbox's real broker."""

import hashlib
import io
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import veilbus

LARGE = os.urandom(1_700_000)


def texts(subscription):
    return [message.text for message in subscription]


def test_a_message_arrives_with_its_labels_and_its_verified_sender(alice, bob, topic):
    headers = [("k", "1"), ("k", "2")]
    assert alice.publish(topic, "pulse 72 ♥", subject="icu/bed-3", headers=headers) == 1
    assert alice.publish(topic, bytearray(b"\0\xff"), subject="ward/1", headers={"a": "b"}) == 2
    first, second = bob.subscribe(topic, follow=False)
    assert (first.text, first.subject, first.headers) == ("pulse 72 ♥", "icu/bed-3", headers)
    assert (first.topic, first.seq, first.publisher, first.zone) == (topic, 1, "alice", "sandbox")
    assert abs(datetime.now(UTC) - first.time) < timedelta(hours=1)
    assert "pulse" not in repr(first)
    assert (second.payload, second.size, second.headers) == (b"\0\xff", 2, [("a", "b")])
    assert [it.seq for it in bob.subscribe(topic, follow=False, filter="icu/#")] == [1]
    assert [it.seq for it in bob.subscribe(topic, follow=False, start=2)] == [2]
    (listed,) = (it for it in bob.topics() if it.name == topic)
    assert (listed.may_publish, listed.may_subscribe, listed.seqs) == (False, True, range(1, 3))


def test_closing_a_client_stores_what_its_publishers_have_queued(sandbox, bob, topic):
    sent = [str(number) for number in range(3000)]
    with veilbus.Client(sandbox.home("alice")) as alice:
        publisher = alice.publisher(topic, id="run")
        receipts = [publisher.send(text) for text in sent]
    assert texts(bob.subscribe(topic, follow=False)) == sent
    assert receipts[-1].stored() == 3000
    with pytest.raises(veilbus.InvalidError, match="publisher is closed"):
        publisher.send("late")
    with sandbox.member("alice").publisher(topic, id="run") as again:
        assert {again.publish(text) for text in sent} == {None}


def test_files_pass_as_streams(alice, bob, topic, tmp_path):
    (tmp_path / "scan.dcm").write_bytes(LARGE)
    with alice.publisher(topic) as publisher:
        publisher.publish_file(tmp_path / "scan.dcm")
        publisher.publish_file(io.BytesIO(), name="empty")
        publisher.publish(LARGE)
    scan, empty, whole = bob.subscribe(topic, follow=False)
    assert (scan.name, scan.size, empty.name, empty.open().read()) == ("scan.dcm", len(LARGE), "empty", b"")
    assert hashlib.file_digest(scan.open(), "sha256").digest() == hashlib.sha256(LARGE).digest()
    (tmp_path / "copy").touch(0o600)
    whole.save(tmp_path / "copy")
    assert (tmp_path / "copy").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "copy").read_bytes() == whole.payload == LARGE
    assert sorted(os.listdir(tmp_path)) == ["copy", "scan.dcm"]


@pytest.mark.parametrize("size", [10, len(LARGE)])
def test_a_stream_that_fails_publishes_nothing(alice, bob, topic, size):
    class Failing(io.BytesIO):
        def read(self, count):
            if piece := super().read(count):
                return piece
            raise OSError("unplugged")

    with alice.publisher(topic) as publisher:
        with pytest.raises(OSError, match="unplugged"):
            publisher.publish_file(Failing(LARGE[:size]))
        publisher.publish("next")
    assert texts(bob.subscribe(topic, follow=False)) == ["next"]


@pytest.mark.parametrize("cursor", ["durable", "group"])
def test_a_subscription_resumes_after_its_acknowledgement(alice, bob, topic, cursor):
    for word in "abc":
        alice.publish(topic, word)
    options = {cursor: "inbox", "follow": False}
    with bob.subscribe(topic, **options) as subscription:
        first, _ = next(subscription), next(subscription)
        subscription.ack(first)
    with bob.subscribe(topic, **options) as subscription:
        assert next(subscription).text == "b"
        subscription.ack()
    assert texts(bob.subscribe(topic, **options)) == ["c"]


def test_a_waiting_reader_lets_other_threads_run_and_can_be_closed(alice, bob, topic):
    subscription, first = bob.subscribe(topic, durable="d"), threading.Event()
    with pytest.raises(TimeoutError):
        subscription.next(timeout=0.05)

    def read():
        return [first.set() or message.text for message in subscription]

    with ThreadPoolExecutor() as threads:
        reading = threads.submit(read)
        alice.publish(topic, "one")
        assert first.wait(60)
        subscription.ack()
        subscription.close()
        assert reading.result(60) == ["one"]
    assert texts(bob.subscribe(topic, durable="d", follow=False)) == []


def test_ctrl_c_ends_a_wait_and_loses_nothing(sandbox, alice, topic):
    program = """if True:
        import sys, veilbus
        subscription = veilbus.Client(sys.argv[1]).subscribe(sys.argv[2])
        try:
            print("waiting", flush=True)
            next(subscription)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        print(next(subscription).text)
    """
    command = [sys.executable, "-c", program, sandbox.home("bob"), topic]
    # A shell starts background jobs with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as reader:
        signal.signal(signal.SIGINT, before)
        assert reader.stdout.readline() == "waiting\n"
        with pytest.raises(subprocess.TimeoutExpired):
            reader.wait(0.2)
        reader.send_signal(signal.SIGINT)
        assert reader.stdout.readline() == "interrupted\n"
        alice.publish(topic, "after")
        assert reader.stdout.read() == "after\n"


def test_a_fork_must_open_its_own_client(sandbox, alice, bob, topic):
    alice.publish(topic, "parent")
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(veilbus.InvalidError, match="before a fork"):
                alice.publish(topic, "inherited")
            veilbus.Client(sandbox.home("alice")).publish(topic, "child")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    alice.publish(topic, "parent again")
    assert texts(bob.subscribe(topic, follow=False)) == ["parent", "child", "parent again"]


def test_a_revocation_is_an_exception_and_a_new_grant_mends_it(sandbox, alice, bob, topic):
    alice.publish(topic, "early")
    subscription = bob.subscribe(topic)
    sandbox.authority.revoke(topic, "alice", "bob")
    with pytest.raises(veilbus.DeniedError):
        next(subscription)
    with pytest.raises(veilbus.DeniedError):
        alice.publish(topic, "refused")
    sandbox.authority.grant(topic, "alice", publish=True)
    sandbox.authority.grant(topic, "bob", subscribe=True, history="none")
    alice.publish(topic, "late")
    with pytest.warns(veilbus.GapWarning, match="older than the grant"):
        assert texts(bob.subscribe(topic, start=1, follow=False)) == ["late"]
    gaps = []
    assert texts(bob.subscribe(topic, start=1, follow=False, on_gap=gaps.append)) == ["late"]
    assert [(gap.kind, gap.seqs) for gap in gaps] == [("not granted", range(1, 2))]


def test_failures_have_types_and_hints(sandbox, alice, topic, tmp_path):
    with pytest.raises(veilbus.InvalidError, match="has no attributes") as failure:
        alice.publish(topic, "x", attributes={"urgent": True})
    assert "an attribute topic" in failure.value.hint
    with pytest.raises(veilbus.InvalidError, match="'start', 'new'"):
        alice.subscribe(topic, start="beginning")
    with pytest.raises(TypeError, match="subjekt"):
        alice.publish(topic, "x", subjekt="a")
    with pytest.raises(TypeError):
        alice.publish(topic, 72)
    with pytest.raises(veilbus.Error, match="nowhere"):
        veilbus.Client(tmp_path / "nowhere")
    with veilbus.sandbox() as ended:
        veilbus.join(ended.authority.zone_file, name="zed", home=tmp_path / "zed")
    with pytest.raises(veilbus.UnavailableError):
        veilbus.Client(tmp_path / "zed", timeout=0).topics()
    assert not ended.authority.home.exists()


def test_a_policy_selects_messages(sandbox, alice, bob):
    attributes = ["dept=heart,skin", "urgent", "level=0..7"]
    sandbox.topic("records", publishers=["alice"], lock="attribute", attr=attributes)
    sandbox.authority.grant("records", "bob", subscribe=True, policy="dept=heart or urgent")
    for urgent in False, True:
        alice.publish("records", "rash", attributes={"dept": "skin", "urgent": urgent, "level": 3})
    (message,) = bob.subscribe("records", follow=False)
    assert message.attributes == {"dept": "skin", "urgent": True, "level": 3}


def test_totals_arrive_as_windows(sandbox, alice, bob):
    options = {
        "fields": ["a", "b"],
        "window": "1s",
        "min_publishers": 1,
        "histogram": "a=0",
        "product": "a*b",
    }
    sandbox.topic(
        "load", publishers=["alice"], subscribers=["bob"], lock="aggregate", variance=True, **options
    )
    windows = bob.totals("load")
    with alice.contributor("load") as contributor:
        with pytest.raises(veilbus.InvalidError, match="b"):
            contributor.send({"a": 1})
        contributor.send_all([{"a": -1, "b": 10}, {"a": 5, "b": 20}])
    window = windows.next(timeout=60)
    buckets = [veilbus.Bucket(None, 0, 1), veilbus.Bucket(0, None, 1)]
    assert window.totals.fields["a"] == veilbus.Field(4, 2.0, 26, 9.0, buckets)
    assert (window.totals.count, window.totals.products) == (2, {("a", "b"): 90})
    assert window.end - window.start == timedelta(seconds=1)
    with pytest.raises(veilbus.InvalidError, match="is an aggregate topic"):
        next(bob.subscribe("load", follow=False))

"""Every way for a program to end with messages queued either stores them, or says so and fails."""

import signal
import textwrap

import pytest
from programs import run, started

COUNT = 300

# Each message has a key of its own, so the queue fills much faster than it empties.
QUEUE = f"""
def queue(*_):
    global publisher
    publisher = veilbus.Client(HOME, timeout=float(ARGUMENTS[0])).publisher(TOPIC, key_per_message=True)
    fill(publisher)

def fill(publisher):
    if ARGUMENTS[1:]:
        publisher.publish("stored")
        os.kill(int(ARGUMENTS[1]), signal.SIGKILL)
    for number in range({COUNT}):
        publisher.send(str(number))

async def queue_and_wait(is_queued):
    async with aio.Client(HOME) as client, client.publisher(TOPIC, key_per_message=True) as publisher:
        for number in range({COUNT}):
            await publisher.send(str(number))
        is_queued.set()
        await asyncio.Event().wait()

async def leave_a_task():
    task = asyncio.create_task(queue_and_wait(is_queued := asyncio.Event()))
    await is_queued.wait()

def queue_last():
    threading.Thread(target=lambda: (threading.main_thread().join(), queue())).start()

def in_process(method, target=queue):
    worker = multiprocessing.get_context(method).Process(target=target)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)

def in_pool(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        pool.map(queue, [0])

def in_executor(kind):
    with kind(1) as executor:
        executor.submit(queue).result()

if __name__ == "__main__":
"""

ENDINGS = {
    "the last line": ("queue()", 0),
    "sys.exit": ("queue(); sys.exit(7)", 7),
    "sys.exit in a with": (
        "with veilbus.Client(HOME) as c: fill(c.publisher(TOPIC, key_per_message=True)); exit()",
        0,
    ),
    "os._exit": ("queue(); os._exit(7)", 7),
    "an exception": ("queue(); raise KeyError", 1),
    "Ctrl-C": ("queue(); signal.raise_signal(signal.SIGINT)", -signal.SIGINT),
    "SIGTERM": ("queue(); signal.raise_signal(signal.SIGTERM); threading.Event().wait()", -signal.SIGTERM),
    "SIGHUP": ("queue(); signal.raise_signal(signal.SIGHUP)", -signal.SIGHUP),
    "its own handler": ("signal.signal(15, lambda *_: sys.exit(7)); queue(); signal.raise_signal(15)", 7),
    "garbage": ("queue(); del publisher; gc.collect()", 0),
    "an exit handler": ("import atexit; atexit.register(queue)", 0),
    "a cancelled task": ("asyncio.run(leave_a_task())", 0),
    "a daemon thread": (
        """
        is_queued = threading.Event()
        threading.Thread(target=lambda: (queue(), is_queued.set(), time.sleep(600)), daemon=True).start()
        is_queued.wait()
        """,
        0,
    ),
    "a forked process": ("in_process('fork')", 0),
    "a forked process's thread": ("in_process('fork', queue_last)", 0),
    "a spawned process": ("in_process('spawn')", 0),
    "a fork server's process": ("in_process('forkserver')", 0),
    "a forked pool": ("veilbus.Client(HOME).publisher(TOPIC); in_pool('fork')", 0),
    "a spawned pool": ("in_pool('spawn')", 0),
    "a process executor": ("in_executor(concurrent.futures.ProcessPoolExecutor)", 0),
    "a thread executor": ("in_executor(concurrent.futures.ThreadPoolExecutor)", 0),
}


def program(ending):
    return QUEUE + textwrap.indent(textwrap.dedent(ending), "    ")


@pytest.fixture
def carol(zone):
    """The home of a member who may publish to `feed`, in a zone whose broker a test may kill."""
    zone.add("carol")
    zone.run("hq", "topic", "create", "feed")
    zone.run("hq", "grant", "feed", "carol", "--publish")
    return zone.path / "carol"


@pytest.mark.parametrize("name", ENDINGS)
def test_what_is_queued_is_stored_at_the_end(sandbox, bob, topic, tmp_path, name):
    ending, expected = ENDINGS[name]
    status, _, errors = run(tmp_path, program(ending), sandbox.home("alice"), topic, 60)
    (listed,) = (it for it in bob.topics() if it.name == topic)
    assert (status, len(listed.seqs)) == (expected, COUNT), errors


@pytest.mark.parametrize("name", ["the last line", "garbage", "a forked process", "SIGTERM"])
def test_what_cannot_be_stored_is_counted_and_fails_the_program(zone, carol, tmp_path, name):
    ending, usual = ENDINGS[name]
    status, _, errors = run(tmp_path, program(ending), carol, "feed", 1, zone.broker.pid)
    assert status == (usual or 1)
    assert errors.count(f"error: publishing to feed: {COUNT} messages are unconfirmed") == 1, errors


def test_a_failure_that_the_program_has_caught_is_not_reported_again(zone, carol, tmp_path):
    ending = """
        queue()
        try:
            publisher.flush()
        except veilbus.UnavailableError:
            print("caught")
    """
    assert run(tmp_path, program(ending), carol, "feed", 1, zone.broker.pid) == (0, "caught\n", "")


def test_a_long_wait_at_the_end_is_announced_and_ctrl_c_ends_it(zone, carol, tmp_path):
    with started(tmp_path, program("queue()"), carol, "feed", 600, zone.broker.pid) as ending:
        assert f"waiting for the broker, with {COUNT} queued for feed" in ending.stderr.readline()
        ending.send_signal(signal.SIGINT)
        assert ending.wait(60) == -signal.SIGINT


def test_no_send_succeeds_that_a_signal_would_lose(sandbox, bob, topic, tmp_path):
    source = """
        publisher = veilbus.Client(HOME).publisher(TOPIC)
        while True:
            publisher.send("x")
            os.write(1, b".")
    """
    with started(tmp_path, source, sandbox.home("alice"), topic) as sender:
        sent = len(sender.stdout.read(1000))
        sender.terminate()
        sent += len(sender.stdout.read())
    (listed,) = (it for it in bob.topics() if it.name == topic)
    assert sender.returncode == -signal.SIGTERM
    assert len(listed.seqs) in (sent, sent + 1)

"""Times the console's pages in Chromium, on a zone of thousands of members.

Run it with target/venv/bin/python, after scripts/install-tools and `cargo build --release`.
"""

import argparse
import re
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

ROOT = Path(__file__).parents[1]
CARDS_AT_ONCE = 500
MESSAGES = 200_000
# This looks at every frame, where a locator would look ever more rarely.
AWAIT_TEXT = """async ([selector, text]) => {
    const deadline = performance.now() + 60_000;
    while (![...document.querySelectorAll(selector)].some((it) => it.textContent.includes(text))) {
        if (performance.now() > deadline) throw new Error(`${selector} never showed ${text}`);
        await new Promise(requestAnimationFrame);
    }
}"""
Times = dict[str, list[float]]


class Zone:
    """The authority `hq`, its broker `srv`, and members whose homes are folders in `path`."""

    def __init__(self, program: Path, path: Path) -> None:
        self.program = program
        self.path = path

    def run(self, home: str, *words: str, stdin: bytes = b"") -> None:
        ended = subprocess.run(
            [self.program, "--home", home, *words],
            cwd=self.path,
            input=stdin,
            capture_output=True,
            check=False,
        )
        if ended.returncode != 0:
            raise SystemExit(ended.stderr.decode())

    @contextmanager
    def serve(self, home: str, command: str) -> Iterator[tuple[int, str]]:
        """Gives the server's process id, and what it has printed by the time that it listens."""
        log = self.path / f"{home}.log"
        with log.open("w") as stderr:
            server = subprocess.Popen([self.program, "--home", home, command], cwd=self.path, stderr=stderr)
        try:
            while "listening on" not in log.read_text():
                if server.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.005)
            yield server.pid, log.read_text()
        finally:
            server.kill()
            server.wait()

    def found(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.run("hq", "authority", "init", "--zone", "hq", "--broker", address)
        self.run("hq", "authority", "new-broker", "srv")

    def fill(self, member_count: int, topic_count: int) -> None:
        """Everyone is in @staff, which reads `news`. Each member also has one ward's topic, and member-0 has all."""
        members = [f"member-{number}" for number in range(member_count)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: self.run(name, "join", "hq/zone.pub", "--name", name), members))
        for start in range(0, member_count, CARDS_AT_ONCE):
            self.run(
                "hq",
                "member",
                "add",
                *(f"{name}/card.pub" for name in members[start : start + CARDS_AT_ONCE]),
            )
        self.run("hq", "team", "add", "staff", *members)
        self.run("hq", "topic", "create", "news", "--lock", "compact")
        self.run("hq", "grant", "news", "@staff", "--subscribe")
        for ward in range(1, topic_count):
            topic = f"ward-{ward}"
            self.run("hq", "topic", "create", topic, "--lock", "compact" if ward % 10 else "delegated")
            self.run(
                "hq", "grant", topic, members[0], *members[ward::topic_count], "--publish", "--subscribe"
            )

    def publish(self) -> None:
        """The oldest message alone has the word `needle`."""
        lines = b"needle\n" + b"".join(b"%200d\n" % number for number in range(1, MESSAGES))
        self.run("member-0", "pub", "ward-10", "--lines", stdin=lines)


def timed(times: Times, step: str, act: Callable[[], object], shown: Callable[[], object]) -> None:
    began = time.perf_counter()
    act()
    shown()
    times[step].append(time.perf_counter() - began)


def await_text(page: Page, selector: str, text: str) -> Callable[[], object]:
    return lambda: page.evaluate(AWAIT_TEXT, [selector, text])


@contextmanager
def console(zone: Zone, browser: Browser, home: str, times: Times, first: tuple[str, str]) -> Iterator[Page]:
    began = time.perf_counter()
    with zone.serve(home, "console") as (pid, printed), browser.new_page(locale="en-US") as page:
        page.goto(re.findall(r"open (\S+)", printed)[0])
        await_text(page, *first)()
        times[f"{home}: from the command to the first page"].append(time.perf_counter() - began)
        yield page
        peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
        print(f"{home}'s console peaked at {int(peak_kib) // 1024} MiB")


def open_page(page: Page, times: Times, step: str, path: str, text: str, within: str = ".listing") -> None:
    timed(
        times,
        step,
        lambda: page.evaluate(f"location.hash = '#/{path}'"),
        await_text(page, f"#page {within}", text),
    )


def time_authority(page: Page, times: Times) -> None:
    for step, path, text in [
        ("Filter the members", "members?filter=member-77", "member-770"),
        ("The list of topics", "topics", "ward-9"),
        ("A topic that every member reads", "topic/news", "member-9"),
        ("A member with every topic", "member/member-0", "ward-9"),
        ("The audit", "audit", "grant"),
        ("Search the audit", "audit?filter=fingerprint+member-77", "add member"),
        ("The list of members", "members", "member-9"),
        ("A small topic", "topic/ward-10", "member-10"),
    ]:
        open_page(page, times, step, path, text)
    page.get_by_role("button", name="Grant…").click()
    page.get_by_label("Members or teams").fill("member-1")
    timed(times, "Grant", lambda: page.keyboard.press("Enter"), await_text(page, "#tray", "may subscribe"))
    page.get_by_role("button", name="Revoke member-1", exact=True).click()
    timed(times, "Revoke", lambda: page.keyboard.press("Enter"), await_text(page, "#tray", "may no longer"))


def time_member(page: Page, times: Times) -> None:
    open_page(page, times, "A member's list of every topic", "topics", "ward-9")
    for step, query, text in [
        ("The newest messages", "", f"#{MESSAGES}"),
        ("Jump to a number", "?at=777", "#777"),
        ("Search the whole log", "?q=needle", "needle"),
    ]:
        open_page(page, times, step, f"topic/ward-10{query}", text, within=".message")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=5000)
    parser.add_argument("--topics", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--veilbus", type=Path, default=ROOT / "target/release/veilbus")
    parser.add_argument("--dir", type=Path, help="where to keep the zone, which a later run then uses again")
    options = parser.parse_args()
    times: Times = defaultdict(list)
    with ExitStack() as stack:
        path = options.dir or Path(stack.enter_context(tempfile.TemporaryDirectory(dir=ROOT / "target")))
        path.mkdir(exist_ok=True)
        zone = Zone(options.veilbus.resolve(), path)
        is_new = not (path / "hq").exists()
        if is_new:
            zone.found()
        stack.enter_context(zone.serve("srv", "broker"))
        if is_new:
            zone.fill(options.members, options.topics)
            zone.publish()
        chromium = stack.enter_context(sync_playwright()).chromium
        browser = chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(options.rounds):
            with console(zone, browser, "hq", times, ("#page .listing", "member-0")) as page:
                time_authority(page, times)
            with console(zone, browser, "member-0", times, ("#page", "compact lock")) as page:
                time_member(page, times)
    for step, seconds in times.items():
        print(f"{step:<50}{statistics.median(seconds):7.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")


if __name__ == "__main__":
    main()

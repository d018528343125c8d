"""The manual's commands and Python do what their pages show, and its links lead somewhere."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from conftest import PROGRAM, free_address

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
GETTING_STARTED = DOCS / "using/getting-started.md"
EXAMPLES = [DOCS / f"using/examples/{name}.md" for name in ["hospital", "sensors", "network"]]
# The pages whose commands all run on one machine, in the zone that getting started leaves.
CONTINUATIONS = [
    "using/access",
    "using/attribute-topics",
    "using/command",
    "using/compression",
    "using/files",
    "using/groups",
    "using/locks",
    "using/members",
    "using/publishing",
    "using/reading",
    "using/retention",
    "using/sealed-streams",
    "operating/authority",
    "operating/epochs",
    "operating/invitations",
    "operating/key-server",
    "operating/links",
    "operating/passphrases",
    "operating/relays",
]
PYTHON_PAGES = [
    "README.md",
    "docs/using/admin-python.md",
    "docs/using/errors.md",
    "docs/using/python.md",
    "docs/using/python-schemes.md",
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_commands(pages, folder):
    """Runs the pages' shell blocks as one script. Returns the lines that the pages show, and those printed."""
    script = "".join(block for page in pages for block in blocks(page, "sh"))
    ports = {port: free_address().split(":")[1] for port in ["7420", "7421", "7422", "7430", "1883", "1884"]}
    script = re.sub(rf"\b({'|'.join(ports)})\b", lambda found: ports[found[0]], script)
    environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    with (folder / "out").open("w") as out:
        shell = subprocess.Popen(
            ["sh", "-ec", script], cwd=folder, env=environment, stdout=out, start_new_session=True
        )
    try:
        assert shell.wait(180) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    shown = "".join(block for page in pages for block in blocks(page, "text"))
    printed = (folder / "out").read_text()
    return lines_without_times(shown), lines_without_times(printed)


def lines_without_times(text):
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", text).splitlines()


@pytest.mark.parametrize("page", [GETTING_STARTED, *EXAMPLES], ids=lambda page: page.stem)
def test_a_worked_example_prints_what_its_page_shows(page, tmp_path):
    shown, printed = run_commands([page], tmp_path)
    assert shown and printed == shown


@pytest.mark.parametrize("name", CONTINUATIONS)
def test_the_commands_of_a_page_succeed_in_the_zone_of_getting_started(name, tmp_path):
    page = DOCS / f"{name}.md"
    assert blocks(page, "sh")
    run_commands([GETTING_STARTED, page], tmp_path)


@pytest.mark.parametrize("page", PYTHON_PAGES)
def test_python_prints_what_its_comments_show(page, tmp_path):
    programs = blocks(ROOT / page, "python")
    assert programs
    for program in programs:
        printed = subprocess.check_output(
            [sys.executable, "-c", program], cwd=tmp_path, text=True, timeout=180
        )
        assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", program)
        (tmp_path / "example.py").write_text(program)
        subprocess.run([sys.executable, "-m", "mypy", "--strict", "example.py"], cwd=tmp_path, check=True)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link that stays within the repository."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page.resolve()
        yield target, anchor


def broken_links(page):
    return [
        (target, anchor)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_every_link_leads_to_a_file_and_a_heading():
    assert {page: broken for page in PAGES if (broken := broken_links(page))} == {}


def test_a_missing_file_and_a_missing_heading_are_noticed(tmp_path):
    page = tmp_path.resolve() / "page.md"
    page.write_text("# A `title`\n\n[good](#a-title), [bad](page.md#other), [bad](gone.md)\n")
    assert broken_links(page) == [(page, "other"), (page.parent / "gone.md", "")]


def test_every_page_can_be_reached_from_the_index():
    reached = set()
    waiting = [(DOCS / "README.md").resolve()]
    while waiting:
        page = waiting.pop()
        if page.suffix == ".md" and page not in reached:
            reached.add(page)
            waiting.extend(target for target, _ in links(page))
    assert {page.resolve() for page in DOCS.rglob("*.md")} - reached == set()

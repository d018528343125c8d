"""The worked examples and the Python in the docs do what their pages show."""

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


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", ["hospital", "sensors", "network"])
def test_a_worked_example_prints_what_its_page_shows(name, tmp_path):
    page = ROOT / f"docs/examples/{name}.md"
    script = "".join(blocks(page, "sh"))
    ports = {port: free_address().split(":")[1] for port in ["7420", "7430", "1883", "1884"]}
    script = re.sub(rf"\b({'|'.join(ports)})\b", lambda found: ports[found[0]], script)
    environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    with (tmp_path / "out").open("w") as out:
        shell = subprocess.Popen(
            ["sh", "-ec", script], cwd=tmp_path, env=environment, stdout=out, start_new_session=True
        )
    try:
        assert shell.wait(180) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    # Times differ from run to run.
    shown, printed = (
        re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", text).splitlines()
        for text in ["".join(blocks(page, "text")), (tmp_path / "out").read_text()]
    )
    assert shown and printed == shown


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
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

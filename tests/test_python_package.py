"""The package as pip installed it."""

import inspect
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import veilbus

COMMAND = Path(sys.executable).with_name("veilbus")


def test_the_wheel_is_abi3():
    assert "Tag: cp311-abi3-" in metadata.distribution("veilbus").read_text("WHEEL")


def test_the_stubs_match_the_native_code(tmp_path):
    command = [sys.executable, "-m", "mypy.stubtest", "veilbus"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout


def test_all_that_is_public_has_a_docstring():
    def bare(owner):
        is_module = inspect.ismodule(owner)
        for name in owner.__all__ if is_module else [it for it in vars(owner) if not it.startswith("_")]:
            if not (value := getattr(owner, name)).__doc__:
                yield f"{owner.__name__}.{name}"
            if is_module and (inspect.ismodule(value) or inspect.isclass(value)):
                yield from bare(value)

    assert list(bare(veilbus)) == []


def test_the_command_runs_its_demo_and_gives_its_status():
    assert subprocess.run([COMMAND, "demo"], capture_output=True, check=False).returncode == 0
    assert subprocess.run([COMMAND, "pub"], capture_output=True, check=False).returncode == 2


def test_the_command_ends_on_ctrl_c_without_a_traceback(sandbox, topic):
    command = [COMMAND, "sub", topic, "--home", sandbox.home("bob")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as reader:
        assert reader.stderr.readline() == "subscribed\n"
        reader.send_signal(signal.SIGINT)
        assert reader.stderr.read() == ""

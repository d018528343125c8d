"""Running a Python program of its own, for the tests of how programs fork and end."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

PRELUDE = """
import asyncio, concurrent.futures, gc, multiprocessing, os, signal, sys, threading, time
import veilbus
from veilbus import aio

HOME, TOPIC, *ARGUMENTS = sys.argv[1:]
"""


@contextmanager
def started(folder, source, home, topic, *arguments):
    """The running program. It is a file, so that `multiprocessing` can import it again."""
    script = folder / "program.py"
    script.write_text(PRELUDE + textwrap.dedent(source))
    command = [sys.executable, script, home, topic, *map(str, arguments)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A shell starts background jobs with Ctrl-C ignored, and nohup with SIGHUP ignored.
    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    on_hangup = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as program:
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(signal.SIGHUP, on_hangup)
        try:
            yield program
        finally:
            if program.poll() is None:
                os.killpg(program.pid, signal.SIGKILL)


def run(folder, source, home, topic, *arguments):
    """The program's status, output and errors."""
    with started(folder, source, home, topic, *arguments) as program:
        output, errors = program.communicate(timeout=120)
        return program.returncode, output, errors

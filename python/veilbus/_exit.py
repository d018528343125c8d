"""`os._exit`, which runs no exit hook, and by which every forked worker of `multiprocessing` ends."""

import os
from typing import NoReturn

from . import _native

_exit_at_once = os._exit
_is_watching = False


def watch_exit() -> None:
    """Makes `os._exit` store what is queued first, as every other end of the process does."""
    global _exit_at_once, _is_watching
    if not _is_watching:
        _is_watching = True
        _exit_at_once = os._exit
        os._exit = _exit


def _exit(status: int) -> NoReturn:
    is_stored = False
    try:
        is_stored = _native.finish_process()
    finally:
        # Not even Ctrl-C may keep `os._exit` from ending the process.
        _exit_at_once(status if is_stored else status or 1)

"""`os._exit`, which runs no exit hook, and by which every forked worker of `multiprocessing` ends."""

import functools
import os
from typing import NoReturn

from . import _native


@functools.cache
def watch_exit() -> None:
    """Makes `os._exit` store what is queued first, as every other end of the process does."""
    exit_at_once = os._exit

    @functools.wraps(exit_at_once)
    def _exit(status: int) -> NoReturn:
        is_stored = False
        try:
            is_stored = _native.finish_process()
        finally:
            # Not even Ctrl-C may keep `os._exit` from ending the process.
            exit_at_once(status if is_stored else status or 1)

    os._exit = _exit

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
        failed = status or 1
        try:
            status = status if _native.finish_process() else failed
        except BaseException:
            exit_at_once(failed)
        exit_at_once(status)

    os._exit = _exit

"""The `veilbus` command."""

import signal
import sys

from . import _native
from ._command import PROGRAM


def main() -> None:
    # The command handles Ctrl-C itself, and Python would raise once more after it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(PROGRAM, sys.argv[1:]))


if __name__ == "__main__":
    main()

"""The `opsrunner` command, which is the C++ program that comes with the package."""

import os
import signal
import sys
from pathlib import Path

from ._libraries import pip_libraries


def main() -> None:
    folders = dict.fromkeys(str(library.parent) for library in pip_libraries().values())
    if folders:
        # Behind what the user has chosen, and before the system's.
        chosen = os.environ.get("LD_LIBRARY_PATH")
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join([chosen, *folders] if chosen else folders)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "opsrunner", ["opsrunner", *sys.argv[1:]])


if __name__ == "__main__":
    main()

"""The `opsrunner` command: the package's C++ program, but for what needs transformers."""

import os
import signal
import sys
from pathlib import Path

from . import _commands
from ._libraries import pip_libraries


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if _commands.needs_python(sys.argv[1:]):
        sys.exit(_commands.run(sys.argv[1:]))
    folders = dict.fromkeys(str(library.parent) for library in pip_libraries().values())
    if folders:
        # Behind what the user has chosen, and before the system's.
        chosen = os.environ.get("LD_LIBRARY_PATH")
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join([chosen, *folders] if chosen else folders)
    os.execv(Path(__file__).parent / "bin" / "opsrunner", ["opsrunner", *sys.argv[1:]])


if __name__ == "__main__":
    main()

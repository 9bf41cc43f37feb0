"""One line on a terminal that shows how slow work is going."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from ._context import Context
from ._error import as_text

#: The seconds before the line appears, and between its updates.
_DELAY, _INTERVAL = 1.0, 0.25
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")

_enabled = True
#: Held by the call that has the line. Other calls show nothing meanwhile.
_terminal = threading.Lock()
_this_thread = threading.local()


def show_progress(enabled: bool) -> None:
    """Turns off, or on again, the line that slow exports and loads draw if stderr is a terminal."""
    global _enabled
    _enabled = enabled


def _can_redraw(stream: TextIO) -> bool:
    try:
        return stream.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):  # It has been replaced or closed.
        return False


class _Line(threading.Thread):
    def __init__(self, stream: TextIO, what: str, context: Context | None) -> None:
        super().__init__(name="opsrunner progress", daemon=True)
        self._stream, self._what, self._measured = stream, what, context
        self._began = time.monotonic()
        self.stage = "starting"
        self.ended = threading.Event()

    def _state(self) -> str:
        if self._measured is None:
            return self.stage
        size = self._measured.allocated_bytes
        unit = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
        return f"{size / 1024**unit:.4g} {_UNITS[unit]} on {self._measured.device}"

    def _draw(self, end: str) -> None:
        line = f"[{time.monotonic() - self._began:.0f} s] {self._what}: {self._state()}"
        # Wrapping is off, so that a long line stays one line. The cursor goes back to its start,
        # so that a warning replaces it.
        self._stream.write(f"\033[K\033[?7l{as_text(line, kept='')}\033[?7h{end}")
        self._stream.flush()

    def run(self) -> None:
        if self.ended.wait(_DELAY):
            return
        with suppress(OSError, ValueError):  # The terminal has gone.
            self._draw("\r")
            while not self.ended.wait(_INTERVAL):
                self._draw("\r")
            self._draw("\n")


@contextmanager
def progress(what: str, context: Context | None = None) -> Iterator[None]:
    """Shows the seconds so far, and the context's memory or else the latest `stage`."""
    stream = sys.stderr
    if not (_enabled and _can_redraw(stream) and _terminal.acquire(blocking=False)):
        yield
        return
    line = _this_thread.line = _Line(stream, what, context)
    try:
        line.start()
        yield
        line.stage = "done"
    finally:
        _this_thread.line = None
        line.ended.set()
        _terminal.release()
        if line.is_alive():
            line.join()


def stage(words: str) -> None:
    """Says what this thread's work has come to."""
    if line := getattr(_this_thread, "line", None):
        line.stage = words

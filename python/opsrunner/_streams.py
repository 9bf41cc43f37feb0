"""Keeps Python objects alive until the GPU has done the work that uses them."""

import contextlib
import ctypes
import functools
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from ctypes import byref, c_int, c_void_p
from typing import Any, NamedTuple

from ._error import Error

_NOT_READY = 600
_RELAXED_CAPTURE = 2
_WITHOUT_TIMING = 2
_CAPTURE_IMPLICIT = 906
_PER_THREAD_STREAM = 2
_ALREADY = contextlib.nullcontext()

# A host that ran further ahead of a stream would only pile up arrays.
MOST_CALLS_WITH_ARRAYS = 64


def stream_handle(stream: Any) -> int:
    """The cudaStream_t of a stream of PyTorch, CuPy or cuda.core, or given as an integer."""
    if isinstance(stream, int) and not isinstance(stream, bool) and stream >= 0:
        return stream
    for name in ("cuda_stream", "ptr"):
        if hasattr(stream, name):
            return int(getattr(stream, name))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise Error("argument", f"{stream!r} is neither a CUDA stream nor the handle of one")


def _is_same(stream: int, other: int) -> bool:
    """Both 0 and 1 are the default stream, and 2 is another stream in each thread."""
    return (stream or 1) == (other or 1) != _PER_THREAD_STREAM


class _Event:
    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._process = os.getpid()
        self.handle = c_void_p()

    def __del__(self) -> None:
        if self.handle and self._process == os.getpid():
            self._driver.cuEventDestroy_v2(self.handle)


class _Work(NamedTuple):
    event: _Event
    kept: object
    arrays: Sequence[object]


class Streams:
    """The unfinished work on one GPU's streams. Any thread may use it."""

    def __init__(self, driver: Any, gpu: int) -> None:
        self._driver = driver
        self._lock = threading.Lock()
        self._thread = threading.local()
        self._queues: dict[int, deque[_Work]] = {}
        self.context = c_void_p()
        self._process = os.getpid()
        device = c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(device), gpu)
        self.call("cuDevicePrimaryCtxRetain", byref(self.context), device)

    def keep(self, stream: int, kept: object, arrays: Sequence[object]) -> bool:
        """Holds both until what is on `stream` now has run. False if it is being captured."""
        with self.entered():
            if self.is_capturing(stream):
                return False
            event = self._record(stream)
            with self._lock:
                queue = self._queues.setdefault(stream, deque())
                queue.append(_Work(event, kept, arrays))
                behind = bool(arrays) and len(queue) > MOST_CALLS_WITH_ARRAYS
                oldest = queue[0].event if behind else None
            if oldest:
                self._driver.cuEventSynchronize(oldest.handle)
            self._release_finished()
        return True

    def release_finished(self) -> None:
        with self.entered():
            self._release_finished()

    def order_after(self, things: Iterable[object], stream: int) -> None:
        """Makes `stream` wait for the work on other streams that holds any of `things`."""
        self._require_own_process()
        with self._lock:
            others = [
                list(queue) for other, queue in self._queues.items() if not _is_same(other, stream)
            ]
        wanted = {id(thing) for thing in things} if others else set()
        for queue in others:
            for work in reversed(queue):
                if id(work.kept) in wanted or not wanted.isdisjoint(map(id, work.arrays)):
                    with self.entered():
                        self._wait(stream, work.event)
                    break

    def order_after_stream(self, producer: int, stream: int) -> None:
        """Makes `stream` wait for all that is on `producer` now."""
        if producer == stream or _is_same(producer, stream):
            return
        with self.entered():
            status = c_int()
            answer = self._driver.cuStreamIsCapturing(c_void_p(producer), byref(status))
            # While a blocking stream is being captured, any use of the default one would spoil it.
            if answer != _CAPTURE_IMPLICIT:
                self._wait(stream, self._record(producer), captured=status.value != 0)

    def synchronize(self, stream: int) -> None:
        with self.entered():
            self.call("cuStreamSynchronize", c_void_p(stream))

    def _record(self, stream: int) -> _Event:
        event = _Event(self._driver)
        self.call("cuEventCreate", byref(event.handle), _WITHOUT_TIMING)
        self.call("cuEventRecord", event.handle, c_void_p(stream))
        return event

    def _wait(self, stream: int, event: _Event, *, captured: bool = False) -> None:
        # A capture cannot depend on work outside it.
        if not captured and self.is_capturing(stream):
            self.call("cuEventSynchronize", event.handle)
        else:
            self.call("cuStreamWaitEvent", c_void_p(stream), event.handle, 0)

    def _require_own_process(self) -> None:
        if self._process != os.getpid():
            raise Error("device", "CUDA was started before this process was forked")

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        self.call("cuStreamIsCapturing", c_void_p(stream), byref(status))
        return status.value != 0

    def _release_finished(self) -> None:
        finished = []  # Dropped outside the lock, since that may run any code.
        with self._lock:
            for stream, queue in list(self._queues.items()):
                while queue and self._driver.cuEventQuery(queue[0].event.handle) != _NOT_READY:
                    finished.append(queue.popleft())
                if not queue:
                    del self._queues[stream]

    def entered(self) -> contextlib.AbstractContextManager[None]:
        """Makes the GPU current, and spares any capture that is under way on another stream.

        Entering again costs next to nothing, so a caller may enter once around several calls.
        """
        self._require_own_process()
        return _ALREADY if getattr(self._thread, "has_entered", False) else self._enter()

    @contextlib.contextmanager
    def _enter(self) -> Iterator[None]:
        mode = c_int(_RELAXED_CAPTURE)
        self.call("cuCtxPushCurrent_v2", self.context)
        self._driver.cuThreadExchangeStreamCaptureMode(byref(mode))
        self._thread.has_entered = True
        try:
            yield
        finally:
            self._thread.has_entered = False
            self._driver.cuThreadExchangeStreamCaptureMode(byref(mode))
            self._driver.cuCtxPopCurrent_v2(byref(c_void_p()))

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._driver, function)(*arguments):
            raise Error("device", f"{function} failed with CUDA error {status}")


_by_gpu: dict[int, Streams] = {}


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def streams_of(gpu: int) -> Streams:
    return _by_gpu.get(gpu) or _by_gpu.setdefault(gpu, Streams(_driver(), gpu))

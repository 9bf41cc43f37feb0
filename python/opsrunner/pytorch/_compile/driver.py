"""The few calls to CUDA's driver that the backend makes itself."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from ctypes import POINTER, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

from ..._streams import streams_of

_NON_BLOCKING = 1
_HIGHEST_PRIORITY = -100  # The driver raises it to the least number that it has.
_WITHOUT_TIMING = 2
_RELAXED_CAPTURE = 2
_CONDITIONAL_NODE = 13
_SET_DEPENDENCIES = 1
_FIRST_DRIVER_WITH_ELSE = 12080

#: The side streams of threads that have ended, for each GPU.
_idle: dict[int, list[tuple[c_void_p, c_void_p]]] = {}
_of_thread = threading.local()


class SideStream:
    """Where a call's checks run. It is not of PyTorch's pool, whose streams others may be using."""

    def __init__(self, gpu: int) -> None:
        self._streams, self._idle = streams_of(gpu), _idle.setdefault(gpu, [])
        try:
            stream, event = self._idle.pop()
        except IndexError:
            stream, event, call = c_void_p(), c_void_p(), self._streams.call
            with self._streams.entered():
                call("cuStreamCreateWithPriority", byref(stream), _NON_BLOCKING, _HIGHEST_PRIORITY)
                call("cuEventCreate", byref(event), _WITHOUT_TIMING)
        self._stream, self._event = stream, event
        self.handle = stream.value or 0

    def __del__(self) -> None:
        if hasattr(self, "handle"):
            self._idle.append((self._stream, self._event))

    def follow(self, stream: int) -> None:
        """Waits for what is on `stream` now."""
        with self._streams.entered():
            self._streams.call("cuEventRecord", self._event, c_void_p(stream))
            self._streams.call("cuStreamWaitEvent", self._stream, self._event, 0)

    def synchronize(self) -> None:
        self._streams.synchronize(self.handle)


def side_stream(gpu: int) -> SideStream:
    """This thread's."""
    own: dict[int, SideStream] = vars(_of_thread).setdefault("streams", {})
    return own.get(gpu) or own.setdefault(gpu, SideStream(gpu))


class Kernels:
    """A compiled module, which stays loaded. All parameters of its kernels have 64 bits."""

    def __init__(self, gpu: int, cubin: bytes, *names: str) -> None:
        self._streams = streams = streams_of(gpu)
        module, self._functions = c_void_p(), {name: c_void_p() for name in names}
        with streams.entered():
            streams.call("cuModuleLoadData", byref(module), cubin)
            for name, function in self._functions.items():
                streams.call("cuModuleGetFunction", byref(function), module, name.encode())

    def bind(self, name: str, blocks: int, threads: int, *values: int) -> Callable[[int], None]:
        """A function that launches the kernel on a stream."""
        held = [c_uint64(own) for own in values]
        pointers = (POINTER(c_uint64) * len(held))(*map(ctypes.pointer, held))
        head = (self._functions[name], blocks, 1, 1, threads, 1, 1, 0)

        def launch(stream: int) -> None:
            with self._streams.entered():
                self._streams.call("cuLaunchKernel", *head, c_void_p(stream), pointers, None)

        return launch


class _ConditionalNode(ctypes.Structure):
    """`CUgraphNodeParams`, with the member `conditional` of its union. The type 0 is `if`."""

    _fields_ = (
        ("node_type", c_int * 4),
        ("handle", c_uint64),
        ("type", c_int),
        ("size", c_uint),
        ("bodies", POINTER(c_void_p)),
        ("context", c_void_p),
        ("reserved", c_uint64 * 26),
    )


@functools.cache
def can_branch(gpu: int) -> bool:
    """Whether a CUDA graph can have an if-else node."""
    version = c_int()
    streams_of(gpu).call("cuDriverGetVersion", byref(version))
    return version.value >= _FIRST_DRIVER_WITH_ELSE


class Branch:
    """An if-else node in the CUDA graph that is being captured on a stream."""

    def __init__(self, gpu: int, stream: int) -> None:
        self._gpu, self._streams, self._stream = gpu, streams_of(gpu), c_void_p(stream)
        handle, context = c_uint64(), self._streams.context
        with self._streams.entered():
            graph, _, _ = self._capture()
            self._streams.call(
                "cuGraphConditionalHandleCreate", byref(handle), graph, context, 0, 0
            )
        #: A kernel before the node sets this.
        self.condition = handle.value

    def add(self, if_set: Callable[[int], object], otherwise: Callable[[int], object]) -> None:
        """Each function enqueues one branch on the stream that it is given."""
        call, node = self._streams.call, c_void_p()
        params = _ConditionalNode(handle=self.condition, size=2, context=self._streams.context)
        params.node_type[0] = _CONDITIONAL_NODE
        with self._streams.entered():
            call("cuGraphAddNode", byref(node), *self._capture(), byref(params))
            latest = (byref(node), c_size_t(1), _SET_DEPENDENCIES)
            call("cuStreamUpdateCaptureDependencies", self._stream, *latest)
        for body, enqueue in zip(params.bodies[:2], (if_set, otherwise), strict=True):
            with self._capturing_into(c_void_p(body)) as stream:
                enqueue(stream)

    def _capture(self) -> tuple[c_void_p, c_void_p, c_size_t]:
        """The graph, and the nodes on which the next one depends, with their number."""
        found = c_void_p(), c_void_p(), c_size_t()
        places = (byref(c_int()), None, *map(byref, found))
        self._streams.call("cuStreamGetCaptureInfo_v2", self._stream, *places)
        return found

    @contextlib.contextmanager
    def _capturing_into(self, graph: c_void_p) -> Iterator[int]:
        call, handle = self._streams.call, side_stream(self._gpu).handle
        with self._streams.entered():
            roots = (None, None, c_size_t(0))
            call("cuStreamBeginCaptureToGraph", c_void_p(handle), graph, *roots, _RELAXED_CAPTURE)
        try:
            yield handle
        finally:
            with self._streams.entered():
                call("cuStreamEndCapture", c_void_p(handle), byref(c_void_p()))

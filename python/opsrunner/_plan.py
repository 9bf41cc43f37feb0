"""Plans, and the work that comes of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _core
from ._call import Arrays, Call
from ._graph import Port
from ._streams import streams_of
from ._tensor import Array, Tensor


class KernelInfo(NamedTuple):
    """A kernel node. `fused` has the paths of all its ops, if there are several."""

    path: str
    op: str
    kernel: str
    choice: str
    fused: list[str]


class Keeper:
    """Keeps what a runner's queued work needs, and what a capture of it needs for good."""

    def __init__(self, context: _core.Context) -> None:
        self.context = context
        self._captured: list[object] = []

    def keep(self, stream: int, kept: object, arrays: Sequence[object]) -> None:
        gpu = self.context.gpu
        if gpu is not None and not streams_of(gpu).keep(stream, kept, arrays):
            self._captured.append((kept, arrays))

    def check(self, work: _core.Enqueued | _core.Execution) -> None:
        try:
            work.check()
        finally:
            if self.context.gpu is not None:
                streams_of(self.context.gpu).release_finished()


class Enqueued:
    """Work that `OpsRunner.execute` has put on a stream. Later work there may use `outputs`."""

    def __init__(self, core: _core.Enqueued, keeper: Keeper, outputs: dict[str, Any]) -> None:
        self._core, self._keeper = core, keeper
        self.outputs = outputs

    def check(self) -> None:
        """Waits for the stream, and raises the first fault that a kernel recorded."""
        self._keeper.check(self._core)


class Execution:
    """A plan bound to arrays. Each launch reads the inputs anew, and fills `outputs`."""

    def __init__(
        self, core: _core.Execution, keeper: Keeper, call: Call, outputs: dict[str, Any]
    ) -> None:
        self._core, self._keeper, self._call = core, keeper, call
        self._producers = call.producers()
        self._gpu = keeper.context.gpu
        self.outputs = outputs

    def launch(self, stream: object = None) -> None:
        """Enqueues the plan, as one CUDA graph where it can.

        The stream first waits for each array's producer, and for this execution's last launch.
        """
        handle = self._call.choose_stream(stream)
        if self._gpu is not None:
            self._producers.precede(self._gpu, handle, self._core)
        try:
            self._core.launch(handle)
        finally:
            self._keeper.keep(handle, self._core, self._call.kept)

    def check(self) -> None:
        """Waits for the stream last launched on, and raises the first fault of a kernel."""
        self._keeper.check(self._core)


class Plan:
    """Kernels, offsets and a workspace size for one set of shapes, from `OpsRunner.setup`."""

    def __init__(self, core: _core.Plan, keeper: Keeper) -> None:
        self._core, self._keeper = core, keeper

    @property
    def inputs(self) -> list[Port]:
        return [Port(*fields) for fields in self._core.inputs()]

    @property
    def states(self) -> list[Port]:
        return [Port(*fields) for fields in self._core.states()]

    @property
    def outputs(self) -> list[Port]:
        return [Port(*fields) for fields in self._core.outputs()]

    @property
    def dims(self) -> dict[str, int]:
        return self._core.dims()

    @property
    def workspace_bytes(self) -> int:
        return self._core.workspace_bytes()

    @property
    def kernels(self) -> list[KernelInfo]:
        return [KernelInfo(*fields) for fields in self._core.kernels()]

    def bind(
        self,
        inputs: Arrays,
        states: Arrays | None = None,
        outputs: Arrays | None = None,
        workspace: Array | None = None,
    ) -> Execution:
        """Checks the arrays and keeps them. What is left out is allocated. Nothing runs yet."""
        context = self._keeper.context
        call = Call(context, inputs, states, outputs, None)
        results = call.complete_outputs(self._core)
        if workspace is None:
            # Not from a pool, whose memory may still be in use on a stream other than the launch's.
            workspace = Tensor(context.empty("u8", [self.workspace_bytes]))
        memory = call.workspace(self._core, workspace)
        core = self._core.bind(call.inputs, call.states, call.outputs, memory)
        # The arrays are ready on this stream, so a launch on another has to wait for it.
        self._keeper.keep(call.stream, core, ())
        # Every launch changes the outputs, which an immutable array must not do.
        results = results if call.kind.immutable else call.adopt(results)
        return Execution(core, self._keeper, call, results)

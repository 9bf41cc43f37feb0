"""One way to run a piece with one set of weights, and the checks that go with each call."""

import functools
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext

import torch

from ... import _core
from ..._error import Error
from ..._streams import streams_of
from .._plain_context import plain_context
from . import faults
from .digests import CpuDigest, GpuDigest
from .driver import side_stream
from .launcher import Launcher, Tensors
from .piece_graph import PieceGraph

#: The settings that may turn on a probe, which reports only once a whole run has been waited for.
_PROBES = ("CONFIG", "SYNC", "OVERFLOW", "DUMP", "VERIFY", "GUARD", "TRACE")

_sentinel_context = functools.cache(plain_context)


def has_probes() -> bool:
    return any(os.environ.get(f"OPSRUNNER_{name}") for name in _PROBES)


class Variant:
    """The runner has the weights that are named in `constants` built in, and reads the others.

    On a GPU a call first enqueues its checks on a side stream, then its work, and then waits for
    the checks alone. So the GPU still has that work to do while the host prepares the next call.
    """

    def __init__(
        self,
        runner: _core.OpsRunner,
        graph: PieceGraph,
        weights: Mapping[str, _core.Tensor],
        constants: Collection[str],
        device: torch.device,
        digest: CpuDigest | GpuDigest | None = None,
    ) -> None:
        read = {name: own for name, own in weights.items() if name not in constants}
        self.launcher, self.digest = Launcher(runner, graph, read, device), digest
        self._gpu = device.index if device.type == "cuda" else None
        self.calls = 0
        self._sentinel: Launcher | None = None
        # On the CPU a launch has ended when it returns, so waiting costs nothing.
        self._waits = self._gpu is None or has_probes()
        if not self._waits and (nodes := faults.may_fault(graph, constants)):
            if light := faults.sentinel(graph, nodes):
                checker = light.runner(_sentinel_context(False, str(device)), {})
                self._sentinel = Launcher(checker, light, weights, device)
            self._waits = self._sentinel is None

    def run(self, layout: object, inputs: Tensors, stream: int) -> list[torch.Tensor] | None:
        """None if the constants have changed. No input is written, so the call can be repeated."""
        launcher, digest, sentinel = self.launcher, self.digest, self._sentinel
        self.calls += 1
        # A new plan may repack constants, which must then be those that the digest was taken of.
        if digest and not launcher.has_plan(layout) and self._has_changed(digest, stream):
            return None
        planned = launcher.plan(layout, inputs)
        outputs, workspace = launcher.outputs(planned), launcher.workspace(planned)
        if sentinel:
            # The side stream may use this memory, as it follows `stream` and ends within the call.
            light = sentinel.plan(layout, inputs)
            buffers = sentinel.outputs(light), sentinel.workspace(light)
        side = side_stream(self._gpu) if self._gpu is not None and (digest or sentinel) else None
        with nullcontext() if self._gpu is None else streams_of(self._gpu).entered():
            try:
                if side:
                    side.follow(stream)
                if digest:
                    digest.compare(side.handle if side else stream)
                checks = (
                    sentinel.launch(light, inputs, *buffers, side.handle)
                    if sentinel and side
                    else None
                )
                work = launcher.launch(planned, inputs, outputs, workspace, stream)
                launcher.keep(work, stream)
            finally:
                if side:
                    side.synchronize()
        if digest and digest.has_changed():
            return None
        if checks:
            try:
                checks.check()
            except Error:
                # The work has met the same fault, which would otherwise stay in its record.
                work.check()
                raise
        if self._waits or planned.is_untried:
            work.check()
            planned.is_untried = False
        return outputs

    def captured(
        self, layout: object, inputs: Tensors, outputs: Tensors | None = None
    ) -> tuple[Tensors, Callable[[int], object]]:
        """The outputs, and a function that enqueues the work on a stream that is being captured."""
        launcher = self.launcher
        planned = launcher.plan(layout, inputs)
        results = launcher.outputs(planned) if outputs is None else outputs
        workspace = launcher.workspace(planned)
        enqueue = functools.partial(launcher.launch, planned, inputs, results, workspace)
        return results, functools.partial(enqueue, is_captured=True)

    def _has_changed(self, digest: CpuDigest | GpuDigest, stream: int) -> bool:
        digest.compare(stream)
        if self._gpu is not None:
            torch.cuda.current_stream(self._gpu).synchronize()
        return digest.has_changed()

"""Running a piece on PyTorch's tensors."""

import functools
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ... import _core
from ..._call import Call
from ..._context import Context
from ..._files import graph_from_text
from ..._kinds import finished
from ..._runner import OpsRunner
from ..._tensor import Array, Tensor
from .._graph_file import GraphFile

_shared_context = functools.cache(Context)


class _Weights(NamedTuple):
    stamp: object
    runner: OpsRunner
    inputs: list[tuple[str, _core.Tensor]]


class PieceRunner:
    """Modules of one class share their compiled code, so it may meet several sets of weights."""

    def __init__(
        self,
        file: GraphFile,
        weights: list[str],
        inputs: list[str],
        device: torch.device,
        freeze: bool,
    ) -> None:
        self._text, self._constants = file.text(), file.weights
        self._weight_names, self._input_names, self._device = weights, inputs, device
        self._shared = None if freeze else self._runner(_shared_context(str(device)), {})
        self._sets: dict[tuple[int, ...], _Weights] = {}

    def _runner(self, context: Context, weights: dict[str, Array]) -> OpsRunner:
        constants = {name: weights.get(name, own) for name, own in self._constants.items()}
        return OpsRunner(context, graph_from_text(context, self._text, constants))

    def _prepared(self, weights: Sequence[torch.Tensor]) -> _Weights:
        """Borrowing hundreds of tensors for each call would take longer than a small model does."""
        key = tuple(own.data_ptr() for own in weights)
        stamp: list[object] = [own.stride() for own in weights]
        if not self._shared:
            stamp += [own._version for own in weights if not own.is_inference()]
        known = self._sets.get(key)
        if known is not None and known.stamp == stamp:
            return known
        if known is None:
            for own in weights:
                weakref.finalize(own.untyped_storage(), self._sets.pop, key, None)
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()
        # Each call holds its weights, and nothing here may keep them from being freed.
        pairs = zip(self._weight_names, weights, strict=True)
        inputs = [(name, finished(own, name).unowned()) for name, own in pairs]
        if self._shared:
            self._sets[key] = _Weights(stamp, self._shared, inputs)
        else:
            # An earlier context may still have what it made of other values at these addresses.
            runner = self._runner(
                Context(str(self._device)), {name: Tensor(own) for name, own in inputs}
            )
            self._sets[key] = _Weights(stamp, runner, [])
        return self._sets[key]

    def run(
        self, weights: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]
    ) -> list[torch.Tensor]:
        prepared = self._prepared(weights)
        runner = prepared.runner
        stream = torch.cuda.current_stream(self._device) if self._device.type == "cuda" else None
        given = dict(zip(self._input_names, inputs, strict=True))
        call = Call(runner.context._core, given, None, None, stream)
        call.inputs += prepared.inputs
        plan = runner._core.setup(call.inputs, [], [])
        results = call.complete_outputs(plan).values()
        work = runner._enqueue(plan, call, None)
        if plan.may_fault() and (stream is None or not torch.cuda.is_current_stream_capturing()):
            work.check()
        return [own if isinstance(own, torch.Tensor) else torch.from_dlpack(own) for own in results]

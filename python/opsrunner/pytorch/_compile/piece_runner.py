"""Choosing, for each call of a piece, between weights that are constants and ones that are not.

With constants the passes can fold, join and repack, as they do for an export. That variant is the
*folded* one, and it holds only until a weight changes. The *live* one takes all weights as inputs.
"""

import functools
import operator
import threading
import weakref
from dataclasses import dataclass, field

import torch

from ... import _core
from ..._context import Context
from ..._error import Error
from ..._streams import streams_of
from .contexts import folding_context
from .digests import CpuDigest, GpuDigest, spans_of
from .driver import can_branch
from .foldable import foldable
from .launcher import Launcher, Tensors, borrowed
from .piece_graph import PieceGraph
from .variant import Variant, has_probes

#: Weights that have changed are folded again after so many calls.
PATIENCE = 16
#: That wait doubles whenever a folded variant is lost after fewer calls than this.
_WORTHWHILE = 1024
#: The errors of a folded variant that the live one may well not have.
_AVOIDABLE = ("memory", "limit")

_shared_context = functools.cache(Context)
_version = operator.attrgetter("_version")


def _versions(weights: Tensors) -> list[int]:
    try:
        return list(map(_version, weights))
    except RuntimeError:  # A tensor that was made in inference mode has none.
        return [own._version for own in weights if not own.is_inference()]


@dataclass
class _WeightSet:
    """It borrows the weights, which each call holds. Nothing here keeps them from being freed."""

    stamp: object
    tensors: dict[str, _core.Tensor]
    #: The weak references whose callbacks drop this set.
    watchers: list[object]
    folded: Variant | None = None
    live: Variant | None = None
    #: The calls without a folded variant, since the last one was lost.
    calls: int = 0
    #: The variants that a caller's CUDA graph may still replay.
    captured: set[Variant] = field(default_factory=set)


class PieceRunner:
    """Modules of one class share their compiled code, so it may meet several sets of weights."""

    def __init__(self, graph: PieceGraph, device: torch.device, freeze: bool) -> None:
        self._graph, self._device, self._freeze = graph, device, freeze
        self._gpu = device.index if device.type == "cuda" else None
        self._context = _shared_context(str(device))
        self._constants = {own.name for own in graph.weights} if freeze else foldable(graph)
        self._sets: dict[tuple[int, ...], _WeightSet] = {}
        self._patience = 0
        self._building = threading.Lock()

    def run(self, weights: Tensors, inputs: Tensors) -> Tensors:
        known, layout, stream = self._set_of(weights), Launcher.layout_of(inputs), 0
        if self._gpu is not None:
            stream = torch._C._cuda_getCurrentRawStream(self._gpu)
            if stream and streams_of(self._gpu).is_capturing(stream):
                return self._capture(known, layout, inputs, stream)
        try:
            if folded := known.folded or self._fold_if_due(known, weights, stream):
                if (outputs := folded.run(layout, inputs, stream)) is not None:
                    return outputs
                self._lose_folded(known)
        except Error as error:
            if error.code not in _AVOIDABLE:
                raise
            self._lose_folded(known)
        outputs = self._live(known).run(layout, inputs, stream)
        assert outputs is not None
        return outputs

    def _capture(self, known: _WeightSet, layout: object, inputs: Tensors, stream: int) -> Tensors:
        """A replay cannot ask the host, so the graph holds both variants and chooses by itself."""
        folded = known.folded
        if folded and not folded.digest:
            outputs, enqueue = folded.captured(layout, inputs)
            enqueue(stream)
            known.captured.add(folded)
            return outputs
        outputs, enqueue = self._live(known).captured(layout, inputs)
        known.captured.add(self._live(known))
        if (
            folded
            and isinstance(folded.digest, GpuDigest)
            and folded.launcher.has_plan(layout)
            and can_branch(self._device.index)
            and not has_probes()
        ):
            known.captured.add(folded)
            folded.digest.branch(stream, enqueue, folded.captured(layout, inputs, outputs)[1])
        else:
            enqueue(stream)
        return outputs

    def _set_of(self, weights: Tensors) -> _WeightSet:
        key = tuple(map(torch.Tensor.data_ptr, weights))
        # Dynamo's guards may skip a parameter whose `data` has been replaced.
        stamp = list(map(torch.Tensor.stride, weights)), self._freeze and _versions(weights)
        known = self._sets.get(key)
        if known is not None and known.stamp == stamp:
            return known
        names = [own.name for own in self._graph.weights]
        tensors = {name: borrowed(own, name) for name, own in zip(names, weights, strict=True)}
        forget = functools.partial(self._forget, key)
        fresh = _WeightSet(
            stamp, tensors, [weakref.ref(w.untyped_storage(), forget) for w in weights]
        )
        if known is not None:
            self._lose_folded(known)
            fresh.captured = known.captured
        self._sets[key] = fresh
        return fresh

    def _forget(self, key: tuple[int, ...], _: object) -> None:
        if (known := self._sets.pop(key, None)) and known.folded:
            self._lose_folded(known)

    def _lose_folded(self, known: _WeightSet) -> None:
        """Folding takes far longer than a call, so weights that keep changing must stay live."""
        if known.folded and known.folded.calls >= _WORTHWHILE:
            self._patience = PATIENCE
        elif known.calls > self._patience:
            self._patience = max(PATIENCE, 2 * self._patience)
        known.folded, known.calls = None, 0

    def _fold_if_due(self, known: _WeightSet, weights: Tensors, stream: int) -> Variant | None:
        known.calls += 1
        if not self._constants or known.calls <= self._patience:
            return None
        with self._building:
            known.folded = known.folded or self._fold(known, weights, stream)
            return known.folded

    def _fold(self, known: _WeightSet, weights: Tensors, stream: int) -> Variant:
        digest: CpuDigest | GpuDigest | None = None
        pairs = zip(known.tensors, weights, strict=True)
        watched = [own for name, own in pairs if name in self._constants]
        if not self._freeze:
            gpu = self._gpu
            digest = CpuDigest(watched) if gpu is None else GpuDigest(watched, gpu, stream)
        if self._gpu is not None:
            torch.cuda.current_stream(self._gpu).synchronize()
        constants = {name: known.tensors[name] for name in self._constants}
        context = folding_context(str(self._device), spans_of(watched))
        runner = self._graph.runner(context, constants)
        return Variant(runner, self._graph, known.tensors, constants, self._device, digest)

    @functools.cached_property
    def _live_runner(self) -> _core.OpsRunner:
        return self._graph.runner(self._context, {})

    def _live(self, known: _WeightSet) -> Variant:
        if known.live is None:
            known.live = Variant(self._live_runner, self._graph, known.tensors, (), self._device)
        return known.live

"""Which weights are worth making constants, given that each call must then check them.

The check reads the whole weight. That pays where the passes join, fold or repack it, but not for a
large matrix that a GEMM or a lookup reads as it lies. The choice bears on speed and memory alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from .._graph_file import VIEWS
from .._nodes.values import Value
from .piece_graph import PieceGraph, operands

#: Checking a weight of up to so many bytes takes well under a microsecond.
_SMALL = 1 << 18
#: Checking a larger matrix takes longer than the launch that joining it would save.
_MOST_JOINED = 1 << 24
#: This bounds the memory for the copies of one piece.
_MOST_IN_ALL = 1 << 31
#: The GEMMs on tensor cores take rows that are a multiple of this many bytes.
_VECTOR = 16
_LOOKUPS = ("embedding", "index_select", "gather", "expert_linear")


def _bytes(weight: Value) -> int:
    return int(math.prod(weight.shape)) * weight.dtype.itemsize


class _Uses:
    def __init__(self, graph: PieceGraph) -> None:
        self._varying = graph.varying({own.name for own in graph.weights})
        self._readers: dict[Value, list[Value]] = defaultdict(list)
        #: Values that compute the same have the same number, as the passes will merge them.
        self._numbers: dict[Value, int] = {}
        #: The linears on the values of each number.
        self._linears: dict[int, list[Value]] = defaultdict(list)
        known: dict[object, int] = {}
        for value in graph.values():
            for own in operands(value):
                self._readers[own].append(value)
            sources = [self._numbers[own] for own in operands(value)]
            key = (value.op, value.name, repr(value.params), *sources)
            self._numbers[value] = known.setdefault(key, len(known))
            if value.op == "linear":
                self._linears[sources[0]].append(value)

    def _beyond_views(self, value: Value) -> Iterator[tuple[Value, Value]]:
        """Each reader that is no view, with the view through which it reads."""
        for reader in self._readers[value]:
            if reader.op in VIEWS:
                yield from self._beyond_views(reader)
            else:
                yield reader, value

    def _has_siblings(self, linear: Value) -> bool:
        group = self._linears[self._numbers[linear.source]]
        return len(group) > 1 and all(_bytes(operands(own)[1]) <= _MOST_JOINED for own in group)

    def _gains(self, weight: Value, reader: Value, view: Value) -> bool:
        if reader not in self._varying or reader.op.startswith("conv"):
            return True
        if reader.op in _LOOKUPS:
            return False
        if reader.op not in ("linear", "matmul"):
            return _bytes(weight) <= _MOST_JOINED  # It may be a mask or a bias, for example.
        return (
            weight.shape[-1] * weight.dtype.itemsize % _VECTOR != 0
            or any(own.op == "batch_norm" for own, _ in self._beyond_views(reader))
            or (reader.op == "linear" and self._has_siblings(reader))
        )

    def is_foldable(self, weight: Value) -> bool:
        return _bytes(weight) <= _SMALL or any(
            self._gains(weight, *use) for use in self._beyond_views(weight)
        )


def foldable(graph: PieceGraph) -> set[str]:
    """Their names. The smallest come first, if not all fit."""
    names, total = set(), 0
    for weight in sorted(filter(_Uses(graph).is_foldable, graph.weights), key=_bytes):
        total += _bytes(weight)
        if total <= _MOST_IN_ALL:
            names.add(weight.name)
    return names

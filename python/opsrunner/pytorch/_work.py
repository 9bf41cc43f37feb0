"""About how much a run of a graph costs on the CPU, in floating-point operations.

The proof spends work, not time, so that an export is the same on every machine.
"""

import math
from collections import Counter
from collections.abc import Iterable

import sympy
import torch

from ._grid import Grid, Point
from ._nodes.sizes import Size, tidy
from ._nodes.values import Value

#: What it costs to dispatch an op, to widen a weight, and to make an element of a result.
_NODE, _WEIGHT, _ELEMENT = 2e6, 50, 50


def _guessed(size: Size) -> Size:
    """With 100 for each size that depends on data."""
    if isinstance(size, int):
        return size
    return tidy(
        size.xreplace({own: sympy.Integer(100) for own in size.free_symbols if not own.is_positive})
    )


def _depth(value: Value) -> list[Size]:
    """The sizes whose product is the length of the sum behind each element of the result."""
    shapes = [x.shape for x in value.inputs if isinstance(x, Value)]
    if value.op in ("linear", "matmul"):
        return [shapes[0][-1]]
    if value.op.startswith("conv"):
        return list(shapes[1][1:])
    return [2, shapes[1][2]] if value.op == "attention" else [_ELEMENT // 2]


class Work:
    def __init__(self, outputs: Iterable[Value]) -> None:
        #: Coefficients, by the dynamic sizes that multiply them.
        self._terms: Counter[tuple[Size, ...]] = Counter()
        #: The part that no size changes.
        self.fixed = 0.0
        seen, waiting = set(), list(outputs)
        while waiting:
            value = waiting.pop()
            if value in seen:
                continue
            seen.add(value)
            waiting.extend(x for x in value.inputs if isinstance(x, Value))
            if value.op == "constant":
                self.fixed += _WEIGHT * math.prod(value.shape)
                continue
            self.fixed += _NODE
            if value.op not in ("reshape", "permute", "narrow", "slice", "expand"):
                sizes = [2, *map(_guessed, (*value.shape, *_depth(value)))]
                dynamic = tuple(size for size in sizes if not isinstance(size, int))
                self._terms[dynamic] += math.prod(n for n in sizes if isinstance(n, int))

    def over(self, grid: Grid) -> torch.Tensor:
        total = grid.value(0) + self.fixed
        for sizes, coefficient in self._terms.items():
            total = total + math.prod(map(grid.value, sizes), start=float(coefficient))
        return total

    def at(self, point: Point) -> float:
        return self.over(Grid.of(point)).item()

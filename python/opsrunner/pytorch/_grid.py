"""Many values of the dynamic sizes at once, among which the proof chooses where to look."""

import itertools
import operator
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, TypeAlias

import sympy
import torch

from ._errors import Unsupported
from ._nodes.sizes import Scaled, Size

#: A value for each dynamic size.
Point: TypeAlias = Mapping[str, int]

#: Fractions such as n / 3 are rounded in f64.
_SLACK = 1e-7
_FOLDS: dict[Any, Any] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: operator.pow,
    sympy.Max: torch.maximum,
    sympy.Min: torch.minimum,
    sympy.And: operator.and_,
    sympy.Or: operator.or_,
    sympy.Eq: lambda a, b: (a - b).abs() < _SLACK,
    sympy.Ne: lambda a, b: (a - b).abs() >= _SLACK,
    sympy.Lt: lambda a, b: a < b - _SLACK,
    sympy.Le: lambda a, b: a <= b + _SLACK,
    sympy.Gt: lambda a, b: a > b + _SLACK,
    sympy.Ge: lambda a, b: a >= b - _SLACK,
}


def point_text(point: Point) -> str:
    return ", ".join(f"{word}={size}" for word, size in sorted(point.items()))


class Grid:
    """`columns` holds each size's value at each point."""

    def __init__(self, columns: Mapping[str, torch.Tensor]) -> None:
        self.columns = dict(columns)
        self._count = max(map(len, columns.values()), default=1)
        self._known: dict[Any, torch.Tensor] = {}

    @staticmethod
    def of(point: Point) -> "Grid":
        return Grid({w: torch.tensor([n], dtype=torch.float64) for w, n in point.items()})

    @staticmethod
    def around(centre: Point, ties: Mapping[str, Size], marks: Iterable[int] = ()) -> "Grid":
        """Lines and planes through the centre, the diagonal, and corners of zeros and ones.

        The sizes in `ties` follow from the others. The lines also pass each of the `marks`.
        """
        free = [word for word in centre if word not in ties]
        near = [n + step for n in {*centre.values(), *marks} for step in range(-32, 33)]
        far = {*range(130), *near, *(int(1.1**power) for power in range(120))}
        far |= {step * n for step in (32, 64) for n in range(33)}
        line = torch.tensor(sorted(n for n in far if n >= 0), dtype=torch.float64)
        middle = torch.tensor([centre[word] for word in free], dtype=torch.float64)
        blocks = [middle[None], line[:, None].expand(-1, len(free))]

        def vary(axes: tuple[int, ...], values: list[torch.Tensor]) -> None:
            rows = torch.cartesian_prod(*values).reshape(-1, len(axes))
            blocks.append(middle.repeat(len(rows), 1))
            blocks[-1][:, axes] = rows

        for axis in range(len(free)):
            vary((axis,), [line])
        for count, most in ((2, 24), (3, 2)):
            for axes in itertools.combinations(range(len(free)), count):
                vary(axes, [torch.cat([line[:most], middle[axis, None]]) for axis in axes])
        grid = Grid(dict(zip(free, torch.cat(blocks).unbind(1), strict=True)))
        return Grid(grid.columns | {word: grid.value(size) for word, size in ties.items()})

    def value(self, expression: Any) -> torch.Tensor:
        """That of a size or a condition at each point."""
        if expression not in self._known:
            self._known[expression] = self._evaluated(sympy.sympify(expression))
        return self._known[expression]

    def _evaluated(self, expression: Any) -> torch.Tensor:
        if expression.is_Symbol and expression.name in self.columns:
            return self.columns[expression.name]
        if expression is sympy.true or expression is sympy.false:
            return torch.full([self._count], bool(expression))
        if expression.is_Number:
            return torch.full([self._count], float(expression), dtype=torch.float64)
        operands = [self.value(part) for part in expression.args]
        if expression.func is sympy.floor:
            return (operands[0] + _SLACK).floor()
        if expression.func is Scaled:
            return (operands[0] * operands[1] / operands[2]).floor()
        if expression.func is sympy.Not:
            return ~operands[0]
        if expression.func not in _FOLDS:
            raise Unsupported(f"a size with {expression} in it")
        return reduce(_FOLDS[expression.func], operands)

    def meets(self, conditions: Iterable[Any]) -> torch.Tensor:
        return reduce(operator.and_, map(self.value, conditions), self.value(sympy.true))

    def at_least(self, least: int) -> torch.Tensor:
        columns = (column >= least for column in self.columns.values())
        return reduce(operator.and_, columns, self.value(sympy.true))

    def distance(self, point: Point) -> torch.Tensor:
        steps = ((column - point[word]).abs() for word, column in self.columns.items())
        return reduce(operator.add, steps, self.value(sympy.S.Zero))

    def best(self, allowed: torch.Tensor, cost: torch.Tensor) -> Point | None:
        """The allowed point of the least cost."""
        if not allowed.any():
            return None
        place = cost.double().nan_to_num().masked_fill(~allowed, torch.inf).argmin()
        return {word: round(column[place].item()) for word, column in self.columns.items()}

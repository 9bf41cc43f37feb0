"""Keeping PyTorch's expressions for sizes short, and their arithmetic quick, while it traces.

"Same" padding computes `max((ceil(n / stride) - 1) * stride + kernel - n, 0)`. PyTorch keeps that
as it is, so a size triples in length with each such layer, and a trace never ends.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import sympy
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.sym_node import SymNode
from torch.utils._sympy import functions as fn

from ._watching import replaced

#: Beyond this many operators and operands in a size, each op takes seconds to trace.
_LONGEST = 300
_REMEMBERED = (
    *("_add", "_sub", "_mul", "_int_floordiv", "_mod", "_sym_max", "_sym_min"),
    *("_eq", "_ne", "_lt", "_le", "_gt", "_ge", "_and_", "_or_"),
)


def _is_divisor(number: Any) -> bool:
    return bool(number.is_Integer and number > 0)


def _quotient(above: Any, below: Any) -> Any:
    """`above // below`, where `(n // a + c) // b` becomes `(n + c * a) // (a * b)`."""
    constant, rest = above.as_coeff_Add()
    if isinstance(rest, fn.FloorDiv) and _is_divisor(rest.args[1]):
        return _quotient(rest.args[0] + constant * rest.args[1], below * rest.args[1])
    return fn.FloorDiv(rest + constant % below, below) + constant // below


def _bounds(size: Any) -> tuple[float, float]:
    """Finite if the names cancel once each `n // d` is taken as `n / d` less a fraction."""
    least = greatest = sympy.S.Zero
    while True:
        terms = size.as_coefficients_dict()
        floors = [t for t in terms if isinstance(t, fn.FloorDiv) and _is_divisor(t.args[1])]
        if not floors:
            break
        for floor in floors:
            above, below = floor.args
            size += terms[floor] * (above / below - floor)
            most = -terms[floor] * (below - 1) / below
            least, greatest = least + min(most, 0), greatest + max(most, 0)
    if not size.is_Rational:
        return -math.inf, math.inf
    return math.ceil(size + least), math.floor(size + greatest)


def _rewritten(size: Any) -> Any:
    """An equal expression, given that its operands have been rewritten."""
    if isinstance(size, fn.CeilToInt | fn.FloorToInt) and isinstance(size.args[0], fn.IntTrueDiv):
        above, below = size.args[0].args
        if _is_divisor(below):
            return _quotient(above + (below - 1) * int(isinstance(size, fn.CeilToInt)), below)
    if isinstance(size, fn.Max | fn.Min) and len(size.args) == 2 and size.is_integer:
        first, second = size.args
        least, greatest = _bounds(first - second)
        if least >= 0 or greatest <= 0:
            return first if (least >= 0) == isinstance(size, fn.Max) else second
    return size


@contextmanager
def short_sizes(too_long: Callable[[], Exception]) -> Iterator[None]:
    """Simplifies each new size, and raises `too_long()` for one that stays too long."""
    construct = SymNode.__init__
    rewritten = cache(_rewritten)

    @cache
    def length(size: Any) -> int:
        return 1 + sum(map(length, size.args))

    def construct_short(node: SymNode, size: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(size, sympy.Expr) and size.args:
            size = rewritten(size)
            if length(size) > _LONGEST:
                raise too_long()
        construct(node, size, *args, **kwargs)

    with replaced(SymNode, "__init__", construct_short):
        yield


@contextmanager
def remembered_arithmetic() -> Iterator[None]:
    """PyTorch works out the same strides in SymPy for each op, which is much of a trace's time."""

    def remembering(method: Callable[[SymNode, SymNode], SymNode]) -> Callable[..., SymNode]:
        results: dict[Any, SymNode] = {}

        def compute(a: SymNode, b: SymNode) -> SymNode:
            if type(b) is not SymNode:
                return method(a, b)
            # A result belongs to the graph that was being recorded when it was computed.
            key = (a._expr, b._expr, a.pytype, b.pytype, get_proxy_mode())
            if key not in results:
                results[key] = method(a, b)
            return results[key]

        return compute

    with ExitStack() as stack:
        for name in _REMEMBERED:
            stack.enter_context(replaced(SymNode, name, remembering(getattr(SymNode, name))))
        yield

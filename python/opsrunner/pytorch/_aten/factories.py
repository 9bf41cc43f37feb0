"""Tensors that are made from sizes and numbers."""

from fractions import Fraction
from typing import Any

import sympy
import torch

from .._errors import Unsupported
from .._nodes.arithmetic import apply, from_number, scalar
from .._nodes.values import Value, arange, full
from .._nodes.views import expand
from .table import Result, translates


@translates("full", "full_like", "new_full")
def _full(_: Any, fill_value: Any, out: Result, size: Any = None) -> Value:
    value = from_number(fill_value, out.dtype)
    return (
        expand(value, out.shape)
        if value.number is None
        else full(out.shape, value.number, out.dtype)
    )


@translates("scalar_tensor")
def _scalar_tensor(number: Any, out: Result) -> Value:
    return from_number(number, out.dtype)


@translates("fill")
def _fill(_: Value, value: Any, out: Result) -> Value:
    return _full(_, value, out)


@translates("zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty")
@translates("empty_strided", "empty_permuted")
def _zeros(
    _: Any, out: Result, size: Any = None, stride: Any = None, physical_layout: Any = None
) -> Value:
    return full(out.shape, 0, out.dtype)


@translates("ones", "ones_like", "new_ones")
def _ones(_: Any, out: Result, size: Any = None) -> Value:
    return full(out.shape, 1, out.dtype)


def _fraction(number: Any) -> Any:
    """A float as the simple fraction that it stands for, if there is one."""
    if not isinstance(number, float):
        return sympy.sympify(number)
    near = Fraction(number).limit_denominator(2**12)
    return sympy.Rational(near if float(near) == number else Fraction(number))


def _progression(start: Any, step: Any, out: Result) -> Value:
    """Reals that depend on sizes. With a small denominator, each of them is rounded only once."""
    if not out.dtype.is_floating_point:
        raise Unsupported("a dynamic range of integers whose bounds or step are not integers")
    below = sympy.lcm(start.as_numer_denom()[1], step.as_numer_denom()[1])
    first, stride = sympy.expand(start * below), sympy.expand(step * below)
    if not (below.is_Integer and below < 2**24 and first.is_integer and stride.is_integer):
        first, stride, below = start, step, sympy.S.One
    above = apply("add", apply("mul", arange(out.shape[0]), scalar(stride)), scalar(first))
    return apply("div", above, scalar(below))


def _is_static(*numbers: Any) -> bool:
    """If so, a translation gives up, and PyTorch computes the constant with its own rounding."""
    return all(not isinstance(own, Value) and sympy.sympify(own).is_number for own in numbers)


@translates("arange")
def _arange(first: Any, out: Result, end: Any = None, step: Any = 1) -> Value:
    first, step = (int(own) if isinstance(own, bool) else own for own in (first, step))
    start, length = 0 if end is None else first, out.shape[0]
    if isinstance(step, float) and step.is_integer() and not out.dtype.is_floating_point:
        step = int(step)
    if sympy.sympify(start).is_integer and isinstance(step, int):
        return arange(length, start, step, out.dtype)
    if sympy.sympify(start).is_integer and sympy.sympify(step).is_integer:
        return apply("add", apply("mul", arange(length), scalar(step)), scalar(start))
    if _is_static(first, step, length):
        raise Unsupported()
    return _progression(_fraction(start), _fraction(step), out)


@translates("linspace")
def _linspace(start: Any, end: Any, steps: int, out: Result) -> Value:
    if _is_static(start, end) or not out.dtype.is_floating_point:
        raise Unsupported("integers between bounds that are not constant")
    if not isinstance(start, Value) and not isinstance(end, Value):
        start, end = _fraction(start), _fraction(end)
        return _progression(start, (end - start) / max(steps - 1, 1), out)
    start, end = (from_number(bound, torch.float32) for bound in (start, end))
    if steps == 1:
        return expand(start, [1])
    # Each half counts from its own end, so that both bounds are exact.
    step, places = apply("div", apply("sub", end, start), steps - 1), arange(steps)
    rising = apply("add", start, apply("mul", places, step))
    falling = apply("sub", end, apply("mul", apply("sub", steps - 1, places), step))
    return apply("where", apply("lt", places, steps // 2), rising, falling)


@translates("logspace")
def _logspace(start: Any, end: Any, steps: int, base: float, out: Result) -> Value:
    if _is_static(start, end) or not out.dtype.is_floating_point:
        raise Unsupported("integers between bounds that are not constant")
    return apply("pow", base, _linspace(start, end, steps, Result(torch.float32, out.shape)))

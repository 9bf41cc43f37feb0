"""Tensors that are made from sizes and numbers."""

from fractions import Fraction
from typing import Any

import sympy
import torch

from .._errors import Unsupported
from .._ir.arithmetic import apply, from_number, scalar
from .._ir.values import Value, arange, full
from .._ir.views import expand
from .table import Result, translates


@translates("full", "full_like", "new_full")
def _full(_: Any, fill_value: Any, out: Result, size: Any = None) -> Value:
    return expand(from_number(fill_value, out.dtype), out.shape)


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
    return all(sympy.sympify(number).is_number for number in numbers)


@translates("arange")
def _arange(first: Any, out: Result, end: Any = None, step: Any = 1) -> Value:
    start, length = 0 if end is None else first, out.shape[0]
    if sympy.sympify(start).is_integer and isinstance(step, int):
        return arange(length, start, step, out.dtype)
    if sympy.sympify(start).is_integer and sympy.sympify(step).is_integer:
        return apply("add", apply("mul", arange(length), scalar(step)), scalar(start))
    if _is_static(first, step, length):
        raise Unsupported("PyTorch computes it, in f64")
    return _progression(_fraction(start), _fraction(step), out)


@translates("linspace.default")
def _linspace(start: Any, end: Any, steps: int, out: Result) -> Value:
    if _is_static(start, end):
        raise Unsupported("PyTorch computes it, in f64")
    start, end = _fraction(start), _fraction(end)
    return _progression(start, (end - start) / max(steps - 1, 1), out)


@translates("logspace.default")
def _logspace(start: Any, end: Any, steps: int, base: float, out: Result) -> Value:
    if _is_static(start, end) or not out.dtype.is_floating_point:
        raise Unsupported("dynamic bounds, for integers")
    return apply("pow", base, _linspace(start, end, steps, Result(torch.float32, out.shape)))

"""Tensors that are made from sizes and numbers."""

from typing import Any

import sympy
import torch

from .._ir.arithmetic import apply, as_tensor, scalar
from .._ir.values import Value, arange, full
from .._ir.views import expand
from .table import Result, translates


@translates("full", "full_like", "new_full")
def _full(_: Any, fill_value: Any, out: Result, size: Any = None) -> Value:
    return expand(as_tensor(scalar(fill_value), out.dtype), out.shape)


@translates("scalar_tensor")
def _scalar_tensor(number: Any, out: Result) -> Value:
    return as_tensor(scalar(number), out.dtype)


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


@translates("arange")
def _arange(first: Any, out: Result, end: Any = None, step: Any = 1) -> Value:
    start = 0 if end is None else first
    if sympy.sympify(start).is_integer and isinstance(step, int):
        return arange(out.shape[0], start, step, out.dtype)
    counts = arange(out.shape[0], dtype=torch.float32 if out.dtype.is_floating_point else out.dtype)
    return apply("add", apply("mul", counts, scalar(step)), scalar(start))

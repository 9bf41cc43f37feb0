"""Reductions, scans and sorts."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import sympy
import torch

from .._errors import Unsupported
from .._ir.arithmetic import apply, cast, concat, scalar, wide
from .._ir.formulas import with_formula
from .._ir.sizes import Size, product
from .._ir.values import POSITION, Number, Value, node
from .._ir.views import narrow, reshape
from .table import Result, translates

Dims = int | Sequence[int] | None


def _axes(x: Value, dim: Dims) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(x.axis(own) for own in dims) if x.rank else []


def reduce(op: str, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    axes = _axes(x, dim)
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdim or a not in axes]
    dtype = torch.int64 if op == "sum" and not x.dtype.is_floating_point else x.dtype
    return node(op, [x], dtype, shape, dim=axes or None, keepdim=keepdim)


def _accumulate(op: str, x: Value, out: Result, dim: Dims = None, keepdim: bool = False) -> Value:
    keeps = out.dtype == torch.int64 and not x.dtype.is_floating_point
    return reduce(op, x if keeps else cast(x, out.dtype), dim, keepdim)


translates("sum")(partial(_accumulate, "sum"))
translates("mean")(partial(_accumulate, "mean"))
translates("amax", "max.default")(partial(reduce, "amax"))
translates("amin", "min.default")(partial(reduce, "amin"))


@translates("prod")
def _prod(x: Value, out: Result, dim: int | None = None, keepdim: bool = False) -> Value:
    """Multiplies halves until one entry is left."""
    x = wide(x) if out.dtype.is_floating_point else cast(x, out.dtype)
    if dim is None or x.rank == 0:
        x, dim = reshape(x, [product(x.shape)]), 0
    if not isinstance(x.shape[dim], int) or x.shape[dim] == 0:
        raise Unsupported("a dynamic or empty axis")
    while (half := x.shape[dim] // 2) > 0:
        pairs = apply("mul", narrow(x, dim, 0, half), narrow(x, dim, half, half))
        x = concat([pairs, narrow(x, dim, 2 * half, x.shape[dim] % 2)], dim)
    return reshape(x, out.shape)


@translates("any")
def _any(x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return apply("ne", reduce("sum", cast(x, torch.bool), dim, keepdim), 0)


def _with_indices(op: str, x: Value, out: Result, **params: Any) -> list[Value]:
    results = [node(op, [x], dtype, out.shape, **params) for dtype in (x.dtype, torch.int64)]
    for i, value in enumerate(results):
        value.result = (i, 2)
    return results


def _extreme(op: str, x: Value, dim: int, keepdim: bool, out: Result) -> list[Value]:
    return _with_indices(op, x, out, dim=dim, keepdim=keepdim)


translates("max.dim")(partial(_extreme, "max"))
translates("min.dim")(partial(_extreme, "min"))


@translates("argmax")
def _argmax(x: Value, dim: int | None, keepdim: bool, out: Result) -> Value:
    return node("argmax", [x], torch.int64, out.shape, dim=dim, keepdim=keepdim)


@translates("argmin")
def _argmin(x: Value, dim: int | None, keepdim: bool, out: Result) -> Value:
    if dim is None:
        flat = reshape(x, [product(x.shape)])
        return reshape(_extreme("min", flat, 0, False, Result(x.dtype, ()))[1], out.shape)
    return _extreme("min", x, dim, keepdim, out)[1]


@translates("sort")
def _sort(x: Value, dim: int, descending: bool, out: Result, stable: Any = None) -> list[Value]:
    return _with_indices("sort", x, out, dim=dim, descending=descending)


@translates("topk")
def _topk(x: Value, k: Size, dim: int, largest: bool, sorted: bool, out: Result) -> list[Value]:
    return _with_indices("topk", x, out, k=k, dim=dim, largest=largest)


@translates("cumsum")
def _cumsum(x: Value, dim: int, out: Result) -> Value:
    if out.dtype.is_floating_point or x.dtype.is_floating_point:
        x = cast(x, out.dtype)
    dtype = x.dtype if x.dtype.is_floating_point else torch.int64
    if x.rank == 0 or x.shape[dim] == 1:
        return x
    sums = node("cumsum", [x], dtype, x.shape, dim=dim)
    if isinstance(x.uniform, int):
        return with_formula(sums, int(x.uniform) * (POSITION[x.axis(dim) - x.rank] + 1))
    return sums


@translates("var_mean.correction")
def _var_mean(x: Value, dim: Dims, correction: Number | None, keepdim: bool) -> list[Value]:
    x = wide(x)
    mean = reduce("mean", x, dim, keepdim=True)
    centred = apply("sub", x, mean)
    variance = reduce("mean", apply("mul", centred, centred), dim, keepdim)
    count = sympy.sympify(product([x.shape[axis] for axis in _axes(x, dim)]))
    freedom = sympy.Max(count - sympy.Rational(1 if correction is None else correction), 0)
    if correction != 0:
        variance = apply("mul", variance, apply("div", scalar(count), scalar(freedom)))
    return [variance, reshape(mean, variance.shape)]


@translates("var.correction")
def _var(x: Value, dim: Dims, correction: Number | None, keepdim: bool) -> Value:
    return _var_mean(x, dim, correction, keepdim)[0]


@translates("linalg_vector_norm")
def _vector_norm(x: Value, ord: Number, dim: Dims, keepdim: bool) -> Value:
    x = wide(x)
    if ord == 2:
        return apply("sqrt", reduce("sum", apply("mul", x, x), dim, keepdim))
    if ord == 0:
        return reduce("sum", apply("ne", x, 0), dim, keepdim)
    if math.isinf(ord):
        return reduce("amax" if ord > 0 else "amin", apply("abs", x), dim, keepdim)
    return apply("pow", reduce("sum", apply("pow", apply("abs", x), ord), dim, keepdim), 1 / ord)


@translates("_softmax", "softmax.int")
def _softmax(x: Value, dim: int, out: Result) -> Value:
    return node("softmax", [cast(x, out.dtype)], out.dtype, x.shape, dim=dim)


@translates("_log_softmax")
def _log_softmax(x: Value, dim: int) -> Value:
    shifted = apply("sub", wide(x), reduce("amax", x, dim, keepdim=True))
    total = reduce("sum", apply("exp", shifted), dim, keepdim=True)
    return apply("sub", shifted, apply("log", total))

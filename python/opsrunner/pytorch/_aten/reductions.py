"""Reductions, scans and sorts."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .._errors import Unsupported
from .._nodes.arithmetic import apply, cast, from_number, function, result_type, scalar, wide
from .._nodes.sizes import Size, product
from .._nodes.values import Number, Value, full, node, several
from .._nodes.views import reshape
from .table import Result, translates

Dims = int | Sequence[int] | None


def _axes(x: Value, dim: Dims) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(x.axis(own) for own in dims) if x.rank else []


def reduce(op: str, x: Value, dim: Dims = None, keepdim: bool = False, **params: Any) -> Value:
    axes = _axes(x, dim)
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdim or a not in axes]
    dtype = torch.int64 if op in ("sum", "prod") and not x.dtype.is_floating_point else x.dtype
    return node(op, [x], dtype, shape, dim=axes or None, keepdim=keepdim, **params)


def _accumulate(op: str, x: Value, out: Result, dim: Dims = None, keepdim: bool = False) -> Value:
    keeps = out.dtype == torch.int64 and not x.dtype.is_floating_point
    return reduce(op, x if keeps else cast(x, out.dtype), dim, keepdim)


translates("sum")(partial(_accumulate, "sum"))
translates("prod")(partial(_accumulate, "prod"))
translates("mean")(partial(_accumulate, "mean"))
translates("amax", "max.default")(partial(reduce, "amax"))
translates("amin", "min.default")(partial(reduce, "amin"))


@translates("any")
def _any(x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    truths = cast(x, torch.bool)
    # Here alone, an empty list of axes stands for none of them.
    if isinstance(dim, Sequence) and not dim:
        return truths
    return apply("ne", reduce("sum", truths, dim, keepdim), 0)


@translates("isin.Scalar_Tensor")
def _isin(element: Any, test_elements: Value, assume_unique: bool, invert: bool) -> Value:
    found = _any(apply("eq", test_elements, scalar(element)))
    return apply("logical_not", found) if invert else found


def _with_indices(op: str, x: Value, out: Result, **params: Any) -> list[Value]:
    if x.rank == 0:
        return [x, full([], 0, torch.int64)]
    return several(op, [x], [(x.dtype, out.shape), (torch.int64, out.shape)], **params)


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


def scan(op: str, x: Value, dim: int, out: Result | None = None) -> Value:
    if out and (out.dtype.is_floating_point or x.dtype.is_floating_point):
        x = cast(x, out.dtype)
    dtype = x.dtype if x.dtype.is_floating_point else torch.int64
    if x.rank == 0 or x.shape[dim] == 1:
        return cast(x, dtype)
    return node(op, [x], dtype, x.shape, dim=dim)


def _running_extreme(op: str, x: Value, dim: int, out: Result) -> list[Value]:
    return _with_indices(op, x, out, dim=dim)


for _op in ("cumsum", "cumprod", "logcumsumexp"):
    translates(_op)(partial(scan, _op))
for _op in ("cummax", "cummin"):
    translates(_op)(partial(_running_extreme, _op))


def sort(x: Value, descending: bool = False) -> list[Value]:
    """Along the last axis, and stable."""
    return _with_indices("sort", x, Result(x.dtype, x.shape), dim=-1, descending=descending)


@translates("searchsorted")
def searchsorted(
    rows: Value,
    self: Any,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
    out_int32: bool = False,
) -> Value:
    if sorter:
        rows = node("gather", [rows, sorter], rows.dtype, rows.shape, dim=-1)
    dtype = result_type(rows, scalar(self))
    values = from_number(self, dtype)
    right = right or side == "right"
    return node("searchsorted", [cast(rows, dtype), values], torch.int64, values.shape, right=right)


@translates("bucketize")
def _bucketize(x: Any, boundaries: Value, right: bool, out_int32: bool) -> Value:
    return searchsorted(boundaries, x, right)


def _spread(op: str, x: Value, dim: Dims, correction: Number | None, keepdim: bool) -> Value:
    if isinstance(scalar(correction), Value):
        raise Unsupported("a dynamic correction")
    return reduce(op, x, dim, keepdim, correction=1 if correction is None else float(correction))


def _spread_and_mean(
    op: str, x: Value, dim: Dims, correction: Number | None, keepdim: bool
) -> list[Value]:
    return [_spread(op, x, dim, correction, keepdim), reduce("mean", x, dim, keepdim)]


for _op in ("var", "std"):
    translates(f"{_op}.correction")(partial(_spread, _op))
    translates(f"{_op}_mean.correction")(partial(_spread_and_mean, _op))


@translates("linalg_vector_norm")
def _vector_norm(x: Value, ord: Number, dim: Dims, keepdim: bool) -> Value:
    x = wide(x)
    # PyTorch takes no power of a single element, which could overflow.
    if ord != 0 and all(x.shape[axis] == 1 for axis in _axes(x, dim)):
        ord = 1
    if ord == 2:
        return function("sqrt", reduce("sum", apply("mul", x, x), dim, keepdim))
    if ord == 0:
        return reduce("sum", apply("ne", x, 0), dim, keepdim)
    if math.isinf(ord):
        return reduce("amax" if ord > 0 else "amin", apply("abs", x), dim, keepdim)
    return apply("pow", reduce("sum", apply("pow", apply("abs", x), ord), dim, keepdim), 1 / ord)


@translates("_weight_norm_interface")
def _weight_norm(v: Value, g: Value, dim: int) -> list[Value]:
    others = [axis for axis in range(v.rank) if axis != v.axis(dim)]
    norm = _vector_norm(v, 2, others, keepdim=True) if others else apply("abs", wide(v))
    return [apply("mul", wide(v), apply("div", wide(g), norm))]


@translates("_softmax", "softmax.int")
def _softmax(x: Value, dim: int, out: Result) -> Value:
    return node("softmax", [cast(x, out.dtype)], out.dtype, x.shape, dim=dim)


@translates("_softmax_backward_data")
def _softmax_gradient(gradient: Value, output: Value, dim: int, input_dtype: torch.dtype) -> Value:
    gradient, output = wide(gradient), wide(output)
    total = reduce("sum", apply("mul", gradient, output), dim, keepdim=True)
    return apply("mul", output, apply("sub", gradient, total))


@translates("_log_softmax")
def _log_softmax(x: Value, dim: int) -> Value:
    shifted = apply("sub", wide(x), reduce("amax", x, dim, keepdim=True))
    total = reduce("sum", function("exp", shifted), dim, keepdim=True)
    return apply("sub", shifted, function("log", total))

"""Products and norms."""

from collections.abc import Sequence
from typing import Any

import torch

from .._errors import Unsupported
from .._nodes.arithmetic import apply, cast, scalar, wide
from .._nodes.sizes import Size
from .._nodes.values import Number, Value, node
from .._nodes.views import along, transpose
from .table import Result, translates


def _like(x: Value, *terms: Value | None) -> list[Value | None]:
    """x and the terms in its type, as autocast may leave them in f32."""
    if not x.dtype.is_floating_point:
        raise Unsupported("integers")
    return [x, *(term and cast(term, x.dtype) for term in terms)]


@translates("matmul", "mm", "bmm")
def _matmul(x: Value, out: Result, other: Value | None = None, mat2: Value | None = None) -> Value:
    return node("matmul", _like(x, other or mat2), x.dtype, out.shape)


@translates("_int_mm")
def _integer_matmul(x: Value, mat2: Value, out: Result) -> Value:
    return node("integer_matmul", [x, mat2], torch.int32, out.shape)


@translates("linear")
def _linear(x: Value, weight: Value, bias: Value | None, out: Result) -> Value:
    if weight.rank == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return node("linear", _like(x, weight, bias), x.dtype, out.shape)
    product = _matmul(x, out, transpose(weight, 0, -1))
    return product if bias is None else apply("add", product, bias)


@translates("addmm")
def _addmm(
    bias: Value, mat1: Value, mat2: Value, beta: Number, alpha: Number, out: Result
) -> Value:
    if alpha == 1 and beta == 1:
        return _linear(mat1, transpose(mat2, 0, 1), bias, out)
    # In f32, since the product may fit 16 bits only once it is scaled.
    if mat1.dtype.is_floating_point:
        bias, mat1, mat2 = wide(bias), wide(mat1), wide(mat2)
    product = apply("mul", _matmul(mat1, out, mat2), scalar(alpha))
    return product if beta == 0 else apply("add", product, apply("mul", bias, scalar(beta)))


def _row_norm(op: str, x: Value, *terms: Value | None, **params: Any) -> Value:
    """In f32 if the types differ, so that no weight is rounded."""
    if any(term and term.dtype != x.dtype for term in terms):
        x = wide(x)
    return node(op, _like(x, *terms), x.dtype, x.shape, **params)


@translates("layer_norm")
def _layer_norm(
    x: Value, normalized_shape: Sequence[Size], weight: Value | None, bias: Value | None, eps: float
) -> Value:
    row = None if weight else normalized_shape
    return _row_norm("layer_norm", x, weight, bias, eps=eps, normalized_shape=row)


@translates("rms_norm")
def _rms_norm(
    x: Value, normalized_shape: Sequence[Size], weight: Value | None, eps: float | None
) -> Value:
    row = None if weight else normalized_shape
    return _row_norm("rms_norm", x, weight, eps=eps, normalized_shape=row)


def _per_channel(x: Value, *terms: Value | None) -> list[Value | None]:
    kept = (x.dtype, torch.float32)
    return [x, *(t if t is None or t.dtype in kept else cast(t, torch.float32) for t in terms)]


@translates("group_norm")
def _group_norm(
    x: Value, num_groups: int, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    operands = _per_channel(x, weight, bias)
    return node("group_norm", operands, x.dtype, x.shape, num_groups=num_groups, eps=eps)


@translates("_native_batch_norm_legit_no_training")
def _batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value,
    running_var: Value,
    eps: float,
) -> list[Value]:
    operands = _per_channel(x, running_mean, running_var, weight, bias)
    return [node("batch_norm", operands, x.dtype, x.shape, eps=eps)]


@translates("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(
    x: Value, weight: Value | None, bias: Value | None, training: bool, eps: float
) -> list[Value]:
    """Instance norms arrive as this, with the batch merged into the channels."""
    # With channels first, each is a row.
    rows = transpose(wide(x) if weight or bias else x, 0, 1)
    rows = _layer_norm(rows, rows.shape[1:], None, None, eps)
    result = transpose(rows, 0, 1)
    if weight:
        result = apply("mul", result, along(weight, 1, x.rank))
    return [apply("add", result, along(bias, 1, x.rank)) if bias else result]

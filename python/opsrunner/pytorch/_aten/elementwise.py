"""Arithmetic, comparisons, logic and activations."""

import math
from functools import partial
from typing import Any

import torch

from .._errors import Unsupported
from .._nodes.arithmetic import (
    COMPARISONS,
    apply,
    as_tensor,
    cast,
    from_number,
    function,
    result_type,
    scalar,
    wide,
)
from .._nodes.sizes import product
from .._nodes.values import Number, Value, node, rounded
from .._plain_context import plain_context
from .table import Result, find, translates

add, sub, mul, div, where = (partial(apply, op) for op in ("add", "sub", "mul", "div", "where"))


def _binary(op: str, x: Any, other: Any) -> Value:
    return apply(op, scalar(x), scalar(other))


def _bitwise(op: str, on_truths: str, x: Any, other: Any) -> Value:
    operands = [scalar(x), scalar(other)]
    return apply(on_truths if result_type(*operands) == torch.bool else op, *operands)


@translates("bitwise_not")
def _bitwise_not(x: Value) -> Value:
    return apply("logical_not", x) if x.dtype == torch.bool else apply("bitwise_xor", x, -1)


def planar(op: str, x: Any, other: Any) -> Value:
    """A function of two reals."""
    dtype = result_type(scalar(x), scalar(other))
    dtype = dtype if dtype.is_floating_point else torch.float32
    return apply(op, from_number(x, dtype), from_number(other, dtype))


def _rounding(op: str, x: Value) -> Value:
    return apply(op, x) if x.dtype.is_floating_point else x


for _op in ("abs", "neg", "relu", "sign", "silu", "hardswish", "logical_not"):
    translates(_op)(partial(apply, _op))
for _op in ("floor", "ceil", "round", "trunc"):
    translates(_op)(partial(_rounding, _op))
for _op in (*COMPARISONS, "mul", "maximum", "minimum", "logical_and", "logical_or"):
    translates(_op)(partial(_binary, _op))
for _op in ("floor_divide", "remainder", "fmod"):
    translates(_op)(partial(_binary, _op))
for _op, _own in {"and": "logical_and", "or": "logical_or", "xor": "ne"}.items():
    translates(f"bitwise_{_op}", f"__{_op}__")(partial(_bitwise, f"bitwise_{_op}", _own))
for _op, _own in {"bitwise_left_shift": "__lshift__", "bitwise_right_shift": "__rshift__"}.items():
    translates(_op, _own)(partial(_binary, _op))
for _op in ("atan2", "hypot", "copysign"):
    translates(_op)(partial(planar, _op))


def _enter_functions() -> None:
    """A function that the library has under ATen's name needs no translation of its own."""
    for op in plain_context().ops().values():
        aten = getattr(getattr(torch.ops.aten, op.name, None), "default", None)
        is_function = len(op.inputs) == 1 and not op.params
        if is_function and aten and torch.Tag.pointwise in aten.tags and not find(aten):
            translates(op.name)(partial(function, op.name))


_enter_functions()


def _sum(op: str, x: Any, other: Any, alpha: Any = 1) -> Value:
    """x plus or minus alpha * other, where the product is not rounded to a type of 16 bits."""
    x, other, alpha = scalar(x), scalar(other), scalar(alpha)
    dtype = result_type(x, other)
    if alpha == 1:
        return apply(op, x, other)
    if dtype.is_floating_point and not isinstance(alpha, Value):
        return apply(op, x, other, alpha=float(alpha))
    working = torch.float32 if dtype.is_floating_point else dtype
    x, other, alpha = (as_tensor(own, working) for own in (x, other, alpha))
    return apply(op, x, mul(other, alpha))


translates("add")(partial(_sum, "add"))
translates("sub")(partial(_sum, "sub"))
translates("rsub")(lambda x, other, alpha=1: _sum("sub", other, x, alpha))
translates("frac")(lambda x: sub(x, apply("trunc", x)))


@translates("pow")
def _pow(x: Any, exponent: Any) -> Value:
    exponent = scalar(exponent)
    # But in f16, PyTorch takes these as roots, which differ from powers at -0 and at -inf.
    if isinstance(exponent, float) and abs(exponent) == 0.5 and x.dtype != torch.float16:
        return function("sqrt" if exponent > 0 else "rsqrt", x)
    return apply("pow", scalar(x), exponent)


@translates("div")
def _div(x: Any, other: Any, rounding_mode: str | None = None) -> Value:
    x, other = scalar(x), scalar(other)
    if rounding_mode != "trunc":
        return apply("floor_divide" if rounding_mode else "div", x, other)
    # PyTorch rounds a quotient to its type before it truncates it, unless there is one divisor.
    several = isinstance(other, Value) and product(other.shape) != 1
    if several and result_type(x, other) in (torch.float16, torch.bfloat16):
        return apply("trunc", div(x, other))
    return apply("trunc_divide", x, other)


translates("isnan")(lambda x: apply("ne", x, x))
translates("isinf")(lambda x: apply("eq", apply("abs", wide(x)), math.inf))


@translates("logical_xor")
def _logical_xor(x: Value, other: Value) -> Value:
    return apply("ne", cast(x, torch.bool), cast(other, torch.bool))


@translates("where.self")
def _where(condition: Value, self: Value, other: Value) -> Value:
    return where(condition, self, other)


@translates("masked_fill")
def masked_fill(x: Value, mask: Value, value: Any) -> Value:
    return where(mask, from_number(value, x.dtype), x)


@translates("clamp", "clamp_min", "clamp_max")
def _clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    return apply("clamp", x, scalar(min), scalar(max))


@translates("hardtanh")
def _hardtanh(x: Value, min_val: Number, max_val: Number) -> Value:
    if not x.dtype.is_floating_point:
        min_val, max_val = (rounded(bound, torch.int64) for bound in (min_val, max_val))
    return apply("clamp", x, min_val, max_val)


@translates("gelu")
def _gelu(x: Value, approximate: str) -> Value:
    return apply("gelu", x, approximate=approximate)


@translates("leaky_relu")
def _leaky_relu(x: Value, negative_slope: Number) -> Value:
    return where(apply("gt", x, 0), x, mul(x, negative_slope))


@translates("elu")
def _elu(x: Value, alpha: Number, scale: Number, input_scale: Number) -> Value:
    x = wide(x)
    return mul(
        where(apply("gt", x, 0), x, mul(function("expm1", mul(x, input_scale)), alpha)), scale
    )


@translates("view.dtype")
def _bitcast(x: Value, out: Result) -> Value:
    if x.dtype.itemsize != out.dtype.itemsize or out.dtype == torch.bool:
        raise Unsupported("bool, or a type of another size")
    return node("bitcast", [x], out.dtype, x.shape, dtype=out.dtype)


@translates("_to_copy")
def _to_copy(x: Value, out: Result) -> Value:
    return cast(x, out.dtype)

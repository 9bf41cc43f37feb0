"""Arithmetic, comparisons, logic and activations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .._errors import Unsupported
from .._ir.arithmetic import COMPARISONS, apply, as_tensor, cast, result_type, scalar, wide
from .._ir.formulas import is_at_least, is_below
from .._ir.sizes import broadcast
from .._ir.values import Number, Operand, Value, node
from .table import Result, translates

add, sub, mul, div, where = (partial(apply, op) for op in ("add", "sub", "mul", "div", "where"))


def _binary(op: str, x: Any, other: Any) -> Value:
    return apply(op, scalar(x), scalar(other))


def _bitwise(op: str, x: Any, other: Any = None) -> Value:
    operands = [scalar(x)] if other is None else [scalar(x), scalar(other)]
    if result_type(*operands) == torch.bool:
        return apply(op, *operands)
    # A tokenizer's mask is i64, and is often combined with a bool one. Only its last bit counts.
    flags, number = operands[0], operands[-1]
    if result_type(number) == torch.bool:
        flags, number = number, flags
    if op != "logical_and" or result_type(flags) != torch.bool:
        raise Unsupported("integers")
    return apply(op, flags, _divide(number, 2, floor=True)[1])


def _rounding(op: str, x: Value) -> Value:
    return apply(op, x) if x.dtype.is_floating_point else x


for _op in (
    *("abs", "neg", "relu", "sign", "silu", "sigmoid", "tanh", "exp", "log", "sqrt", "rsqrt"),
    *("reciprocal", "sin", "cos", "erf", "logical_not"),
):
    translates(_op)(partial(apply, _op))
for _op in ("floor", "ceil", "round"):
    translates(_op)(partial(_rounding, _op))
for _op in (*COMPARISONS, "mul", "maximum", "minimum", "logical_and", "logical_or"):
    translates(_op)(partial(_binary, _op))
for _op, _own in {
    "and": "logical_and",
    "or": "logical_or",
    "not": "logical_not",
    "xor": "ne",
}.items():
    translates(f"bitwise_{_op}", f"__{_op}__")(partial(_bitwise, _own))


def _in_f32(function: Callable[[Value], Value], x: Value) -> Value:
    return function(wide(x))


def _expm1(x: Value) -> Value:
    return mul(apply("tanh", mul(x, 0.5)), add(apply("exp", x), 1))


def _log1p(x: Value) -> Value:
    # The quotient undoes the rounding of the sum.
    total = add(x, 1)
    kept = sub(total, 1)
    return where(
        apply("eq", kept, 0),
        x,
        mul(apply("log", total), where(apply("eq", kept, x), 1, div(x, kept))),
    )


def _sinh(x: Value) -> Value:
    return mul(sub(_expm1(x), _expm1(apply("neg", x))), 0.5)


_COMPOSED: dict[str, Callable[[Value], Value]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": lambda x: mul(add(apply("exp", x), apply("exp", apply("neg", x))), 0.5),
    "tan": lambda x: div(apply("sin", x), apply("cos", x)),
    "atanh": lambda x: mul(sub(_log1p(x), _log1p(apply("neg", x))), 0.5),
    "exp2": lambda x: apply("pow", 2.0, x),
    "log2": lambda x: mul(apply("log", x), 1 / math.log(2)),
    "log10": lambda x: mul(apply("log", x), 1 / math.log(10)),
}
for _op, _function in _COMPOSED.items():
    translates(_op)(partial(_in_f32, _function))


def _scaled(x: Any, alpha: Any) -> Operand:
    if alpha == 1:
        return scalar(x)
    return mul(x, scalar(alpha)) if isinstance(x, Value) else scalar(x * alpha)


@translates("add")
def _add(x: Any, other: Any, alpha: Any = 1) -> Value:
    return add(scalar(x), _scaled(other, alpha))


@translates("sub")
def _sub(x: Any, other: Any, alpha: Any = 1) -> Value:
    return sub(scalar(x), _scaled(other, alpha))


@translates("rsub")
def _rsub(x: Any, other: Any, alpha: Any = 1) -> Value:
    return sub(scalar(other), _scaled(x, alpha))


@translates("pow")
def _pow(x: Any, exponent: Any) -> Value:
    return apply("pow", scalar(x), scalar(exponent))


@translates("trunc")
def _trunc(x: Value) -> Value:
    return where(apply("lt", x, 0), _rounding("ceil", x), _rounding("floor", x))


def _divide_integers(x: Value, y: Value, floor: bool) -> tuple[Value, Value]:
    """The quotient and the remainder, exactly. Each division in f32 settles over 21 bits."""
    shape = broadcast(x.shape, y.shape)
    quotient, rest = as_tensor(0, torch.int64), x
    for _ in range(1 if is_at_least(x, -(2**20)) and is_below(x, 2**20) else 4):
        # Without casts to f32, which would become f16 in a graph that is loaded as that.
        ratio = node("div", [rest, y], torch.float32, shape)
        part = cast(apply("round", ratio), torch.int64)
        quotient, rest = add(quotient, part), sub(rest, mul(part, y))
    # The rest is now smaller than y, but may have either sign.
    wanted = apply("sign", y if floor else x)
    off = cast(apply("lt", mul(apply("sign", rest), wanted), 0), torch.int64)
    step = mul(off, mul(wanted, apply("sign", y)))
    return sub(quotient, step), add(rest, mul(step, y))


def _divide(x: Any, other: Any, floor: bool) -> tuple[Value, Value]:
    x, other = scalar(x), scalar(other)
    if not result_type(x, other).is_floating_point:
        return _divide_integers(as_tensor(x, torch.int64), as_tensor(other, torch.int64), floor)
    x, other = as_tensor(x, torch.float32), as_tensor(other, torch.float32)
    quotient = apply("floor", div(x, other)) if floor else _trunc(div(x, other))
    return quotient, sub(x, mul(quotient, other))


@translates("div")
def _div(x: Any, other: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return div(scalar(x), scalar(other))
    return _divide(x, other, rounding_mode == "floor")[0]


translates("floor_divide")(lambda x, other: _divide(x, other, floor=True)[0])
translates("remainder")(lambda x, other: _divide(x, other, floor=True)[1])
translates("fmod")(lambda x, other: _divide(x, other, floor=False)[1])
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
    return where(mask, as_tensor(scalar(value), x.dtype), x)


@translates("clamp", "clamp_min", "clamp_max")
def _clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    return apply("clamp", x, scalar(min), scalar(max))


@translates("hardtanh")
def _hardtanh(x: Value, min_val: Number, max_val: Number) -> Value:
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
    return mul(where(apply("gt", x, 0), x, mul(_expm1(mul(x, input_scale)), alpha)), scale)


@translates("_to_copy")
def _to_copy(x: Value, out: Result) -> Value:
    return cast(x, out.dtype)

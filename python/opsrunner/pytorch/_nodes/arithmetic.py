"""Elementwise ops, with the casts that PyTorch's type promotion implies."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import sympy
import torch

from .._errors import Unsupported
from .sizes import broadcast
from .values import Number, Operand, Value, arange, full, node, rounded
from .views import reshape

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
LOGICAL = ("logical_and", "logical_or", "logical_not")
DIVISIONS = ("floor_divide", "trunc_divide", "remainder", "fmod")
#: PyTorch has these for bool, and the library does not.
_NOT_FOR_BOOL = ("abs", "sign", "relu", "neg", "sub", "pow", "clamp", *DIVISIONS)
#: It matters to these whether an integer operand wraps before the op, as in PyTorch, or after it.
_WRAP_FIRST = (*COMPARISONS, *DIVISIONS, "maximum", "minimum", "clamp", "pow")


def _category(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


def result_type(*operands: Operand) -> torch.dtype:
    """Tensors with axes decide, unless one of rank 0, or a number, is of a higher category."""
    of_number = {bool: torch.bool, int: torch.int64, float: torch.float32}
    groups = [
        [x.dtype for x in operands if isinstance(x, Value) and x.rank > 0],
        [x.dtype for x in operands if isinstance(x, Value) and x.rank == 0],
        [of_number[type(x)] for x in operands if isinstance(x, bool | int | float)],
    ]
    return max((reduce(torch.promote_types, group) for group in groups if group), key=_category)


def scalar(expression: Any) -> Value | Number:
    """An operand for a number that may depend on sizes."""
    if not isinstance(expression, sympy.Basic):
        return expression
    if isinstance(expression, sympy.Expr) and expression.is_number:
        return int(expression) if expression.is_Integer else float(expression)
    if isinstance(expression, sympy.Expr) and expression.is_integer:
        return reshape(arange(1, expression), [])
    if isinstance(expression, sympy.Expr):  # A quotient of small integers rounds only once.
        pair = expression.as_numer_denom()
        small = all(abs(own) < 2**24 for part in pair for own in part.atoms(sympy.Number))
        if small and all(part.is_integer for part in pair):
            return apply("div", *map(scalar, pair))
    op = {sympy.Add: "add", sympy.Mul: "mul", sympy.Pow: "pow"}.get(expression.func)
    op = op or {sympy.Max: "maximum", sympy.Min: "minimum"}.get(expression.func)
    if op is None:
        raise Unsupported(f"the operand {expression}")
    parts = [as_tensor(scalar(part), torch.float32) for part in expression.args]
    return reduce(lambda a, b: apply(op, a, b), parts)


def as_tensor(x: Value | Number, dtype: torch.dtype) -> Value:
    return cast(x, dtype) if isinstance(x, Value) else full([], x, dtype)


def from_number(number: Any, dtype: torch.dtype) -> Value:
    """A tensor of rank 0 for a value, or for a number that may depend on sizes."""
    if isinstance(number, sympy.Expr) and not number.is_number:
        if dtype == torch.float64:
            return Value("size", dtype, (), params={"expression": number})
        if not dtype.is_floating_point and not number.is_integer:
            raise Unsupported("a fraction of a dynamic size, rounded to an integer")
    return as_tensor(scalar(number), dtype)


def _from_f64(x: Value, dtype: torch.dtype) -> Value:
    if x.op == "size":
        return from_number(x.params["expression"], dtype)
    # An i64 beyond 2^53 would lose its last bits on the way.
    if x.op != "cast" or (x.source.dtype == torch.int64 and _category(dtype) == 1):
        raise Unsupported(f"the type {x.dtype}")
    return cast(x.source, dtype)


def cast(x: Value, dtype: torch.dtype) -> Value:
    if x.dtype == dtype:
        return x
    if x.number is not None:
        return full(x.shape, x.number, dtype)
    if x.dtype == torch.float64:
        return _from_f64(x, dtype)
    if dtype == torch.float64:
        return Value("cast", dtype, x.shape, (x,))
    return node("cast", [x], dtype, x.shape, dtype=dtype)


def wide(x: Value) -> Value:
    """In f32, so that an op which is made of several rounds only once."""
    return cast(x, torch.float32)


def function(op: str, x: Value) -> Value:
    """A function of one real operand. Integers give f32."""
    x = x if x.dtype.is_floating_point else wide(x)
    return node(op, [x], x.dtype, x.shape)


def _converted(x: Operand, dtype: torch.dtype, beside_axes: bool) -> Operand:
    """Explicit casts keep the types consistent when a graph is loaded with another dtype."""
    if not isinstance(x, Value):
        return int(x) if isinstance(x, bool) and dtype != torch.bool else x
    if x.rank == 0 and beside_axes and x.dtype != torch.bool:
        if x.number is not None:
            return x.number
        return wide(x) if x.dtype == torch.float64 else x
    return cast(x, dtype)


def _narrowed(x: Operand, dtype: torch.dtype) -> Operand:
    """PyTorch brings a number to the promoted type before an op, and the library does not."""
    return cast(x, dtype) if isinstance(x, Value) else None if x is None else rounded(x, dtype)


def _as_one_number(x: Operand, dtype: torch.dtype) -> Operand:
    """PyTorch does not round a factor or a divisor of one element to the promoted type."""
    if isinstance(x, Value) and x.dtype != dtype and set(x.shape) == {1}:
        return reshape(x, [])
    return x


def apply(op: str, *operands: Operand, **params: Any) -> Value:
    """One of the library's elementwise ops, with PyTorch's broadcasting and promotion."""
    shape = broadcast(*(x.shape for x in operands if isinstance(x, Value)))
    conditions, promoted = (operands[:1], operands[1:]) if op == "where" else ((), operands)
    working = torch.bool if op in LOGICAL else result_type(*promoted)
    if op == "div" and not working.is_floating_point:
        working = torch.float32
    if working == torch.bool and op in _NOT_FOR_BOOL:
        return cast(apply(op, *(_narrowed(x, torch.uint8) for x in operands)), working)
    dtype = torch.bool if op in COMPARISONS else working

    decides = any(isinstance(x, Value) and x.rank and x.dtype == working for x in promoted)
    if op in ("remainder", "fmod") or (op in _WRAP_FIRST and _category(working) == 1):
        promoted = tuple(_narrowed(x, working) for x in promoted)
    elif op in ("mul", "div", *DIVISIONS) and decides and working.is_floating_point:
        promoted = (promoted[0], _as_one_number(promoted[1], working))
    inputs = [_converted(x, torch.bool, False) for x in conditions]
    inputs += [_converted(x, working, decides and op not in LOGICAL) for x in promoted]
    return node(op, inputs, dtype, shape, **params)


def asserted(condition: Value, message: str, culprit: Value | None = None) -> Value:
    """A bool condition, from a node that faults where it is false and then names the culprit."""
    if condition.number:
        return condition
    shape = broadcast(*(x.shape for x in (condition, culprit) if x))
    return node("assert", [condition, culprit], torch.bool, shape, message=message or None)


def concat(parts: Sequence[Value], dim: int) -> Value:
    axis = parts[0].axis(dim) - parts[0].rank
    dtype = reduce(torch.promote_types, (part.dtype for part in parts))
    parts = [cast(part, dtype) for part in [p for p in parts if p.shape[axis] != 0] or parts[:1]]
    if len(parts) == 1:
        return parts[0]
    shape = parts[0].resized(axis, sum(part.shape[axis] for part in parts))
    return node("concat", parts, dtype, shape, dim=axis + len(shape))

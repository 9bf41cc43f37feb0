"""Elementwise ops, on operands that are kept as small as broadcasting allows."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import sympy
import torch

from .._errors import Unsupported
from .formulas import formula_of, joined_formula, with_formula
from .sizes import broadcast
from .values import FORMULA_DTYPES, Number, Operand, Value, arange, full, node, rounded
from .views import expand, reshape, unexpanded

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
LOGICAL = ("logical_and", "logical_or", "logical_not")
DIVISIONS = ("floor_divide", "trunc_divide", "remainder", "fmod")
#: The unary ops that give f32 for integers.
FUNCTIONS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "atanh", "erf", "sigmoid"),
)
#: PyTorch has these for bool, and the library does not.
_NOT_FOR_BOOL = ("abs", "sign", "relu", "neg", "sub", "pow", "clamp", *DIVISIONS)
#: It matters to these whether an integer operand wraps before the op, as in PyTorch, or after it.
_WRAP_FIRST = (*COMPARISONS, *DIVISIONS, "maximum", "minimum", "clamp", "pow")
#: Which sign a zero of their results has is not defined, since it depends on the order of a sum.
_SUMS = ("linear", "matmul", "conv1d", "conv2d", "conv_transpose2d", "attention", "sum", "mean")
#: The second operand with which an op changes nothing.
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1, "logical_and": 1, "logical_or": 0}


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
    if x.uniform is not None:
        return full(x.shape, x.uniform, dtype)
    if x.dtype == torch.float64:
        return _from_f64(x, dtype)
    if dtype == torch.float64:
        return Value("cast", dtype, x.shape, (x,))
    if x.op == "expand":
        return expand(cast(x.source, dtype), x.shape)
    # Nothing is lost on the way from f16 or bf16 to f32.
    if x.op == "cast" and x.dtype == torch.float32 and x.source.dtype.is_floating_point:
        return cast(x.source, dtype)
    value = node("cast", [x], dtype, x.shape, dtype=dtype)
    if isinstance(x.formula, sympy.Expr) and dtype in FORMULA_DTYPES:
        return with_formula(value, sympy.Ne(x.formula, 0) if dtype == torch.bool else x.formula)
    return value


def wide(x: Value) -> Value:
    """In f32, so that an op which is made of several rounds only once."""
    return cast(x, torch.float32)


def _uniform(x: Operand) -> Number | None:
    return x.uniform if isinstance(x, Value) else x


def _is_neutral(op: str, x: Operand, number: Number | None) -> bool:
    """Whether the op leaves x as it is, with this number for its other operand."""
    if number is None or number != _NEUTRAL.get(op):
        return False
    if op not in ("add", "sub") or not isinstance(x, Value) or not x.dtype.is_floating_point:
        return True
    # Adding +0 turns -0 into +0.
    while x.op in ("reshape", "permute", "cast"):
        x = x.source
    return x.op in _SUMS or (math.copysign(1, number) < 0) == (op == "add")


def _shortcut(op: str, operands: Sequence[Operand], dtype: torch.dtype) -> Value | Number | None:
    """The result, but for its type and shape, where no kernel is needed for it."""
    known = [_uniform(x) for x in operands]
    if op == "where" and known[0] is not None:
        return operands[1 if known[0] else 2]
    numbers = [number for number in known if number is not None]
    if len(numbers) == len(known) and op not in DIVISIONS and hasattr(torch, op):
        own = torch.float32 if dtype.is_floating_point and op not in COMPARISONS else dtype
        return getattr(torch, op)(
            *(torch.tensor(rounded(n, own), dtype=own) for n in numbers)
        ).item()
    if op in _NEUTRAL and _is_neutral(op, operands[0], known[1]):
        return operands[0]
    if op in ("add", "mul", "logical_and", "logical_or") and _is_neutral(op, operands[1], known[0]):
        return operands[1]
    return None


def _converted(x: Operand, dtype: torch.dtype, beside_axes: bool) -> Operand:
    """Explicit casts keep the types consistent when a graph is loaded with another dtype."""
    if not isinstance(x, Value):
        return int(x) if isinstance(x, bool) and dtype != torch.bool else x
    if x.rank == 0 and beside_axes and x.dtype != torch.bool:
        if x.uniform is not None:
            return x.uniform
        return wide(x) if x.dtype == torch.float64 else x
    return cast(unexpanded(x), dtype)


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
    if (op == "div" or op in FUNCTIONS) and not working.is_floating_point:
        working = torch.float32
    if working == torch.bool and op in _NOT_FOR_BOOL:
        return cast(apply(op, *(_narrowed(x, torch.uint8) for x in operands)), working)
    dtype = torch.bool if op in COMPARISONS else working
    if not params and (known := _shortcut(op, operands, working)) is not None:
        return expand(as_tensor(known, dtype), shape)

    decides = any(isinstance(x, Value) and x.rank and x.dtype == working for x in promoted)
    if op in ("remainder", "fmod") or (op in _WRAP_FIRST and _category(working) == 1):
        promoted = tuple(_narrowed(x, working) for x in promoted)
    elif op in ("mul", "div", *DIVISIONS) and decides and working.is_floating_point:
        promoted = (promoted[0], _as_one_number(promoted[1], working))
    small = [_converted(x, torch.bool, False) for x in conditions]
    small += [_converted(x, working, decides and op not in LOGICAL) for x in promoted]
    own = broadcast(*(x.shape for x in small if isinstance(x, Value)))
    value = node(op, small, dtype, own, **params)
    if dtype in FORMULA_DTYPES:
        value = with_formula(value, formula_of(op, small))
    return expand(value, shape)


def asserted(condition: Value, message: str, culprit: Value | None = None) -> Value:
    """A bool condition, from a node that faults where it is false and then names the culprit."""
    if condition.uniform:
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
    value = node("concat", parts, dtype, shape, dim=axis + len(shape))
    return with_formula(value, joined_formula(parts, axis))

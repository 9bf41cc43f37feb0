"""Elementwise ops, on operands that are kept as small as broadcasting allows."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import sympy
import torch

from .._errors import Unsupported
from .formulas import formula_of, joined_formula, with_formula
from .sizes import broadcast
from .values import FORMULA_DTYPES, Number, Operand, Value, arange, full, node
from .views import expand, reshape, unexpanded

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
LOGICAL = ("logical_and", "logical_or", "logical_not")
FLOATING = (
    "div",
    "exp",
    "log",
    "sqrt",
    "rsqrt",
    "reciprocal",
    "sin",
    "cos",
    "tanh",
    "erf",
    "sigmoid",
)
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
    op = {sympy.Add: "add", sympy.Mul: "mul", sympy.Pow: "pow"}.get(expression.func)
    op = op or {sympy.Max: "maximum", sympy.Min: "minimum"}.get(expression.func)
    if op is None:
        raise Unsupported(f"the operand {expression}")
    parts = [as_tensor(scalar(part), torch.float32) for part in expression.args]
    return reduce(lambda a, b: apply(op, a, b), parts)


def as_tensor(x: Value | Number, dtype: torch.dtype) -> Value:
    return cast(x, dtype) if isinstance(x, Value) else full([], x, dtype)


def cast(x: Value, dtype: torch.dtype) -> Value:
    if x.dtype == dtype:
        return x
    if x.uniform is not None:
        return full(x.shape, x.uniform, dtype)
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


def _shortcut(op: str, operands: Sequence[Operand], dtype: torch.dtype) -> Value | Number | None:
    """The result, but for its type and shape, where no kernel is needed for it."""
    known = [_uniform(x) for x in operands]
    if op == "where" and known[0] is not None:
        return operands[1 if known[0] else 2]
    if None not in known and hasattr(torch, op):
        exact = torch.float32 if dtype.is_floating_point else dtype
        return getattr(torch, op)(*(torch.tensor(number).to(exact) for number in known)).item()
    if op in _NEUTRAL and known[1] == _NEUTRAL[op]:
        return operands[0]
    if op in ("add", "mul", "logical_and", "logical_or") and known[0] == _NEUTRAL[op]:
        return operands[1]
    return None


def _converted(x: Operand, dtype: torch.dtype, beside_axes: bool) -> Operand:
    """Explicit casts keep the types consistent when a graph is loaded with another dtype."""
    if not isinstance(x, Value):
        return int(x) if isinstance(x, bool) and dtype != torch.bool else x
    if x.rank == 0 and beside_axes and x.dtype != torch.bool:
        return x if x.uniform is None else x.uniform
    return cast(unexpanded(x), dtype)


def _wrapped(x: Operand, dtype: torch.dtype) -> Operand:
    """PyTorch wraps an integer into the promoted type to compare it, and the library does not."""
    return cast(x, dtype) if isinstance(x, Value) else torch.tensor(x).to(dtype).item()


def apply(op: str, *operands: Operand, **params: Any) -> Value:
    """One of the library's elementwise ops, with PyTorch's broadcasting and promotion."""
    shape = broadcast(*(x.shape for x in operands if isinstance(x, Value)))
    conditions, promoted = (operands[:1], operands[1:]) if op == "where" else ((), operands)
    working = torch.bool if op in LOGICAL else result_type(*promoted)
    if op in FLOATING and not working.is_floating_point:
        working = torch.float32
    dtype = torch.bool if op in COMPARISONS else working
    if (known := _shortcut(op, operands, working)) is not None:
        return expand(as_tensor(known, dtype), shape)

    decides = any(isinstance(x, Value) and x.rank and x.dtype == working for x in promoted)
    if op in COMPARISONS and _category(working) == 1:
        promoted = tuple(_wrapped(x, working) for x in promoted)
    small = [_converted(x, torch.bool, False) for x in conditions]
    small += [_converted(x, working, decides and op not in LOGICAL) for x in promoted]
    own = broadcast(*(x.shape for x in small if isinstance(x, Value)))
    value = node(op, small, dtype, own, **params)
    if dtype in FORMULA_DTYPES:
        value = with_formula(value, formula_of(op, small))
    return expand(value, shape)


def concat(parts: Sequence[Value], dim: int) -> Value:
    axis = parts[0].axis(dim) - parts[0].rank
    dtype = reduce(torch.promote_types, (part.dtype for part in parts))
    parts = [cast(part, dtype) for part in [p for p in parts if p.shape[axis] != 0] or parts[:1]]
    if len(parts) == 1:
        return parts[0]
    shape = parts[0].resized(axis, sum(part.shape[axis] for part in parts))
    value = node("concat", parts, dtype, shape, dim=axis + len(shape))
    return with_formula(value, joined_formula(parts, axis))

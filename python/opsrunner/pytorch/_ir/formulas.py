"""Reasoning about values that depend on positions alone.

transformers builds each attention mask from `arange`s, and looks up its positions in a buffer. With
formulas, such a mask turns out to be all true, or causal, and such a look-up to be a view.
"""

import operator
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from .sizes import Size, never_negative, tidy
from .values import POSITION, Operand, Value, arange, full, may_wrap
from .views import along, expand, reshape

_ON_INTEGERS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "eq": sympy.Eq,
    "ne": sympy.Ne,
    "lt": sympy.Lt,
    "le": sympy.Le,
    "gt": sympy.Gt,
    "ge": sympy.Ge,
}
_ON_TRUTHS = {"logical_and": sympy.And, "logical_or": sympy.Or, "logical_not": sympy.Not}


def formula_of(op: str, operands: Sequence[Operand]) -> Any:
    """That of an elementwise op's result, or None."""
    parts = [x.formula if isinstance(x, Value) else x for x in operands]
    if any(part is None or isinstance(part, float) for part in parts):
        return None
    parts = [sympy.sympify(part) for part in parts]
    integers = [isinstance(part, sympy.Expr) for part in parts]
    table = _ON_INTEGERS if all(integers) else {} if any(integers) else _ON_TRUTHS
    return table[op](*parts) if op in table else None


def _linear(formula: Any, rank: int) -> tuple[Size, dict[int, int]] | None:
    """The first element, and the step along each axis where it is not 0."""
    if not isinstance(formula, sympy.Expr):
        return None
    start, steps = sympy.expand(formula), {}
    for axis in range(-rank, 0):
        step = start.coeff(POSITION[axis])
        if step != 0 and step.is_Integer:
            start, steps[axis] = start - step * POSITION[axis], int(step)
    return None if start.has(*POSITION) else (tidy(start), steps)


def _never_negative(formula: Any, shape: Sequence[Size]) -> bool:
    linear = _linear(formula, len(shape))
    if linear is None:
        return False
    start, steps = linear
    return never_negative(start + sum(min(s, 0) * (shape[axis] - 1) for axis, s in steps.items()))


def is_at_least(x: Value, bound: Size) -> bool:
    if x.tensor is not None and isinstance(bound, int):
        return bool((x.tensor >= bound).all())
    return x.formula is not None and _never_negative(x.formula - bound, x.shape)


def is_below(x: Value, bound: Size) -> bool:
    if x.tensor is not None and isinstance(bound, int):
        return bool((x.tensor < bound).all())
    return x.formula is not None and _never_negative(bound - 1 - x.formula, x.shape)


def _margin(formula: Any) -> Any:
    """For an inequality, an integer that is not negative just where it holds."""
    if not getattr(formula, "is_Relational", False) or formula.rel_op in ("==", "!="):
        return None
    return sympy.expand(formula.gts - formula.lts - int(formula.rel_op in ("<", ">")))


def is_causal(mask: Value) -> bool:
    """Whether query i sees the keys up to i."""
    return _margin(mask.formula) == POSITION[-2] - POSITION[-1]


def as_range(x: Value) -> tuple[int | None, Size, int] | None:
    """The axis, start and step of integers that rise or fall along at most one axis."""
    linear = _linear(x.formula, x.rank)
    if linear is None or len(linear[1]) > 1:
        return None
    axis, step = next(iter(linear[1].items()), (None, 1))
    return axis, linear[0], step


def with_formula(x: Value, formula: Any) -> Value:
    """x, or a cheaper way to the same elements."""
    if may_wrap(formula, x.dtype, x.shape):
        return x
    margin = _margin(formula)
    if margin is not None and _never_negative(margin, x.shape):
        formula = sympy.true
    elif margin is not None and _never_negative(-1 - margin, x.shape):
        formula = sympy.false
    x.formula = formula
    if formula is sympy.true or formula is sympy.false:
        return full(x.shape, bool(formula), torch.bool)
    found = as_range(x)
    if found is None:
        return x
    axis, start, step = found
    if axis is None:
        return expand(reshape(arange(1, start, dtype=x.dtype), []), x.shape)
    return expand(along(arange(x.shape[axis], start, step, x.dtype), axis, x.rank), x.shape)


def joined_formula(parts: Sequence[Value], axis: int) -> Any:
    """That of a concatenation along a negative axis, if one formula serves all the parts."""
    if any(not isinstance(part.formula, sympy.Expr) for part in parts):
        return None
    position = POSITION[axis]
    starts = [sum(part.shape[axis] for part in parts[:i]) for i in range(len(parts))]
    pieces = list(zip(parts, starts, strict=True))
    longest, offset = next((piece for piece in pieces if piece[0].shape[axis] != 1), pieces[0])
    formula = longest.formula.subs(position, position - offset)
    for part, start in pieces:
        own = start if part.shape[axis] == 1 else start + position
        if sympy.expand(formula.subs(position, own) - part.formula) != 0:
            return None
    return formula

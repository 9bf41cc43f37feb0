"""Sizes: integers, or SymPy expressions over the names of the dynamic axes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import sympy

from .._errors import Unsupported

Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]


def symbol(name: str) -> Size:
    return sympy.Symbol(name, integer=True, positive=True)


def is_unread(size: Size) -> bool:
    """Whether it is PyTorch's symbol for a number that depends on data, and has no value yet."""
    return isinstance(size, sympy.Symbol) and not size.is_nonnegative


def tidy(size: Size) -> Size:
    """The form in which equal sizes compare equal."""
    if isinstance(size, int):
        return size
    return int(size) if size.is_Integer else sympy.expand(size)


def floor_div(a: Size, b: Size) -> Size:
    return tidy(sympy.floor(sympy.sympify(a) / b))


def product(sizes: Sequence[Size]) -> Size:
    return tidy(sympy.Mul(*sizes))


def never_negative(size: Size) -> bool:
    return bool(sympy.sympify(size).is_nonnegative)


def broadcast(*shapes: Shape) -> Shape:
    """PyTorch has already checked that the shapes agree."""
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis in range(-len(shape), 0):
            if result[axis] == 1:
                result[axis] = shape[axis]
    return tuple(result)


class Scaled(sympy.Function):
    """floor(size * factor / divisor), with each step rounded to a double: 90 * 0.7 gives 62."""

    is_integer = True

    @classmethod
    def eval(cls, size: Any, factor: Any, divisor: Any) -> Any:
        if not size.is_Integer:
            return None
        return sympy.Integer(math.floor(int(size) * float(factor) / float(divisor)))

    def _eval_is_nonnegative(self) -> bool | None:
        return self.args[0].is_nonnegative or None


def _is_inexact(number: Any) -> bool:
    """Whether it is a float with so many bits that its product with a size is rounded."""
    return bool(number.is_Float) and abs(float(number).as_integer_ratio()[0]) >= 2**20


def _rounded_product(expression: Any, names: Mapping[Any, Size]) -> Size | None:
    """A size times or over a float, as an integer. None unless the float's rounding may matter."""
    rounding = type(expression).__name__
    if rounding not in ("FloorToInt", "CeilToInt", "TruncToInt"):
        return None
    above, divisor = expression.args[0], sympy.S.One
    if type(above).__name__ == "FloatTrueDiv" and above.args[1].is_Number:
        above, divisor = above.args
    factor, rest = above.as_coeff_Mul()
    if not _is_inexact(factor) and not _is_inexact(divisor):
        return None
    size = from_torch(rest, names) * sympy.sign(factor * divisor)
    if not size.is_integer:
        return None

    def floor(own: Size) -> Size:
        return Scaled(own, sympy.Rational(abs(factor)), sympy.Rational(abs(divisor)))

    if rounding == "TruncToInt":
        return floor(sympy.Max(size, 0)) - floor(sympy.Max(-size, 0))
    return floor(size) if rounding == "FloorToInt" else -floor(-size)


# PyTorch has its own classes for these, which are not public.
_FUNCTIONS: dict[str, Any] = {
    "FloorDiv": lambda a, b: sympy.floor(a / b),
    "CleanDiv": lambda a, b: sympy.floor(a / b),
    "Mod": lambda a, b: a - b * sympy.floor(a / b),
    "PythonMod": lambda a, b: a - b * sympy.floor(a / b),
    "IntTrueDiv": lambda a, b: a / b,
    "FloatTrueDiv": lambda a, b: a / b,
    "FloorToInt": sympy.floor,
    "CeilToInt": lambda a: -sympy.floor(-a),
    "TruncToInt": lambda a: sympy.floor(sympy.Max(a, 0)) - sympy.floor(sympy.Max(-a, 0)),
    "ToFloat": lambda a: a,
    "Identity": lambda a: a,
    "FloatPow": sympy.Pow,
    "PowByNatural": sympy.Pow,
    "OpaqueUnaryFn_sqrt": sympy.sqrt,
    "Max": sympy.Max,
    "Min": sympy.Min,
}


def from_torch(expression: Any, names: Mapping[Any, Size]) -> Any:
    """One of PyTorch's expressions or conditions, with `names` put in for its symbols."""
    if expression.is_Symbol:
        return names.get(expression, expression)
    if expression.is_Float:
        return sympy.Rational(repr(float(expression)))
    if not expression.args:
        return expression
    if (size := _rounded_product(expression, names)) is not None:
        return size
    function = _FUNCTIONS.get(type(expression).__name__, expression.func)
    return function(*(from_torch(part, names) for part in expression.args))


def spell(size: Size) -> int | str:
    """A size as a graph file has it."""
    size = sympy.sympify(size)
    if size.is_Integer:
        return int(size)
    if size.is_Symbol:
        return str(size.name)
    if size.is_Add:
        return "+".join(str(spell(term)) for term in size.as_ordered_terms()).replace("+-", "-")
    if size.is_Mul:
        if size.could_extract_minus_sign():
            return f"-{_operand(-size)}"
        return "*".join(_operand(factor) for factor in size.as_ordered_factors())
    if size.is_Pow and size.exp.is_Integer and size.exp > 0:
        return "*".join([_operand(size.base)] * int(size.exp))
    if isinstance(size, sympy.floor):
        return "//".join(map(_operand, sympy.together(size.args[0]).as_numer_denom()))
    if isinstance(size, Scaled):
        numbers = size.args[1:2] if size.args[2] == 1 else size.args[1:]
        return f"scale({spell(size.args[0])},{','.join(repr(float(own)) for own in numbers)})"
    if isinstance(size, sympy.Max | sympy.Min):
        return f"{type(size).__name__.lower()}({','.join(str(spell(a)) for a in size.args)})"
    raise Unsupported(f"a size with {size} in it")


def _operand(size: Size) -> str:
    return str(spell(size)) if size.is_Atom else f"({spell(size)})"


def breach(condition: Any) -> Size:
    """A size that is 0 where the condition holds, and positive elsewhere."""
    condition = sympy.to_nnf(condition, simplify=False)
    if condition in (sympy.true, sympy.false):
        return sympy.Integer(0 if condition else 1)
    if isinstance(condition, sympy.And | sympy.Or):
        join = sympy.Add if isinstance(condition, sympy.And) else sympy.Min
        return join(*map(breach, condition.args))
    if not condition.is_Relational:
        raise Unsupported(f"the condition {condition}")
    above, below = sympy.together(condition.lhs - condition.rhs).as_numer_denom()
    gap = above if below.is_positive else above * below
    if condition.rel_op in ("==", "!="):
        distance = sympy.Max(gap, -gap)
        return distance if condition.rel_op == "==" else sympy.Max(1 - distance, 0)
    return sympy.Max({"<=": gap, "<": gap + 1, ">=": -gap, ">": 1 - gap}[condition.rel_op], 0)

"""Values, and those that are made of nothing."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import sympy
import torch

from .._errors import Unsupported
from .sizes import Scaled, Shape, Size, spell, tidy

MAX_RANK = 8

#: Each type's name in a graph file and in a safetensors file.
DTYPES = {
    torch.float32: ("f32", "F32"),
    torch.float16: ("f16", "F16"),
    torch.bfloat16: ("bf16", "BF16"),
    torch.int8: ("i8", "I8"),
    torch.uint8: ("u8", "U8"),
    torch.int32: ("i32", "I32"),
    torch.int64: ("i64", "I64"),
    torch.bool: ("bool", "BOOL"),
}

#: In a formula, `POSITION[axis]` is an element's index along that axis. Axes are negative: they
#: count from the end, so that broadcasting leaves a formula as it is.
POSITION = [sympy.Dummy(f"i{i}", integer=True, nonnegative=True) for i in range(MAX_RANK)]
FORMULA_DTYPES = (torch.int32, torch.int64, torch.bool)
#: No dynamic size is taken to exceed this, where a formula must not wrap.
_LONGEST_AXIS = 2**30

Number: TypeAlias = bool | int | float
_serials = itertools.count()


@dataclass(eq=False, repr=False)
class Value:
    """An input, a constant, or a node's result.

    One of f64 is never written, and no node takes it. It stands for a number (the op "full"), an
    expression of sizes ("size") or another value ("cast"), so that a cast from it can be exact.
    """

    op: str
    dtype: torch.dtype
    shape: Shape
    inputs: tuple["Operand", ...] = ()
    params: dict[str, Any] = field(default_factory=dict)
    #: Which of the node's results this is, and how many it has.
    result: tuple[int, int] = (0, 1)
    #: That of an input or a constant.
    name: str = ""
    tensor: torch.Tensor | None = None
    #: The path of the module that computes it.
    module: str | None = None
    #: The node of the trace that it comes from.
    origin: torch.fx.Node | None = None
    #: What every element is, if that is known.
    uniform: Number | None = None
    #: Each element as an expression of its POSITION, if it depends on nothing but that and sizes.
    formula: Any = None
    serial: int = field(default_factory=lambda: next(_serials))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def source(self) -> "Value":
        """The first operand."""
        assert isinstance(self.inputs[0], Value)
        return self.inputs[0]

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def resized(self, dim: int, *sizes: Size) -> Shape:
        """The shape with `sizes` in place of one axis."""
        axis = self.axis(dim)
        return (*self.shape[:axis], *map(tidy, sizes), *self.shape[axis + 1 :])


Operand: TypeAlias = Value | Number | None


def _param(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_param(item) for item in value]
    if isinstance(value, torch.dtype):
        return DTYPES[value][0]
    return spell(value) if isinstance(value, sympy.Basic) else value


def node(
    op: str, inputs: Sequence[Operand], dtype: torch.dtype, shape: Sequence[Size], /, **params: Any
) -> Value:
    """The result of one of the library's ops. Parameters that are None are left out."""
    if len(shape) > MAX_RANK:
        raise Unsupported(f"a tensor of more than {MAX_RANK} axes")
    for own in (dtype, *(x.dtype for x in inputs if isinstance(x, Value))):
        if own not in DTYPES:
            raise Unsupported(f"the type {own}")
    given = list(inputs)
    while given and given[-1] is None:
        given.pop()
    spelled = {key: _param(value) for key, value in params.items() if value is not None}
    return Value(op, dtype, tuple(map(tidy, shape)), tuple(given), spelled)


def rounded(number: Number, dtype: torch.dtype) -> Number:
    """What a tensor of this type holds for the number, as the library's `cast` makes it."""
    if dtype == torch.bool:
        return bool(number)
    if dtype.is_floating_point:
        return torch.tensor(float(number), dtype=torch.float64).to(dtype).item()
    whole = 0 if math.isnan(number) else int(min(max(number, -(2**63)), 2**63 - 1))
    return torch.tensor(whole).to(dtype).item()


def full(shape: Sequence[Size], number: Number, dtype: torch.dtype) -> Value:
    number = rounded(number, dtype)
    if dtype == torch.float64:
        value = Value("full", dtype, tuple(map(tidy, shape)))
    else:
        fill_value = int(number) if isinstance(number, bool) else number
        value = node("full", [], dtype, shape, size=shape, fill_value=fill_value, dtype=dtype)
    value.uniform = number
    if dtype in FORMULA_DTYPES:
        value.formula = sympy.sympify(number)
    return value


def _magnitude(formula: Any, places: dict[Any, int]) -> Any:
    """A bound on an integer expression's absolute value."""
    if formula.is_Symbol:
        return places.get(formula, _LONGEST_AXIS)
    if formula.is_Number:
        return abs(formula)
    if formula.is_Pow and formula.exp.is_negative:
        return 1
    parts = [_magnitude(part, places) for part in formula.args]
    if isinstance(formula, Scaled):
        return parts[0] * parts[1] / parts[2]
    if formula.is_Add:
        return sum(parts)
    if isinstance(formula, sympy.Max | sympy.Min):
        return max(parts)
    return parts[0] ** parts[1] if formula.is_Pow else math.prod(parts)


def may_wrap(formula: Any, dtype: torch.dtype, shape: Shape) -> bool:
    """Whether a formula could leave the range of the type. A formula itself never wraps."""
    if dtype == torch.bool or not isinstance(formula, sympy.Expr):
        return False
    static = [axis for axis in range(-len(shape), 0) if isinstance(shape[axis], int)]
    places = {POSITION[axis]: shape[axis] for axis in static}
    return bool(_magnitude(formula, places) > torch.iinfo(dtype).max)


def arange(length: Size, start: Size = 0, step: int = 1, dtype: torch.dtype = torch.int64) -> Value:
    start = tidy(start)
    if length == 1 and isinstance(start, int):
        return full([1], start, dtype)
    end = tidy(start + step * length)
    value = node("arange", [], dtype, [length], start=start, end=end, step=step, dtype=dtype)
    formula = start + step * POSITION[-1] * int(length != 1)
    if dtype in FORMULA_DTYPES and not may_wrap(formula, dtype, value.shape):
        value.formula = formula
    return value


def constant(name: str, tensor: torch.Tensor) -> Value:
    """One that follows a pattern, as buffers of positions and causal masks do, gets a formula."""
    value = Value("constant", tensor.dtype, tuple(tensor.shape), name=name, tensor=tensor)
    if tensor.dtype not in FORMULA_DTYPES or tensor.numel() == 0 or tensor.dim() > MAX_RANK:
        return value
    first = tensor.flatten()[0].item()
    long_axes = [axis for axis in range(-tensor.dim(), 0) if tensor.shape[axis] > 1]
    if bool((tensor == first).all()):
        return full(value.shape, first, tensor.dtype)
    if tensor.dtype == torch.bool:
        if long_axes == [-2, -1] and torch.equal(tensor, torch.ones_like(tensor).tril()):
            value.formula = POSITION[-1] <= POSITION[-2]
    elif len(long_axes) == 1 and bool((tensor.flatten().diff() == 1).all()):
        value.formula = first + POSITION[long_axes[0]]
    return value

"""Values, and those that are made of nothing."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import sympy
import torch

from .._errors import Unsupported
from .sizes import Shape, Size, spell, tidy

MAX_RANK = 8

#: Each type's name in a graph file.
DTYPES = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "bool",
}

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
    #: All results of its node, if that has several.
    results: tuple["Value", ...] = ()
    #: The graphs of an "if" or a "loop".
    bodies: tuple["Body", ...] = ()
    #: That of an input or a constant.
    name: str = ""
    tensor: torch.Tensor | None = None
    #: The path of the module that computes it.
    module: str | None = None
    #: The node of the trace that it comes from.
    origin: torch.fx.Node | None = None
    #: What a "full" holds.
    number: Number | None = None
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


@dataclass
class Body:
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    #: Assertions, and the nodes that read sizes. They run though no output reads them.
    effects: Sequence[Value]


@dataclass
class Complex:
    """A tensor of complex64, which a graph holds as two of f32."""

    real: Value
    imag: Value
    dtype = torch.complex64


def _param(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_param(item) for item in value]
    if isinstance(value, torch.dtype):
        return DTYPES[value]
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


def several(
    op: str,
    inputs: Sequence[Operand],
    types: Sequence[tuple[torch.dtype, Sequence[Size]]],
    /,
    **params: Any,
) -> list[Value]:
    """The results of an op that has one for each of these types and shapes."""
    results = tuple(node(op, inputs, *own, **params) for own in types)
    for value in results:
        value.results = results
    return list(results)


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
    value.number = number
    return value


def arange(length: Size, start: Size = 0, step: int = 1, dtype: torch.dtype = torch.int64) -> Value:
    start = tidy(start)
    end = tidy(start + step * length)
    return node("arange", [], dtype, [length], start=start, end=end, step=step, dtype=dtype)


def constant(name: str, tensor: torch.Tensor) -> Value:
    return Value("constant", tensor.dtype, tuple(tensor.shape), name=name, tensor=tensor)

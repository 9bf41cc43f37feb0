"""Views. An `expand` is moved behind other views, so that whoever can broadcast may drop it."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy

from .sizes import Size, tidy
from .values import POSITION, Value, full, node


def _view(
    op: str, x: Value, shape: Sequence[Size], at: Mapping[int, Any], /, **params: Any
) -> Value:
    """`at` gives the index along each of x's axes, in terms of the result's positions."""
    if x.uniform is not None:
        return full(shape, x.uniform, x.dtype)
    value = node(op, [x], x.dtype, shape, **params)
    if x.formula is not None and at:
        moved = {POSITION[axis - x.rank]: sympy.sympify(index) for axis, index in at.items()}
        single = {POSITION[a]: sympy.S.Zero for a in range(-len(shape), 0) if shape[a] == 1}
        value.formula = x.formula.xreplace(moved).xreplace(single)
    return value


def _long_axes(shape: Sequence[Size]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    shape = tuple(map(tidy, shape))
    if shape == x.shape:
        return x
    if x.op == "reshape":
        return reshape(x.source, shape)
    before, after = _long_axes(x.shape), _long_axes(shape)
    if [x.shape[axis] for axis in before] != [shape[axis] for axis in after]:
        return _view("reshape", x, shape, {}, shape=shape)
    # Only axes of size 1 come or go.
    if x.op == "expand":
        small = list(shape)
        for old, new in zip(before, after, strict=True):
            small[new] = x.source.shape[old]
        return expand(reshape(x.source, small), shape)
    value = _view("reshape", x, shape, {}, shape=shape)
    if x.formula is not None:
        pairs = zip(before, after, strict=True)
        value.formula = x.formula.xreplace(
            {POSITION[old - x.rank]: POSITION[new - len(shape)] for old, new in pairs}
        )
    return value


def with_rank(x: Value, rank: int) -> Value:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def with_axis(x: Value) -> Value:
    """PyTorch takes a tensor of rank 0 for a vector of one element, where an op needs an axis."""
    return with_rank(x, max(x.rank, 1))


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector as one axis of a tensor whose other sizes are 1."""
    return reshape(x, [x.shape[0] if own == axis % rank else 1 for own in range(rank)])


def expand(x: Value, shape: Sequence[Size]) -> Value:
    shape = tuple(map(tidy, shape))
    x = with_rank(x, len(shape))
    # Two expressions for one size need no view.
    if all(own != 1 or size == 1 for own, size in zip(x.shape, shape, strict=True)):
        return x
    value = _view("expand", unexpanded(x), shape, {}, size=shape)
    value.formula = x.formula
    return value


def unexpanded(x: Value) -> Value:
    """The least tensor of the same rank that is known to broadcast to x."""
    if x.uniform is not None:
        return full([1] * x.rank, x.uniform, x.dtype)
    return x.source if x.op == "expand" else x


def permute(x: Value, dims: Sequence[int]) -> Value:
    dims = [x.axis(dim) for dim in dims]
    shape = [x.shape[axis] for axis in dims]
    if dims == sorted(dims):
        return x
    if x.op == "permute":
        return permute(x.source, [x.params["dims"][axis] for axis in dims])
    if x.op == "expand":
        return expand(permute(x.source, dims), shape)
    at = {old: POSITION[new - x.rank] for new, old in enumerate(dims)}
    return _view("permute", x, shape, at, dims=dims)


def transpose(x: Value, dim0: int, dim1: int) -> Value:
    swap = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return permute(x, [swap.get(axis, axis) for axis in range(x.rank)])


def narrow(x: Value, dim: int, start: Size, length: Size, step: int = 1) -> Value:
    """`length` entries, `step` apart. `start` is not negative."""
    axis, start, length = x.axis(dim), tidy(start), tidy(length)
    shape = x.resized(axis, length)
    if start == 0 and step == 1 and shape == x.shape:
        return x
    if x.op == "expand":
        repeats = x.source.shape[axis] == 1 and length != 0
        return expand(x.source if repeats else narrow(x.source, axis, start, length, step), shape)
    at = {axis: start + step * POSITION[axis - x.rank]}
    if step == 1:
        return _view("narrow", x, shape, at, dim=axis, start=start, length=length)
    end = tidy(start + step * length)
    return _view("slice", x, shape, at, dim=axis, start=start, end=end, step=step)


def select(x: Value, dim: int, index: Size) -> Value:
    return reshape(narrow(x, dim, index, 1), x.resized(dim))

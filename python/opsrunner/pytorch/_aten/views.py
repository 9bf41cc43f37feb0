"""Views, and ops that rearrange whole slices."""

from collections.abc import Sequence
from typing import Any

import sympy

from .._errors import Unsupported
from .._nodes.arithmetic import apply, cast, concat
from .._nodes.sizes import Size, floor_div, is_unread, never_negative, tidy
from .._nodes.values import Value, arange, node
from .._nodes.views import along, expand, narrow, permute, reshape, select, transpose, with_rank
from .indexing import index_select
from .table import Result, translates

# The library chooses layouts itself, and nothing is written in place, so no copy is ever needed.
translates("alias", "clone", "detach", "lift_fresh_copy")(lambda x: x)
translates("permute")(permute)
translates("transpose.int")(transpose)
translates("t")(lambda x: transpose(x, 0, -1))
translates("expand")(lambda x, size, out: expand(x, out.shape))
translates("copy")(lambda x, src: expand(cast(src, x.dtype), x.shape))


@translates("view.default", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(x: Value, out: Result, size: Any = None, dim: Any = None) -> Value:
    return reshape(x, out.shape)


def _from_start(index: Size, size: Size) -> Size:
    if never_negative(index):
        return index
    if never_negative(-1 - index):
        return tidy(index + size)
    return index + size * sympy.Min(sympy.Max(-index, 0), 1)


def _slice_start(start: Size | None, size: Size, length: Size) -> Size:
    if start is None or length == 0:
        return 0
    return start if never_negative(start) else tidy(sympy.Max(_from_start(start, size), 0))


@translates("slice.Tensor")
def _slice(x: Value, dim: int, start: Size, end: Size, step: Size, out: Result) -> Value:
    if not isinstance(step, int):
        raise Unsupported("a dynamic step")
    size, length = x.shape[dim], out.shape[dim]
    if is_unread(length):  # PyTorch cannot tell how the bounds lie in a size that depends on data.
        first = sympy.Min(_slice_start(start, size, length), size)
        is_open = end is None or (isinstance(end, int) and end >= 2**62)
        last = size if is_open else sympy.Min(_slice_start(end, size, length), size)
        return narrow(x, dim, first, floor_div(sympy.Max(last - first, 0) + step - 1, step), step)
    return narrow(x, dim, _slice_start(start, x.shape[dim], length), length, step)


@translates("select.int")
def _select(x: Value, dim: int, index: Size) -> Value:
    return select(x, dim, _from_start(index, x.shape[dim]))


@translates("split_with_sizes")
def _split(x: Value, split_sizes: Sequence[Size], dim: int) -> list[Value]:
    return [narrow(x, dim, sum(split_sizes[:i]), size) for i, size in enumerate(split_sizes)]


@translates("cat.default")
def _cat(tensors: Sequence[Value], dim: int, out: Result) -> Value:
    # PyTorch lets an empty vector stand beside tensors of any rank.
    return concat([cast(x, out.dtype) for x in tensors if x.rank == len(out.shape)], dim)


@translates("repeat")
def _repeat(x: Value, repeats: Sequence[Size], out: Result) -> Value:
    x = with_rank(x, len(repeats))
    for axis, count in enumerate(repeats):
        size = x.shape[axis]
        if size == 1:
            x = expand(x, x.resized(axis, count))
        elif count != 1:
            spread = expand(reshape(x, x.resized(axis, 1, size)), x.resized(axis, count, size))
            x = reshape(spread, x.resized(axis, out.shape[axis]))
    return x


@translates("flip")
def _flip(x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.rank else ():
        x = index_select(x, dim, arange(x.shape[dim], x.shape[dim] - 1, -1))
    return x


@translates("roll")
def _roll(x: Value, shifts: Sequence[Size], dims: Sequence[int]) -> Value:
    if not dims:
        return reshape(_roll(reshape(x, [sympy.Mul(*x.shape)]), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        cut = tidy(-shift - size * floor_div(-shift, size))
        x = concat([narrow(x, dim, cut, size - cut), narrow(x, dim, 0, cut)], dim)
    return x


@translates("unfold")
def _unfold(x: Value, dimension: int, size: Size, step: int, out: Result) -> Value:
    if x.rank == 0:
        return reshape(x, out.shape)
    axis = x.axis(dimension)
    starts = along(arange(out.shape[axis], step=step), 0, 2)
    windows = index_select(x, axis, apply("add", starts, arange(size)))
    return permute(windows, [*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1])


@translates("diagonal")
def _diagonal(x: Value, offset: int, dim1: int, dim2: int, out: Result) -> Value:
    axes = [x.axis(dim1), x.axis(dim2)]
    x = permute(x, [axis for axis in range(x.rank) if axis not in axes] + axes)
    rows, columns = x.shape[-2:]
    places = arange(out.shape[-1])
    first = offset if offset >= 0 else -offset * columns
    across = apply("mul", places, reshape(arange(1, columns + 1), []))
    flat = reshape(x, (*x.shape[:-2], rows * columns))
    return index_select(flat, -1, apply("add", across, reshape(arange(1, first), [])))


@translates("slice_scatter")
def _slice_scatter(x: Value, src: Value, dim: int, start: Size, end: Size, step: int) -> Value:
    size, length, src = x.shape[dim], src.shape[dim], cast(src, x.dtype)
    start = _slice_start(start, size, length)
    if step == 1:
        after = narrow(x, dim, start + length, size - start - length)
        return concat([narrow(x, dim, 0, start), src, after], dim)
    places = expand(along(arange(length, start, step), dim, x.rank), src.shape)
    return node("scatter", [x, places, src], x.dtype, x.shape, dim=dim)


@translates("select_scatter")
def _select_scatter(x: Value, src: Value, dim: int, index: Size) -> Value:
    start = _from_start(index, x.shape[dim])
    return _slice_scatter(x, reshape(src, x.resized(dim, 1)), dim, start, None, 1)

"""Views. One that would change nothing makes no node."""

from collections.abc import Sequence

from .sizes import Size, tidy
from .values import Value, node


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    shape = tuple(map(tidy, shape))
    return x if shape == x.shape else node("reshape", [x], x.dtype, shape, shape=shape)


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
    return node("expand", [x], x.dtype, shape, size=shape)


def permute(x: Value, dims: Sequence[int]) -> Value:
    dims = [x.axis(dim) for dim in dims]
    if dims == sorted(dims):
        return x
    return node("permute", [x], x.dtype, [x.shape[axis] for axis in dims], dims=dims)


def transpose(x: Value, dim0: int, dim1: int) -> Value:
    swap = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return permute(x, [swap.get(axis, axis) for axis in range(x.rank)])


def narrow(x: Value, dim: int, start: Size, length: Size, step: int = 1) -> Value:
    """`length` entries, `step` apart. `start` is not negative."""
    axis, start, length = x.axis(dim), tidy(start), tidy(length)
    shape = x.resized(axis, length)
    if step != 1:
        end = tidy(start + step * length)
        return node("slice", [x], x.dtype, shape, dim=axis, start=start, end=end, step=step)
    if start == 0 and shape == x.shape:
        return x
    return node("narrow", [x], x.dtype, shape, dim=axis, start=start, length=length)


def select(x: Value, dim: int, index: Size) -> Value:
    return reshape(narrow(x, dim, index, 1), x.resized(dim))

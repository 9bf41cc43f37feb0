"""Reading and writing by tensors of indices."""

from collections.abc import Sequence
from typing import Any

import torch

from .._errors import Unsupported
from .._nodes.arithmetic import apply, asserted, cast, from_number, scalar
from .._nodes.sizes import Size, broadcast, product
from .._nodes.values import Value, arange, node
from .._nodes.views import expand, permute, reshape, with_axis
from .elementwise import masked_fill
from .table import Result, translates

Indices = Sequence[Value | None]


@translates("index_select")
def _index_select(x: Value, dim: int, index: Value, out: Result) -> Value:
    return reshape(index_select(with_axis(x), dim, index), out.shape)


def index_select(x: Value, dim: int, index: Value) -> Value:
    """The index's axes, however many, take the place of `dim`."""
    axis, shape = x.axis(dim), x.resized(dim, *index.shape)
    if axis == 0 and x.rank == 2 and x.op == "constant":
        return node("embedding", [index, x], x.dtype, shape)
    flat = reshape(index, [product(index.shape)])
    picked = node("index_select", [x, flat], x.dtype, x.resized(axis, *flat.shape), dim=axis)
    return reshape(picked, shape)


@translates("embedding")
def _embedding(weight: Value, indices: Value) -> Value:
    return index_select(weight, 0, indices)


@translates("gather")
def _gather(x: Value, dim: int, index: Value) -> Value:
    operands = [with_axis(x), with_axis(index)]
    return reshape(node("gather", operands, x.dtype, operands[1].shape, dim=dim), index.shape)


@translates("scatter.src", "scatter.value")
def _scatter(x: Value, dim: int, index: Value, src: Any = None, value: Any = None) -> Value:
    if 0 in index.shape:  # It may then have any rank.
        return x
    src = from_number(value, x.dtype) if src is None else src
    operands = [with_axis(x), with_axis(index), src]
    return reshape(node("scatter", operands, x.dtype, operands[0].shape, dim=dim), x.shape)


@translates("one_hot")
def _one_hot(ids: Value, num_classes: Size) -> Value:
    ids = reshape(ids, (*ids.shape, 1))
    hot = apply("eq", ids, arange(num_classes))
    known = apply("logical_and", apply("ge", ids, 0), apply("lt", ids, scalar(num_classes)))
    message = f"one_hot takes ids from 0 to {num_classes - 1}"
    return apply("logical_and", hot, asserted(known, message, ids))


def _from_start(index: Value, size: Size) -> Value:
    """A negative index counts from the end in PyTorch, and is a fault in the library."""
    index = cast(index, torch.int64)
    return apply("where", apply("lt", index, 0), apply("add", index, scalar(size)), index)


def _flat_index(indices: Sequence[Value], sizes: Sequence[Size]) -> Value:
    """The index into several axes that are merged. It is -1, a fault, if any is out of range."""
    places = [_from_start(index, size) for index, size in zip(indices, sizes, strict=True)]
    if len(places) == 1:
        return places[0]
    flat = places[0]
    for place, size in zip(places[1:], sizes[1:], strict=True):
        flat = apply("add", apply("mul", flat, scalar(size)), place)
    for place, size in zip(places, sizes, strict=True):
        within = apply("logical_and", apply("ge", place, 0), apply("lt", place, scalar(size)))
        flat = apply("where", within, flat, -1)
    return flat


class _Indexed:
    """A tensor with its indexed axes moved to the front."""

    def __init__(self, x: Value, indices: Indices) -> None:
        axes = [axis for axis, index in enumerate(indices) if index is not None]
        self.indices = [index for index in indices if index is not None]
        if any(index.dtype in (torch.bool, torch.uint8) for index in self.indices):
            raise Unsupported("a mask as an index, which makes a shape depend on data")
        self.order = axes + [axis for axis in range(x.rank) if axis not in axes]
        self.x = permute(x, self.order)
        self.sizes, self.rest = self.x.shape[: len(axes)], self.x.shape[len(axes) :]
        self.shape = broadcast(*(index.shape for index in self.indices))
        # The indices' axes stand where the indexed ones did, if those were neighbours.
        before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        count, rank = len(self.shape), len(self.shape) + len(self.rest)
        self.placing = [*range(count, count + before), *range(count), *range(count + before, rank)]

    def merged(self) -> tuple[Value, Value]:
        rows = reshape(self.x, (product(self.sizes), *self.rest))
        return rows, expand(_flat_index(self.indices, self.sizes), self.shape)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@translates("index.Tensor", "_unsafe_index.Tensor")
def _index(x: Value, indices: Indices) -> Value:
    indexed = _Indexed(x, indices)
    if len(indexed.indices) == 1:
        axis = indexed.order[0]
        return index_select(x, axis, _from_start(indexed.indices[0], x.shape[axis]))
    rows, index = indexed.merged()
    return permute(index_select(rows, 0, index), indexed.placing)


@translates("index_put")
def _index_put(x: Value, indices: Indices, values: Value) -> Value:
    *before, mask = indices
    if mask and mask.dtype == torch.bool and not any(before) and product(values.shape) == 1:
        aligned = reshape(mask, mask.shape + (1,) * (x.rank - len(before) - mask.rank))
        return masked_fill(x, aligned, reshape(values, []))
    indexed = _Indexed(x, indices)
    rows, index = indexed.merged()
    whole = (*indexed.shape, *indexed.rest)
    values = reshape(values, values.shape[max(values.rank - len(whole), 0) :])
    values = expand(cast(values, x.dtype), [whole[axis] for axis in indexed.placing])
    shape = (product(indexed.shape), *indexed.rest)
    values = reshape(permute(values, _inverse(indexed.placing)), shape)
    index = expand(reshape(index, (shape[0],) + (1,) * len(indexed.rest)), shape)
    written = node("scatter", [rows, index, values], x.dtype, rows.shape, dim=0)
    return permute(reshape(written, indexed.x.shape), _inverse(indexed.order))

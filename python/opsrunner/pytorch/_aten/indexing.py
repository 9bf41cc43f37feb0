"""Reading and writing by tensors of indices."""

import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from .._errors import Unsupported
from .._nodes.arithmetic import apply, asserted, cast, from_number, scalar
from .._nodes.sizes import Size, broadcast, product, tidy
from .._nodes.values import Value, arange, full, node
from .._nodes.views import expand, permute, reshape, with_axis
from .elementwise import masked_fill
from .reductions import reduce, scan, searchsorted
from .table import Reader, Result, translates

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


def scatter_reduce(how: str, x: Value, dim: int, index: Value, src: Value) -> Value:
    """Each place combines its own value with all that name it."""
    if 0 in index.shape:
        return x
    operands = [with_axis(own) for own in (x, index, src)]
    combined = node("scatter_reduce", operands, x.dtype, operands[0].shape, dim=dim, reduce=how)
    return reshape(combined, x.shape)


@translates("scatter_add")
def _scatter_add(x: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter_reduce("sum", x, dim, index, src)


@translates("scatter.reduce", "scatter.value_reduce")
def _scatter_combining(
    x: Value, dim: int, index: Value, reduce: str, src: Any = None, value: Any = None
) -> Value:
    src = expand(from_number(value, x.dtype), index.shape) if src is None else src
    return scatter_reduce("sum" if reduce == "add" else "prod", x, dim, index, src)


@translates("scatter_reduce.two")
def _scatter_reduce(
    x: Value, dim: int, index: Value, src: Value, reduce: str, include_self: bool
) -> Value:
    if not include_self:
        floats = x.dtype.is_floating_point
        bounds = (-math.inf, math.inf) if floats else (False, True)
        if not floats and x.dtype != torch.bool:
            bounds = (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
        neutral = {"prod": 1, "amax": bounds[0], "amin": bounds[1]}.get(reduce, 0)
        x = _scatter(x, dim, index, value=neutral)
    if reduce != "mean":
        return scatter_reduce(reduce, x, dim, index, src)
    counts = full(x.shape, int(include_self), torch.int64)
    counts = scatter_reduce("sum", counts, dim, index, full(index.shape, 1, torch.int64))
    division = "div" if x.dtype.is_floating_point else "floor_divide"
    return apply(division, scatter_reduce("sum", x, dim, index, src), apply("maximum", counts, 1))


def true_places(flags: Value, count: Size) -> Value:
    """The flat indices of the first `count` elements that are true, and then the flags' number."""
    totals = scan("cumsum", reshape(cast(flags, torch.bool), [product(flags.shape)]), 0)
    return searchsorted(totals, arange(count, 1))


def all_true_places(flags: Value, read: Reader) -> Value:
    return true_places(flags, read(reduce("sum", cast(flags, torch.bool))))


def coordinates(flat: Value, shape: Sequence[Size]) -> list[Value]:
    """For each axis of `shape`, the index along it."""
    found: list[Value] = []
    for size in reversed(shape[1:]):
        divisor = scalar(tidy(sympy.Max(size, 1)))
        found.insert(0, apply("remainder", flat, divisor))
        flat = apply("floor_divide", flat, divisor)
    return [flat, *found][: len(shape)]


def _without_masks(indices: Indices, read: Reader) -> Indices:
    plain: list[Value | None] = []
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            plain.append(index)
        elif index.rank == 0:
            raise Unsupported("a mask without axes as an index")
        else:
            plain += coordinates(all_true_places(index, read), index.shape)
    return plain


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
def _index(x: Value, indices: Indices, read: Reader) -> Value:
    indexed = _Indexed(x, _without_masks(indices, read))
    if len(indexed.indices) == 1:
        axis = indexed.order[0]
        return index_select(x, axis, _from_start(indexed.indices[0], x.shape[axis]))
    rows, index = indexed.merged()
    return permute(index_select(rows, 0, index), indexed.placing)


@translates("index_put")
def _index_put(x: Value, indices: Indices, values: Value, accumulate: bool, read: Reader) -> Value:
    *before, mask = indices
    fills = not accumulate and not any(before) and product(values.shape) == 1
    if fills and mask and mask.dtype == torch.bool:
        aligned = reshape(mask, mask.shape + (1,) * (x.rank - len(before) - mask.rank))
        return masked_fill(x, aligned, reshape(values, []))
    indexed = _Indexed(x, _without_masks(indices, read))
    rows, index = indexed.merged()
    whole = (*indexed.shape, *indexed.rest)
    values = reshape(values, values.shape[max(values.rank - len(whole), 0) :])
    values = expand(cast(values, x.dtype), [whole[axis] for axis in indexed.placing])
    shape = (product(indexed.shape), *indexed.rest)
    values = reshape(permute(values, _inverse(indexed.placing)), shape)
    index = expand(reshape(index, (shape[0],) + (1,) * len(indexed.rest)), shape)
    written = (_scatter_add if accumulate else _scatter)(rows, 0, index, values)
    return permute(reshape(written, indexed.x.shape), _inverse(indexed.order))

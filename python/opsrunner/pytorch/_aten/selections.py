"""Ops whose results have sizes that depend on data."""

import torch

from .._errors import Unsupported
from .._nodes.arithmetic import apply, asserted, cast, concat, scalar
from .._nodes.sizes import Size, broadcast, product
from .._nodes.values import Value, arange, full, node
from .._nodes.views import expand, narrow, reshape
from .indexing import all_true_places, coordinates, index_select, scatter_reduce, true_places
from .reductions import reduce, scan, searchsorted, sort
from .table import Reader, translates


def _flat(x: Value) -> Value:
    return reshape(x, [product(x.shape)])


def _rows_of(places: Value, x: Value) -> Value:
    columns = [reshape(own, (*own.shape, 1)) for own in coordinates(places, x.shape)]
    return concat(columns, 1) if columns else full((*places.shape, 0), 0, torch.int64)


@translates("nonzero")
def _nonzero(x: Value, read: Reader) -> Value:
    return _rows_of(all_true_places(x, read), x)


@translates("nonzero_static")
def _nonzero_static(x: Value, size: Size, fill_value: int) -> Value:
    places = true_places(x, size)
    is_found = apply("lt", reshape(places, (size, 1)), scalar(product(x.shape)))
    return apply("where", is_found, _rows_of(places, x), fill_value)


@translates("masked_select")
def _masked_select(x: Value, mask: Value, read: Reader) -> Value:
    shape = broadcast(x.shape, mask.shape)
    return index_select(_flat(expand(x, shape)), 0, all_true_places(expand(mask, shape), read))


@translates("repeat_interleave.Tensor")
def _repeat_interleave(repeats: Value, output_size: Size | None, read: Reader) -> Value:
    valid = asserted(apply("ge", repeats, 0), "repeats must not be negative", repeats)
    repeats = apply("mul", repeats, valid)
    total = read(reduce("sum", repeats)) if output_size is None else output_size
    return searchsorted(scan("cumsum", repeats, 0), arange(total), right=True)


def greatest_or(x: Value, least: int) -> Value:
    """Of a vector that may be empty."""
    return reduce("amax", concat([x, full([1], least, x.dtype)], 0))


@translates("bincount")
def _bincount(x: Value, weights: Value | None, minlength: int, read: Reader) -> Value:
    x = cast(x, torch.int64)
    weights = weights or full(x.shape, 1, torch.int64)
    bins = read(apply("add", greatest_or(x, minlength - 1), 1))
    return scatter_reduce("sum", full([bins], 0, weights.dtype), 0, x, weights)


class Runs:
    """The runs of equal neighbours in a vector."""

    def __init__(self, x: Value, read: Reader) -> None:
        (length,) = x.shape
        places = arange(length)
        before = index_select(x, 0, apply("maximum", apply("sub", places, 1), 0))
        is_first = apply("logical_or", apply("ne", x, before), apply("eq", places, 0))
        count = read(reduce("sum", is_first))
        bounds = true_places(is_first, count + 1)
        self.starts = narrow(bounds, 0, 0, count)
        self.lengths = apply("sub", narrow(bounds, 0, 1, count), self.starts)
        #: For each element, that of its run.
        self.numbers = apply("sub", scan("cumsum", is_first, 0), 1)


def _unique(
    x: Value, sorts: bool, return_inverse: bool, return_counts: bool, read: Reader
) -> list[Value]:
    values, order = sort(_flat(x)) if sorts else (_flat(x), None)
    runs, none = Runs(values, read), full([0], 0, torch.int64)
    inverse = runs.numbers
    if order:
        inverse = node("scatter", [order, order, inverse], torch.int64, order.shape, dim=0)
    return [
        index_select(values, 0, runs.starts),
        reshape(inverse, x.shape) if return_inverse else none,
        runs.lengths if return_counts else none,
    ]


@translates("_unique2")
def _unique_sorted(
    x: Value, sorted: bool, return_inverse: bool, return_counts: bool, read: Reader
) -> list[Value]:
    return _unique(x, True, return_inverse, return_counts, read)


@translates("unique_consecutive")
def _unique_consecutive(
    x: Value, return_inverse: bool, return_counts: bool, dim: int | None, read: Reader
) -> list[Value]:
    if dim is not None and x.rank > 1:
        raise Unsupported("whole slices along an axis")
    return _unique(x, False, return_inverse, return_counts, read)

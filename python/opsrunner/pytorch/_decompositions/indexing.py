"""Copies of views, and writes through indices."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .table import decomposes

decomposes("view_copy")(lambda x, size: x.reshape(size).clone())
decomposes("permute_copy")(lambda x, dims: x.permute(dims).clone())
decomposes("narrow_copy")(lambda x, dim, start, length: x.narrow(dim, start, length).clone())
decomposes("unbind_copy.int")(lambda x, dim=0: [own.clone() for own in x.unbind(dim)])


@decomposes("index_fill.int_Scalar", "index_fill.int_Tensor")
def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """PyTorch's own writes in place if `x` is not contiguous, which a trace cannot hold."""
    filled = torch.atleast_1d(x)
    shape = list(filled.shape)
    shape[dim] = index.numel()
    if not isinstance(value, Tensor):
        value = torch.scalar_tensor(value, dtype=x.dtype, device=x.device)
    return filled.index_copy(dim, index, value.to(x).expand(shape)).reshape(x.shape)


@decomposes("index_reduce")
def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    source = torch.atleast_1d(source)
    shape = [-1 if axis == dim % source.dim() else 1 for axis in range(source.dim())]
    index = index.long().reshape(shape).expand_as(source)
    combined = torch.atleast_1d(x).scatter_reduce(
        dim, index, source, reduce, include_self=include_self
    )
    return combined.reshape(x.shape)


@decomposes("put")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).reshape(x.shape)


@decomposes("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A source that is too short is a fault, since a place then lies beyond it."""
    x, mask = torch.broadcast_tensors(x, mask)
    places = mask.flatten().cumsum(0) * mask.flatten()
    values = torch.cat([source.new_zeros(1), source.flatten()]).index_select(0, places)
    return torch.where(mask, values.reshape(x.shape), x)


def _places(x: Tensor) -> Tensor:
    return torch.arange(x.numel()).reshape(x.shape)


@decomposes("diagonal_scatter")
def _diagonal_scatter(x: Tensor, source: Tensor, *where: int) -> Tensor:
    """A write to a diagonal makes this the new `x`, so its axes must lie in the same order."""
    values = _put(x, _places(x).diagonal(*where), source.to(x.dtype))
    return torch.ops.aten.copy(torch.empty_like(x), values)


def _strided_places(x: Tensor, size: Sequence[int], stride: Sequence[int], offset: Any) -> Any:
    """A graph has values and no storage, so the view must lie within a contiguous tensor."""
    last = (offset or 0) + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    if not (
        statically_known_true(x.storage_offset() == 0) and x.is_contiguous() and last < x.numel()
    ):
        return None
    places = torch.full((), offset or 0)
    for count, step in zip(size, stride, strict=True):
        places = places[..., None] + torch.arange(count) * step
    return places


@decomposes("as_strided", "as_strided_copy")
def _as_strided(x: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    places = _strided_places(x, size, stride, storage_offset)
    if places is None:
        return NotImplemented
    return x.flatten().index_select(0, places.flatten()).reshape(size)


@decomposes("as_strided_scatter")
def _as_strided_scatter(
    x: Tensor, source: Tensor, size: Any, stride: Any, storage_offset: Any = None
) -> Any:
    places = _strided_places(x, size, stride, storage_offset)
    return NotImplemented if places is None else _put(x, places, source)


@decomposes("resize")
def _resize(x: Tensor, size: Sequence[int], memory_format: Any = None) -> Any:
    """Growing would give elements that PyTorch leaves open."""
    if memory_format or not x.is_contiguous() or math.prod(size) > x.numel():
        return NotImplemented
    return x.flatten()[: math.prod(size)].reshape(size).clone()

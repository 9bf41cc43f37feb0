"""Order statistics, histograms, distances, and sums of products."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .table import decomposes, in_f32

Pair = tuple[Tensor, ...]


def _ranked(x: Tensor, dim: int, keepdim: bool, rank_in: Any) -> Pair:
    """The entries of the sorted rows that `rank_in` chooses, with their indices."""
    rows = torch.atleast_1d(x).movedim(dim, -1).sort(dim=-1, stable=True)
    found = (own.gather(-1, rank_in(rows.values)).movedim(-1, dim) for own in rows)
    return tuple(own if keepdim and x.dim() else own.squeeze(dim) for own in found)


@decomposes("kthvalue")
def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    return _ranked(
        x, dim, keepdim, lambda rows: torch.full_like(rows[..., :1], k - 1, dtype=torch.int64)
    )


def _median(skips_nan: bool, x: Tensor, dim: int, keepdim: bool = False) -> Pair:
    def middle(rows: Tensor) -> Tensor:
        count = (~rows.isnan()).sum(-1, keepdim=True)
        lower = (count - 1).clamp(min=0) // 2
        return lower if skips_nan else torch.where(count < rows.shape[-1], count, lower)

    return _ranked(x, dim, keepdim, middle)


decomposes("median.dim")(partial(_median, False))
decomposes("nanmedian.dim")(partial(_median, True))
decomposes("median")(lambda x: _median(False, x.flatten(), 0)[0])
decomposes("nanmedian")(lambda x: _median(True, x.flatten(), 0)[0])


@decomposes("mode")
def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    def end_of_longest_run(rows: Tensor) -> Tensor:
        places = torch.arange(rows.shape[-1])
        return (places - torch.searchsorted(rows, rows)).argmax(-1, keepdim=True)

    return _ranked(x, dim, keepdim, end_of_longest_run)


@decomposes("histc")
@in_f32
def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    x = x.flatten()
    low: Any = min if min != max else x.amin() - (x.amin() == x.amax()).float()
    high: Any = max if min != max else x.amax() + (x.amin() == x.amax()).float()
    index = ((x - low) * bins / (high - low)).long().clamp(0, bins - 1)
    return x.new_zeros(bins).scatter_add(0, index, ((x >= low) & (x <= high)).float())


@decomposes("dist")
def _dist(x: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return torch.linalg.vector_norm(x - other, p)


@decomposes("_cdist_forward")
@in_f32
def _cdist(x: Tensor, other: Tensor, p: float, compute_mode: Any = None) -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - other.unsqueeze(-3), p, -1)


@decomposes("_pdist_forward")
@in_f32
def _pdist(x: Tensor, p: float = 2) -> Tensor:
    count = x.shape[0]
    rows, pairs = torch.arange(count), torch.arange(count * (count - 1) // 2)
    starts = rows * (2 * count - rows - 1) // 2
    first = torch.searchsorted(starts, pairs, right=True) - 1
    return torch.linalg.vector_norm(x[first] - x[pairs - starts[first] + first + 1], p, -1)


def _blend(x: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    return alpha * product + (beta * x if beta else 0)


@decomposes("addmv")
@in_f32
def _addmv(x: Tensor, matrix: Tensor, vector: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _blend(x, matrix @ vector, beta, alpha)


@decomposes("addbmm")
@in_f32
def _addbmm(x: Tensor, left: Tensor, right: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _blend(x, left.transpose(0, 1).flatten(1) @ right.flatten(0, 1), beta, alpha)


@decomposes("_trilinear")
def _bilinear(x: Tensor, weight: Tensor, other: Tensor, *axes: Any) -> Any:
    if [list(own) for own in axes[:4]] != [[1, 3], [0], [1, 2], [2, 3]]:
        return NotImplemented
    return (F.linear(other, weight.flatten(0, 1)).unflatten(1, weight.shape[:2]) * x[:, None]).sum(
        2
    )


@decomposes("native_layer_norm")
@in_f32
def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Pair:
    variance, mean = torch.var_mean(x, list(range(-len(shape), 0)), correction=0, keepdim=True)
    return F.layer_norm(x, shape, weight, bias, eps), mean, (variance + eps).rsqrt()


@decomposes("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Pair:
    """The results after the first serve gradients alone."""
    bags = offsets.shape[0] - include_last_offset
    owners = torch.searchsorted(offsets.long(), torch.arange(indices.shape[0]), right=True) - 1
    # One more bag takes the padding, and what lies beyond the last offset.
    owners = owners.masked_fill((indices == padding_idx) | (owners < 0), bags)
    rows = F.embedding(indices, weight).float()
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    totals = rows.new_zeros(bags + 1, weight.shape[1]).scatter_reduce(
        0, owners[:, None].expand_as(rows), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    return totals[:bags].to(weight.dtype), *(offsets.new_zeros(0) for _ in range(3))

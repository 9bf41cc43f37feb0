"""Pools over three axes, the indices of pools, and other ops that go one axis at a time."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .table import decomposes, in_f32

Sizes = Sequence[int]


def _each(given: Sizes, axes: int) -> list[int]:
    return list(given) * axes if len(given) == 1 else list(given)


def _in_two_steps(x: Tensor, pool: Any, *lists: Sizes) -> Tensor:
    """`pool` takes images and a pair from each list. It does the planes, and then the depth."""
    lead, (depth, height, width) = x.shape[:-3], x.shape[-3:]
    planes = pool(x.reshape(-1, 1, height, width), *(own[1:3] for own in lists))
    columns = planes.reshape(-1, 1, depth, planes.shape[2] * planes.shape[3])
    pooled = pool(columns, *([own[0], own[3]] for own in lists))
    return pooled.reshape(*lead, pooled.shape[2], *planes.shape[2:])


def _window(kernel: Sizes, stride: Sizes, padding: Sizes) -> list[list[int]]:
    """Each list ends with the entry that leaves an axis as it is."""
    return [[*_each(kernel, 3), 1], [*_each(stride or kernel, 3), 1], [*_each(padding, 3), 0]]


@decomposes("avg_pool3d")
@in_f32
def _avg_pool3d(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    options = {"count_include_pad": count_include_pad, "divisor_override": divisor_override and 1}
    pool = partial(F.avg_pool2d, ceil_mode=ceil_mode, **options)
    return _in_two_steps(x, pool, *_window(kernel, stride, padding)) / (divisor_override or 1)


@decomposes("_adaptive_avg_pool3d")
@in_f32
def _adaptive_avg_pool3d(x: Tensor, size: Sizes) -> Tensor:
    return _in_two_steps(x, F.adaptive_avg_pool2d, [*size, size[1] * size[2]])


def _places_of_maxima(x: Tensor, windows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """`windows` has, for each of the last axes, the places of each window's taps along it."""
    sizes = x.shape[-len(windows) :]
    places = torch.arange(math.prod(sizes)).reshape(sizes).expand_as(x)
    for axis in range(-1, -len(windows) - 1, -1):
        x, places = (own.movedim(axis, -1)[..., windows[axis]] for own in (x, places))
        x, taps = x.max(-1, keepdim=True)
        x, places = (own[..., 0].movedim(-1, axis) for own in (x, places.gather(-1, taps)))
    return x, places


def _sliding(size: int, count: int, taps: int, stride: int, padding: int, dilation: int) -> Tensor:
    """A tap in the padding repeats the window's first."""
    starts = torch.arange(count)[:, None] * stride - padding
    places = starts + torch.arange(taps) * dilation
    first = torch.where(starts < 0, starts % dilation, starts)
    return torch.where((places < 0) | (places >= size), first, places).clamp(max=size - 1)


def _max_pool(
    axes: int,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    """The values come from the library's pool, so the indices cost nothing unless they are read."""
    lists = [_each(own, axes) for own in (kernel, stride or kernel, padding, dilation)]
    pool = partial(torch.ops.aten.max_pool2d.default, ceil_mode=ceil_mode)
    if axes == 2:
        values = pool(x, *lists)
    else:
        values = _in_two_steps(x, pool, *_window(*lists[:3]), [*lists[3], 1])
    windows = list(map(_sliding, x.shape[-axes:], values.shape[-axes:], *lists))
    return values, _places_of_maxima(x, windows)[1]


decomposes("max_pool2d_with_indices")(partial(_max_pool, 2))
decomposes("max_pool3d_with_indices")(partial(_max_pool, 3))


@decomposes("adaptive_max_pool3d")
def _adaptive_max_pool(x: Tensor, size: Sizes) -> tuple[Tensor, Tensor]:
    windows = []
    for length, count in zip(x.shape[-len(size) :], size, strict=True):
        steps = torch.arange(count)[:, None]
        last = ((steps + 1) * length - 1) // max(count, 1)
        taps = torch.arange(length // max(count, 1) + 2)
        windows.append(torch.minimum(steps * length // max(count, 1) + taps, last))
    return _places_of_maxima(x, windows)


@decomposes("conv_transpose3d.input")
def _conv_transpose3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Sizes = (0,),
    output_padding: Sizes = (0,),
    groups: int = 1,
    dilation: Sizes = (1,),
) -> Tensor:
    """For each tap along the depth, a 2-D one whose planes go to where that tap puts them."""
    stride, padding, more, dilation = (
        _each(own, 3) for own in (stride, padding, output_padding, dilation)
    )
    volumes = x if x.dim() == 5 else x[None]
    depth, taps = volumes.shape[2], weight.shape[2]
    length = (depth - 1) * stride[0] + (taps - 1) * dilation[0] - 2 * padding[0] + more[0] + 1
    planes = volumes.transpose(1, 2).flatten(0, 1)
    total: Any = 0 if bias is None else bias.float()[:, None, None]
    for tap in range(taps):
        spread = F.conv_transpose2d(
            planes, weight[:, :, tap], None, stride[1:], padding[1:], more[1:], groups, dilation[1:]
        ).unflatten(0, (volumes.shape[0], depth))
        places = torch.arange(length) + (padding[0] - tap * dilation[0])
        hits = (places % stride[0] == 0) & (places >= 0) & (places < depth * stride[0])
        picked = spread.index_select(1, places // stride[0] * hits).float()
        total = total + torch.where(hits[:, None, None, None], picked, 0)
    result = total.to(spread.dtype).transpose(1, 2)
    return result if x.dim() == 5 else result[0]


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(d: Tensor) -> Tensor:
    outer = ((2.5 - 0.5 * d) * d - 4) * d + 2
    return torch.where(d < 1, (1.5 * d - 2.5) * d * d + 1, outer.masked_fill(d >= 2, 0))


def _antialiased(
    weight_at: Any, x: Tensor, size: Sizes, align_corners: bool, *factors: float | None
) -> Tensor:
    """For each axis, a product with the matrix of its filters."""
    for axis, count, factor in zip((-2, -1), size, (*factors, None, None), strict=False):
        length = x.shape[axis]
        above, below = (length - 1, count - 1) if align_corners else (length, count)
        scale = (
            torch.full((), above) / torch.full((), below).clamp(min=1) * (torch.full((), below) > 0)
        )
        scale = torch.full((), 1 / factor) if factor and not align_corners else scale
        centres = scale * (torch.arange(count)[:, None] + 0.5)
        weights = weight_at(((torch.arange(length) + 0.5 - centres) / scale.clamp(min=1)).abs())
        x = F.linear(x.movedim(axis, -1), weights / weights.sum(1, keepdim=True)).movedim(-1, axis)
    return x


for _op, _filter in {"bilinear": _triangle, "bicubic": _cubic}.items():
    decomposes(f"_upsample_{_op}2d_aa")(in_f32(partial(_antialiased, _filter)))

"""Convolutions, pooling, resizing and padding."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import sympy

from .._errors import Unsupported
from .._nodes.arithmetic import apply, scalar, wide
from .._nodes.sizes import Size, floor_div, never_negative, product, tidy
from .._nodes.values import Value, arange, node, rounded
from .._nodes.views import along, narrow, permute, reshape
from .indexing import index_select
from .reductions import reduce
from .table import Result, translates


def _conv3d(x: Value, weight: Value, bias: Value | None, out: Result, **params: Any) -> Value:
    """One `conv2d`, with the result's depth in the batch and the filters' in the channels."""
    stride, padding, dilation = (params[key][0] for key in ("stride", "padding", "dilation"))
    planar = {key: value[-2:] if key != "groups" else value for key, value in params.items()}
    batch, filters, depth, height, width = out.shape
    taps = weight.shape[2]
    x = _pad(x, [0, 0, 0, 0, padding, padding])
    places = apply("add", along(arange(taps, step=dilation), 0, 2), arange(depth, step=stride))
    planes = permute(index_select(x, 2, places), [0, 3, 1, 2, 4, 5])
    planes = reshape(planes, (batch * depth, x.shape[1] * taps, *x.shape[3:]))
    weight = reshape(weight, (filters, weight.shape[1] * taps, *weight.shape[3:]))
    shape = (batch * depth, filters, height, width)
    result = node("conv2d", [planes, weight, bias], x.dtype, shape, **planar)
    return permute(reshape(result, (batch, depth, filters, height, width)), [0, 2, 1, 3, 4])


@translates("convolution")
def _convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    out: Result,
) -> Value:
    axes = weight.rank - 2
    if not x.dtype.is_floating_point or (transposed and axes > 2):
        raise Unsupported("three transposed axes" if x.dtype.is_floating_point else "integers")
    params = {"stride": stride, "padding": padding, "dilation": dilation}
    if axes == 3:
        return _conv3d(x, weight, bias, out, groups=groups, **params)
    if not transposed:
        return node(f"conv{axes}d", [x, weight, bias], x.dtype, out.shape, groups=groups, **params)
    params["output_padding"] = output_padding
    shape = out.shape
    if axes == 1:
        x, weight = (reshape(own, own.resized(-1, 1, own.shape[-1])) for own in (x, weight))
        params = {key: [int("padding" not in key), *value] for key, value in params.items()}
        shape = (*shape[:-1], 1, shape[-1])
    result = node("conv_transpose2d", [x, weight, bias], x.dtype, shape, groups=groups, **params)
    return reshape(result, out.shape)


def _overlap_add(x: Value, size: Size, dilation: int, padding: int, stride: int) -> Value:
    """Sums `[..., taps, blocks]` into `[..., size]`, each element where its block has its tap."""
    *lead, taps, blocks = x.shape
    firsts = along(arange(taps, -padding, dilation), 0, 2)
    offsets = apply("sub", arange(size), firsts)
    block = apply("floor_divide", offsets, stride)
    inside = apply("logical_and", apply("ge", block, 0), apply("lt", block, scalar(blocks)))
    hit = apply("logical_and", inside, apply("eq", apply("remainder", offsets, stride), 0))
    places = apply("add", apply("mul", along(arange(taps), 0, 2), scalar(blocks)), block)
    # Where no block has a tap, it reads a zero from after the last element.
    flat = _pad(reshape(x, (*lead, taps * blocks)), [0, 1])
    return reduce(
        "sum", index_select(flat, -1, apply("where", hit, places, scalar(taps * blocks))), -2
    )


@translates("col2im")
def _col2im(
    x: Value,
    output_size: Sequence[Size],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
    out: Result,
) -> Value:
    size = out.shape[-2:]
    spans = [dilation[i] * (kernel_size[i] - 1) + 1 for i in range(2)]
    blocks = [floor_div(size[i] + 2 * padding[i] - spans[i], stride[i]) + 1 for i in range(2)]
    x = wide(x) if x.dtype.is_floating_point else x
    x = permute(reshape(x, (product(out.shape[:-2]), *kernel_size, *blocks)), [0, 1, 3, 2, 4])
    rows = _overlap_add(x, size[1], dilation[1], padding[1], stride[1])
    image = _overlap_add(permute(rows, [0, 3, 1, 2]), size[0], dilation[0], padding[0], stride[0])
    return reshape(permute(image, [0, 2, 1]), out.shape)


def _image_op(op: str, x: Value, out: Result, **params: Any) -> Value:
    if not x.dtype.is_floating_point:
        raise Unsupported("integers")
    return node(op, [x], x.dtype, out.shape, **params)


@translates("max_pool2d")
def _max_pool2d(
    x: Value,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    out: Result,
) -> Value:
    window = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
    return _image_op("max_pool2d", x, out, **window, dilation=dilation, ceil_mode=ceil_mode)


@translates("avg_pool2d")
def _avg_pool2d(
    x: Value,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
    out: Result,
) -> Value:
    window = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
    count = {"count_include_pad": count_include_pad, "divisor_override": divisor_override}
    return _image_op("avg_pool2d", x, out, **window, **count, ceil_mode=ceil_mode)


def _adaptive(op: str, x: Value, output_size: Sequence[Size], out: Result) -> Value:
    return x if x.shape == out.shape else _image_op(op, x, out, output_size=out.shape[-2:])


translates("adaptive_avg_pool2d", "_adaptive_avg_pool2d")(partial(_adaptive, "adaptive_avg_pool2d"))
translates("adaptive_max_pool2d")(
    lambda x, output_size, out: [_adaptive("adaptive_max_pool2d", x, output_size, out)]
)


def _interpolate(
    mode: str,
    x: Value,
    output_size: Any,
    scale_factors: Sequence[float] | None,
    out: Result,
    align_corners: bool = False,
) -> Value:
    resize = partial(_image_op, "interpolate", mode=mode, align_corners=align_corners)
    # A factor that is given also places the samples, unless the size's own ratio is the same.
    if scale_factors is None or align_corners or all(float(f).is_integer() for f in scale_factors):
        return resize(x, out, size=out.shape[2:])
    if len(set(scale_factors)) > 1:
        raise Unsupported("scale factors that differ and are not whole")
    return resize(x, out, size=out.shape[2:], scale_factor=scale_factors[0])


@translates("upsample_trilinear3d.vec")
def _trilinear(
    x: Value,
    output_size: Any,
    scale_factors: Sequence[float] | None,
    out: Result,
    align_corners: bool,
) -> Value:
    """One axis after another, each as the height of an image whose width stays."""
    if not x.dtype.is_floating_point:
        raise Unsupported("integers")
    x = wide(x)
    for axis in (4, 3, 2):
        before, after = product(x.shape[:axis]), product(x.shape[axis + 1 :])
        image = reshape(x, (before, 1, x.shape[axis], after))
        resized = Result(x.dtype, (before, 1, out.shape[axis], after))
        factor = None if scale_factors is None or align_corners else scale_factors[axis - 2]
        params = {"size": resized.shape[2:], "scale_factor": factor, "align_corners": align_corners}
        image = _image_op("interpolate", image, resized, mode="bilinear", **params)
        x = reshape(image, x.resized(axis, out.shape[axis]))
    return x


for _op, _mode in {
    "upsample_nearest1d": "nearest",
    "upsample_nearest2d": "nearest",
    "_upsample_nearest_exact1d": "nearest-exact",
    "_upsample_nearest_exact2d": "nearest-exact",
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "bilinear",
    "upsample_bicubic2d": "bicubic",
}.items():
    translates(f"{_op}.vec")(partial(_interpolate, _mode))


def _cut(margin: Size) -> Size:
    return 0 if never_negative(margin) else tidy(sympy.Max(-margin, 0))


@translates("pad", "constant_pad_nd")
def _pad(x: Value, pad: Sequence[Size], mode: str = "constant", value: Any = 0) -> Value:
    value = 0 if value is None else scalar(value)
    if isinstance(value, Value):
        raise Unsupported("a dynamic value")
    margins = list(pad)
    shape = list(x.shape)
    for place in range(0, len(pad), 2):
        axis, (before, after) = -1 - place // 2, pad[place : place + 2]
        shape[axis] += before + after
        left = x.shape[axis] - _cut(before) - _cut(after)
        if never_negative(-1 - left):
            raise Unsupported("cutting more than an axis holds")
        if mode == "circular":  # It wraps round what is left after the cuts.
            x = narrow(x, axis, _cut(before), left)
            margins[place : place + 2] = (tidy(own + _cut(own)) for own in (before, after))
            if any(never_negative(own - left - 1) for own in (before, after)):
                raise Unsupported("wrapping round more than is left of an axis")
    if all(margin == 0 for margin in margins):
        return x
    number = rounded(value, x.dtype)
    number = int(number) if isinstance(number, bool) else number
    return node("pad", [x], x.dtype, shape, pad=margins, mode=mode, value=number)

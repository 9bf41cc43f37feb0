"""Functions of the bits of floats, and special functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .table import decomposes, in_f32


def _ignoring_nan(extreme: Callable[..., Tensor], x: Tensor, other: Tensor) -> Tensor:
    return extreme(torch.where(x.isnan(), other, x), torch.where(other.isnan(), x, other))


decomposes("fmax")(partial(_ignoring_nan, torch.maximum))
decomposes("fmin")(partial(_ignoring_nan, torch.minimum))


@decomposes("round.decimals")
@in_f32
def _round(x: Tensor, decimals: int) -> Tensor:
    unit = 10.0 ** abs(decimals)
    return (x * unit).round() / unit if decimals >= 0 else (x / unit).round() * unit


@decomposes("signbit")
def _signbit(x: Tensor) -> Tensor:
    return (torch.ones_like(x).copysign(x) if x.is_floating_point() else x) < 0


@decomposes("angle")
@in_f32
def _angle(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, (x < 0) * math.pi)


@decomposes("ldexp.Tensor")
@in_f32
def _ldexp(x: Tensor, other: Tensor) -> Tensor:
    return x * other.exp2()


@decomposes("frexp.Tensor")
@in_f32
def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    is_subnormal, is_special = x.abs() < 2.0**-126, (x == 0) | ~x.isfinite()
    bits = torch.where(is_subnormal, x * 2.0**24, x).view(torch.int32)
    exponent = (bits >> 23 & 255) - 126 - 24 * is_subnormal.int()
    mantissa = (bits & ~(255 << 23) | 126 << 23).view(torch.float32)
    return torch.where(is_special, x, mantissa), exponent.masked_fill(is_special, 0)


@decomposes("nextafter")
def _nextafter(x: Tensor, goal: Tensor) -> Any:
    if x.dtype != torch.float32 or goal.dtype != torch.float32:
        return NotImplemented
    start = torch.where(x == 0, x.copysign(goal), x)
    grows = (x == 0) | ((goal > x) == (x > 0))
    moved = (start.view(torch.int32) + 2 * grows.int() - 1).view(torch.float32)
    return torch.where(x == goal, goal, moved).masked_fill(x.isnan() | goal.isnan(), math.nan)


def _series(x: Tensor, ratios: list[float]) -> Tensor:
    """1 + r0 x (1 + r1 x (...))"""
    total: Any = 1
    for ratio in reversed(ratios):
        total = 1 + x * ratio * total
    return total


@decomposes("special_erfcx")
@in_f32
def _erfcx(x: Tensor) -> Tensor:
    far = _series(-0.5 / (x * x), [1, 3, 5, 7, 9]) / (x * math.sqrt(math.pi))
    return torch.where(x < 7, (x * x).exp() * x.erfc(), far)


@decomposes("special_ndtri")
@in_f32
def _ndtri(p: Tensor) -> Tensor:
    """In the tails, where 2 p - 1 has lost p, Newton's method solves for the logarithm."""
    tail = torch.minimum(p, 1 - p)
    x = (-tail.log()).sqrt()
    for _ in range(4):
        scaled = _erfcx(x)
        x = x + ((scaled / 2).log() - x * x - tail.log()) * scaled * (math.sqrt(math.pi) / 2)
    is_far = (tail > 0) & (tail < 0.02)
    return math.sqrt(2) * torch.where(is_far, x.copysign(p - 0.5), (2 * p - 1).erfinv())


def _bessel_i(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    """The power series up to 12, and the asymptotic one beyond."""
    size = x.abs()
    near = _series(x * x / 4, [1 / (k * (k + order)) for k in range(1, 20)]) * (size / 2) ** order
    ratios = [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 8)]
    far = _series(1 / size, ratios) / (2 * math.pi * size).sqrt()
    near, far = (near * (-size).exp(), far) if is_scaled else (near, far * size.exp())
    result = torch.where(size < 12, near, far)
    return result.copysign(x) if order else result


decomposes("i0", "special_modified_bessel_i0")(in_f32(partial(_bessel_i, 0, False)))
decomposes("special_i1", "special_modified_bessel_i1")(in_f32(partial(_bessel_i, 1, False)))
decomposes("special_i0e")(in_f32(partial(_bessel_i, 0, True)))
decomposes("special_i1e")(in_f32(partial(_bessel_i, 1, True)))


@decomposes("special_spherical_bessel_j0")
@in_f32
def _spherical_bessel_j0(x: Tensor) -> Tensor:
    return (x.sin() / x).masked_fill(x == 0, 1).masked_fill(x.isinf(), 0)


def _hurwitz(s: int, q: Tensor) -> Tensor:
    """The sum of (q + k)^-s over all k, for q > 0, by the formula of Euler and Maclaurin."""
    far = q + 10
    rest = far / (s - 1) + 0.5 + s / 12 / far * (1 - (s + 1) * (s + 2) / 60 / (far * far))
    return sum(((q + k) ** -s for k in range(10)), rest * far**-s)


@decomposes("polygamma")
def _polygamma(n: int, x: Tensor) -> Any:
    def derivative(x: Tensor) -> Tensor:
        # The terms below zero are those of a sum that runs the other way.
        fraction = x - x.floor()
        mirrored = (-1) ** (n + 1) * (_hurwitz(n + 1, 1 - fraction) - _hurwitz(n + 1, 1 - x))
        total = _hurwitz(n + 1, torch.where(x < 0, fraction, x)) + torch.where(x < 0, mirrored, 0)
        return (-1) ** (n + 1) * float(math.factorial(n)) * total

    return x.digamma() if n == 0 else in_f32(derivative)(x) if n <= 8 else NotImplemented

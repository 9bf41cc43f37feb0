"""Complex tensors as their two parts. A Fourier transform is a product with its matrix."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .._errors import Unsupported
from .._nodes.arithmetic import apply, as_tensor, concat, function, scalar, wide
from .._nodes.sizes import Size
from .._nodes.values import Complex, Value, constant, full, node
from .._nodes.views import expand, reshape, select, transpose
from .elementwise import add, div, mul, planar, sub
from .table import Reader, Result, translate

#: A longer transform would have a matrix of more than 128 MiB.
_LONGEST = 4096
#: These do the same to each part.
_BY_PARTS = {
    *("alias", "clone", "detach", "lift_fresh_copy", "permute", "transpose", "t", "expand", "view"),
    *("_unsafe_view", "squeeze", "unsqueeze", "slice", "select", "split_with_sizes", "repeat"),
    *("flip", "roll", "unfold", "index", "index_select", "gather", "neg", "sum", "mean", "cumsum"),
    "constant_pad_nd",
}


def _complex(x: Any) -> Complex:
    if isinstance(x, Complex):
        return x
    real, imag = (x.real, x.imag) if isinstance(x, complex) else (scalar(x), 0)
    real = as_tensor(real, torch.float32)
    return Complex(real, full(real.shape, imag, torch.float32))


def _times(x: Any, other: Any) -> Complex:
    if not isinstance(x, Complex | complex):
        x, other = other, x
    a = _complex(x)
    if not isinstance(other, Complex | complex):
        return Complex(mul(a.real, scalar(other)), mul(a.imag, scalar(other)))
    b = _complex(other)
    real = sub(mul(a.real, b.real), mul(a.imag, b.imag))
    return Complex(real, add(mul(a.real, b.imag), mul(a.imag, b.real)))


def _conjugate(x: Complex) -> Complex:
    return Complex(x.real, apply("neg", x.imag))


def _magnitude(x: Complex) -> Value:
    return planar("hypot", x.real, x.imag)


def _over(x: Any, other: Any) -> Complex:
    if isinstance(other, Complex | complex):
        size = _magnitude(_complex(other))
        x, other = _times(x, _conjugate(_over(other, size))), size
    x = _complex(x)
    return Complex(div(x.real, scalar(other)), div(x.imag, scalar(other)))


def _plus(x: Any, other: Any, alpha: Any = 1) -> Complex:
    a, b = _complex(x), _complex(other) if alpha == 1 else _times(_complex(other), alpha)
    return Complex(add(a.real, b.real), add(a.imag, b.imag))


def _polar(size: Value, angle: Value) -> Complex:
    return Complex(mul(size, function("cos", angle)), mul(size, function("sin", angle)))


def _interleaved(x: Complex) -> Value:
    return concat([reshape(part, (*part.shape, 1)) for part in (x.real, x.imag)], -1)


def _joined(parts: Sequence[Any], dim: int = 0) -> Complex:
    own = list(map(_complex, parts))
    return Complex(concat([x.real for x in own], dim), concat([x.imag for x in own], dim))


def _transform(
    x: Value | Complex, axis: int, length: Size, kept: Size, sign: int, scaling: int, to_real: bool
) -> Complex:
    """The first `kept` entries of a transform. With `to_real`, x is one half of a spectrum."""
    parts = [x.real, x.imag] if isinstance(x, Complex) else [wide(x)]
    given = parts[0].shape[axis]
    if not isinstance(length, int) or not isinstance(given, int) or length > _LONGEST:
        raise Unsupported(f"a length that is dynamic, or above {_LONGEST}")
    steps = torch.arange(given, dtype=torch.float64)
    turns = torch.arange(kept)[:, None] * steps % length / length
    gains = torch.where((2 * steps % length == 0) | (not to_real), 1, 2) * (steps < length)
    cosine, sine = (
        own.masked_fill(own.abs() < 1e-12, 0) * gains / length ** (scaling / 2)
        for own in ((2 * math.pi * turns).cos(), sign * (2 * math.pi * turns).sin())
    )
    rows = concat([transpose(part, axis, -1) for part in parts], -1)

    def product(*blocks: torch.Tensor) -> Value:
        matrix = constant(f"fourier_{length}", torch.cat(blocks[: len(parts)], 1).float())
        sums = node("linear", [rows, matrix], torch.float32, rows.resized(-1, kept))
        return transpose(sums, axis, -1)

    return Complex(product(cosine, -sine), product(sine, cosine))


def _fft(x: Complex, dims: Sequence[int], scaling: int, is_forward: bool) -> Complex:
    for axis in dims:
        length = x.real.shape[axis]
        x = _transform(x, axis, length, length, -1 if is_forward else 1, scaling, False)
    return x


def _fft_of_reals(x: Value, dims: Sequence[int], scaling: int, onesided: bool) -> Complex:
    length = x.shape[dims[-1]]
    kept = length // 2 + 1 if onesided else length
    return _fft(_transform(x, dims[-1], length, kept, -1, scaling, False), dims[:-1], scaling, True)


def _fft_to_reals(x: Complex, dims: Sequence[int], scaling: int, length: Size) -> Value:
    x = _fft(x, dims[:-1], scaling, False)
    return _transform(x, dims[-1], length, length, 1, scaling, True).real


_OWN: dict[str, Callable[..., Value | Complex]] = {
    "view_as_real": _interleaved,
    "view_as_complex": lambda x: Complex(select(x, -1, 0), select(x, -1, 1)),
    "complex": Complex,
    "polar": _polar,
    "_conj": _conjugate,
    "_conj_physical": _conjugate,
    "abs": _magnitude,
    "angle": lambda x: planar("atan2", x.imag, x.real),
    "exp": lambda x: _polar(function("exp", x.real), x.imag),
    "mul": _times,
    "div": _over,
    "add": _plus,
    "sub": lambda x, other, alpha=1: _plus(x, other, -alpha),
    "cat": _joined,
    "_fft_c2c": _fft,
    "_fft_r2c": _fft_of_reals,
    "_fft_c2r": _fft_to_reals,
}


def translate_complex(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], out: Result, read: Reader
) -> Any:
    """For an op that takes or gives complex64."""
    name = op.__name__.partition(".")[0]
    if name == "_to_copy":
        result: Any = _complex(args[0])
        return result if out.dtype.is_complex else result.real
    if name in _OWN:
        result = _OWN[name](*args, **kwargs)
        if isinstance(result, Complex):
            result = Complex(expand(result.real, out.shape), expand(result.imag, out.shape))
        return result
    fills_more = name == "constant_pad_nd" and any(args[2:])
    if name not in _BY_PARTS or fills_more or not isinstance(args[0], Complex):
        raise Unsupported("complex numbers")
    real, imag = (
        translate(
            op, tree_map_only(Complex, part, args), kwargs, replace(out, dtype=torch.float32), read
        )
        for part in (lambda x: x.real, lambda x: x.imag)
    )
    return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)

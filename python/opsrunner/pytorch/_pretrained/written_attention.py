"""Attention that an older model writes out, as softmax(q @ k.T * scale + masks) @ v."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import sympy
import torch

from .._aten.table import Result, overridden
from .._nodes.arithmetic import apply, cast
from .._nodes.sizes import symbol
from .._nodes.values import Operand, Value, arange, node
from .._nodes.views import along, expand, reshape, transpose
from .masks import CausalMask

#: A score this low stands for one that is hidden. It is the least of f16.
_HIDDEN = -65504


@dataclass
class _Scores:
    product: Value
    scale: float = 1
    terms: list[Value] = field(default_factory=list)
    #: Of each causal mask.
    windows: list[float] = field(default_factory=list)


def _plain(x: Value) -> Value:
    """Without casts, and without views that only group its matrices in another way."""
    while x.op == "cast" or (x.op == "reshape" and x.source.shape[-2:] == x.shape[-2:]):
        x = x.source
    return x


def _hides(x: Operand) -> bool:
    if isinstance(x, Value):
        x = x.tensor.item() if x.tensor is not None and x.rank == 0 else x.number
    return x is not None and x <= _HIDDEN


def _band(seen: Value) -> int | None:
    """The window of a causal mask that the model keeps as a table, and cuts to its tokens."""
    while seen.op == "narrow" and seen.params["start"] == 0:
        seen = seen.source
    if seen.tensor is None or seen.tensor.numel() != seen.shape[-1] ** 2:
        return None
    table = seen.tensor.reshape(seen.shape[-2:])
    window = int(table[-1].sum())
    return window if torch.equal(table, torch.ones_like(table).tril().triu(1 - window)) else None


def _filled(x: Value) -> tuple[CausalMask, Value] | None:
    """The parts of `bias.masked_fill(mask < -1, lowest)`."""
    if x.op != "where" or x.source.op != "lt" or not _hides(x.inputs[1]):
        return None
    (mask, bound), bias = x.source.inputs, x.inputs[2]
    is_hidden = isinstance(bound, int | float) and _HIDDEN < bound <= 0
    return (
        (mask, bias)
        if is_hidden and isinstance(mask, CausalMask) and isinstance(bias, Value)
        else None
    )


def _scores(x: Operand) -> _Scores | None:
    if not isinstance(x, Value):
        return None
    x = _plain(x)
    if x.op == "matmul":
        return _Scores(x)
    if x.op == "where" and _hides(x.inputs[2]) and (window := _band(x.source)):
        if found := _scores(x.inputs[1]):
            found.windows.append(window)
        return found
    if x.op not in ("add", "mul", "div", "maximum") or x.params:
        return None
    for own, other in (x.inputs, x.inputs[::-1])[: 1 if x.op == "div" else 2]:
        if (found := _scores(own)) is None:
            continue
        if x.op == "add" and isinstance(other, Value):
            if filled := _filled(other):
                found.windows.append(filled[0].window or math.inf)
                other = filled[1]
            if isinstance(mask := _plain(other), CausalMask):
                found.windows.append(mask.window or math.inf)
            elif other.rank == 3 and isinstance(own, Value) and own.rank == 3:
                found.terms.append(other if other.shape[0] == 1 else _by_head(other))
            else:
                found.terms.append(other)
        elif x.op in ("mul", "div") and isinstance(other, int | float) and other > 0:
            factor = other if x.op == "mul" else 1 / other
            found.scale *= factor
            found.terms = [apply("mul", term, factor) for term in found.terms]
        elif x.op != "maximum" or not _hides(other):
            return None
        return found
    return None


def _heads(x: Value) -> Any:
    return sympy.sympify(math.prod(x.shape[:-2])) / symbol("batch")


def _by_head(x: Value) -> Value:
    return reshape(x, (symbol("batch"), _heads(x), *x.shape[-2:]))


def _attention(weights: Value, value: Value, out: Result) -> Value | None:
    softmax = _plain(weights)
    if softmax.op != "softmax" or softmax.axis(softmax.params["dim"]) != softmax.rank - 1:
        return None
    if (scores := _scores(softmax.source)) is None:
        return None
    query, key = scores.product.inputs
    assert isinstance(query, Value) and isinstance(key, Value)
    operands = [query, transpose(key, -1, -2), value]
    heads = [_heads(own) for own in operands]
    if (
        not all(own.is_Integer for own in heads)
        or not _heads(softmax) == heads[0] >= heads[1] == heads[2]
    ):
        return None
    # Some models compute the scores in f32, since they may not fit 16 bits. So does the op.
    operands = [cast(_by_head(own), out.dtype) for own in operands]
    added = reduce(partial(apply, "add"), scores.terms) if scores.terms else None
    window = min(scores.windows, default=math.inf)
    result = node(
        "attention",
        [*operands, None, None, added],
        out.dtype,
        (*operands[0].shape[:3], value.shape[-1]),
        is_causal=bool(scores.windows),
        scale=scores.scale,
        sliding_window=window if window < math.inf else None,
    )
    return reshape(result, out.shape)


@contextmanager
def written_attention() -> Iterator[None]:
    """For a translation. Such models also count their positions as the sums of a mask of ones."""

    def product(
        x: Value, out: Result, other: Value | None = None, mat2: Value | None = None
    ) -> Any:
        given = other or mat2
        assert given is not None
        return _attention(x, given, out) or plain["matmul"](x, out, given)

    def cumsum(x: Value, dim: int, out: Result) -> Any:
        if x.number != 1 or x.rank == 0:
            return plain["cumsum"](x, dim=dim, out=out)
        return expand(along(arange(x.shape[dim], 1), dim, x.rank), x.shape)

    with overridden(matmul=product, bmm=product, cumsum=cumsum) as plain:
        yield

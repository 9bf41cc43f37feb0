"""Scaled dot-product attention, with as little of a mask as will do."""

import math
from functools import reduce

import torch

from .._errors import Unsupported
from .._ir.arithmetic import apply
from .._ir.formulas import is_causal as is_causal_mask
from .._ir.sizes import Size, product
from .._ir.values import Value, arange, node
from .._ir.views import along, expand, reshape, unexpanded, with_rank
from .table import Result, translates


def _conditions(mask: Value) -> list[Value]:
    """Bool masks that together hide what this one does."""
    mask = unexpanded(mask)
    parts = [part for part in mask.inputs if isinstance(part, Value)]
    if mask.op == "logical_and" and len(parts) == 2:
        return _conditions(parts[0]) + _conditions(parts[1])
    return [] if mask.uniform else [mask]


def _with_triangle(mask: Value | None, tokens: Size, slots: Size) -> Value:
    """The mask, which also hides from query i the keys after i."""
    seen = apply("le", arange(slots), along(arange(tokens), 0, 2))
    if mask is None:
        return seen
    if mask.dtype == torch.bool:
        return apply("logical_and", mask, seen)
    return apply("where", seen, mask, -math.inf)


def _unrepeated(x: Value) -> Value:
    """Keys or values before each head was repeated for its group of queries."""
    if x.op != "reshape" or x.source.op != "expand" or x.source.rank != 5:
        return x
    batch, heads, group, slots, size = x.source.shape
    if x.source.source.shape != (batch, heads, 1, slots, size):
        return x
    whole = x.shape == (batch, heads * group, slots, size)
    return reshape(x.source.source, (batch, heads, slots, size)) if whole else x


def _with_four_axes(x: Value, lead: tuple[object, ...]) -> Value:
    """`lead` holds the result's sizes before its heads."""
    x = with_rank(x, len(lead) + 3)
    return reshape(expand(x, (*lead, *x.shape[-3:])), (product(lead), *x.shape[-3:]))


@translates("scaled_dot_product_attention")
def _attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    out: Result,
) -> Value:
    if not isinstance(scale, int | float | None):
        raise Unsupported("a dynamic scale")
    *lead, heads, tokens, size = (1,) * (3 - len(out.shape)) + out.shape
    query, key, value = (_with_four_axes(x, tuple(lead)) for x in (query, key, value))
    query = expand(query, query.resized(1, heads))
    if _unrepeated(key).shape[1] == _unrepeated(value).shape[1]:
        key, value = _unrepeated(key), _unrepeated(value)
    if key.shape[1] != value.shape[1]:
        if 1 not in (key.shape[1], value.shape[1]):
            raise Unsupported("keys and values with different numbers of heads")
        most = key.shape[1] * value.shape[1]
        key, value = (expand(x, x.resized(1, most)) for x in (key, value))
    slots = key.shape[2]

    mask = attn_mask and unexpanded(attn_mask)
    if is_causal and tokens != slots:  # The library aligns the other corner.
        mask, is_causal = _with_triangle(mask, tokens, slots), False
    elif mask and mask.dtype == torch.bool:
        parts = _conditions(mask)
        rest = [part for part in parts if tokens != slots or not is_causal_mask(part)]
        is_causal = is_causal or len(rest) < len(parts)
        mask = reduce(lambda a, b: apply("logical_and", a, b), rest) if rest else None
    elif mask and mask.uniform == 0:
        mask = None
    if mask and mask.rank > 3 and len(lead) > 1:
        mask = _with_four_axes(mask, tuple(lead))

    operands = [query, key, value, None, None, mask]
    shape = (query.shape[0], heads, tokens, size)
    result = node("attention", operands, query.dtype, shape, is_causal=is_causal, scale=scale)
    return reshape(result, out.shape)

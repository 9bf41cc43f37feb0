"""Scaled dot-product attention."""

import math

import torch

from .._errors import Unsupported
from .._nodes.arithmetic import apply
from .._nodes.sizes import Size, product
from .._nodes.values import Value, arange, node
from .._nodes.views import along, expand, reshape, with_rank
from .table import Result, translates


def _with_triangle(mask: Value | None, tokens: Size, slots: Size) -> Value:
    """The mask, which also hides from query i the keys after i."""
    seen = apply("le", arange(slots), along(arange(tokens), 0, 2))
    if mask is None:
        return seen
    if mask.dtype == torch.bool:
        return apply("logical_and", mask, seen)
    return apply("where", seen, mask, -math.inf)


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
    if key.shape[1] != value.shape[1]:
        if 1 not in (key.shape[1], value.shape[1]):
            raise Unsupported("keys and values with different numbers of heads")
        most = key.shape[1] * value.shape[1]
        key, value = (expand(x, x.resized(1, most)) for x in (key, value))
    slots = key.shape[2]

    mask = attn_mask
    if is_causal and tokens != slots:  # The library aligns the other corner.
        mask, is_causal = _with_triangle(mask, tokens, slots), False
    if mask and mask.rank > 3 and len(lead) > 1:
        mask = _with_four_axes(mask, tuple(lead))

    operands = [query, key, value, None, None, mask]
    shape = (query.shape[0], heads, tokens, size)
    result = node("attention", operands, query.dtype, shape, is_causal=is_causal, scale=scale)
    return reshape(result, out.shape)

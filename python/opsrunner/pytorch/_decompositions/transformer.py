"""The fused op of `nn.TransformerEncoderLayer`. An export turns it off, but Dynamo keeps it."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from .table import decomposes

#: The `mask_type` of a mask of [batch, keys].
_KEY_PADDING = 1


@decomposes("_transformer_encoder_layer_fwd")
def _encoder_layer(
    x: Tensor,
    size: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    *others: Any,
) -> Tensor:
    norms, up, down = (others[0:2], others[2:4]), others[4:6], others[6:8]
    mask, mask_type = (*others[8:], None, None)[:2]
    if mask is not None:
        mask = ~(mask[:, None, None] if mask_type == _KEY_PADDING else mask).bool()

    def attend(y: Tensor) -> Any:
        query, key, value = (
            F.linear(y, weight, bias).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        )
        y = F.scaled_dot_product_attention(query, key, value, mask)
        return F.linear(y.transpose(1, 2).flatten(2), out_weight, out_bias)

    def feed_forward(y: Tensor) -> Any:
        y = F.linear(y, *up)
        return F.linear(F.gelu(y) if use_gelu else F.relu(y), *down)

    for part, (scale, shift) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + part(F.layer_norm(x, [size], scale, shift, eps))
        else:
            x = F.layer_norm(x + part(x), [size], scale, shift, eps)
    return x

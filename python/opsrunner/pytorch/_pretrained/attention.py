"""What transformers' attention layers call, as one op."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .._aten.table import Result, translates
from .._errors import refusal
from .._nodes.arithmetic import apply
from .._nodes.values import Value, node
from .._nodes.views import narrow
from .masks import CausalMask

_LIBRARY = torch.library.Library("opsrunner", "FRAGMENT")
_LIBRARY.define(
    "attention(Tensor query, Tensor key, Tensor? value, int value_size, Tensor? mask, Tensor? bias,"
    " Tensor? sinks, float? scale, float? softcap) -> Tensor"
)
_LATENT_PARTS = ("expand_kv", "kv_b_proj", "qk_nope_head_dim", "v_head_dim", "kv_lora_rank")
#: Tensors that layers pass on to attention, and that transformers' eager attention ignores too.
_IGNORED = ("position_ids", "cache_position", "position_embeddings")


@torch.library.register_fake("opsrunner::attention", lib=_LIBRARY)
def _(query: Tensor, key: Tensor, value: Tensor | None, value_size: int, *_: Any) -> Tensor:
    return query.new_empty(*query.shape[:3], value_size)


@translates("opsrunner::attention")
def _attention(
    query: Value,
    key: Value,
    value: Value | None,
    value_size: int,
    mask: Value | None,
    bias: Value | None,
    sinks: Value | None,
    scale: float | None,
    softcap: float | None,
    out: Result,
) -> Value:
    """Without values of their own, the keys' first elements serve."""
    terms = [own for own in (mask, bias) if own and own.number != 0]
    causal = next((own for own in terms if isinstance(own, CausalMask)), None)
    terms = [own for own in terms if own is not causal]
    added = reduce(partial(apply, "add"), terms) if terms else None
    operands = [query, key, value or narrow(key, 3, 0, value_size), None, None, added, None, sinks]
    return node(
        "attention",
        operands,
        out.dtype,
        out.shape,
        is_causal=causal is not None,
        scale=scale,
        sliding_window=causal.window if causal else None,
        softcap=softcap,
    )


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor | None,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    for name, given in others.items():
        if isinstance(given, Tensor) and name not in _IGNORED:
            raise refusal(f"the attention of {type(module).__name__} also takes '{name}'")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    terms = (attention_mask, position_bias, s_aux, scale, softcap)
    if value is not None:
        key, value = key.to(query.dtype), value.to(query.dtype)
        result = torch.ops.opsrunner.attention(query, key, value, value.shape[-1], *terms)
        return result.transpose(1, 2).contiguous(), None

    # The weights that would expand the latent to each head go to the queries and the results.
    plain, rank = module.qk_nope_head_dim, module.kv_lora_rank
    weight = module.kv_b_proj.weight.view(query.shape[1], -1, rank)
    query = torch.cat([query[..., :plain] @ weight[:, :plain], query[..., plain:]], -1)
    result = torch.ops.opsrunner.attention(query, key, None, rank, *terms)
    return (result @ weight[:, plain:].mT).transpose(1, 2).contiguous(), None


def _as_latent(_: object, latent: Tensor, rotated: Tensor) -> tuple[Tensor, None]:
    return torch.cat([latent, rotated], -1), None


def _expands_linearly(module: Any) -> bool:
    """Whether it is latent attention, whose keys and values are as DeepSeek's."""
    if (
        not all(hasattr(module, name) for name in _LATENT_PARTS)
        or module.kv_b_proj.bias is not None
    ):
        return False
    weight = torch.randn(module.kv_b_proj.weight.shape)
    latent, rotated = (
        torch.randn(1, 1, 2, module.kv_lora_rank),
        torch.randn(1, 1, 2, module.qk_rope_head_dim),
    )
    with patch.object(module.kv_b_proj, "forward", lambda x: x @ weight.T):
        key, value = module.expand_kv(latent, rotated)
    plain = module.qk_nope_head_dim
    both = (latent @ weight.T).view(1, 2, -1, plain + module.v_head_dim).transpose(1, 2)
    expected = torch.cat([both[..., :plain], rotated.expand(-1, both.shape[1], -1, -1)], -1)
    return torch.equal(key, expected) and torch.equal(value, both[..., plain:])


@contextmanager
def whole_attention(model: torch.nn.Module) -> Iterator[None]:
    """For a trace. Latent attention keeps its latent as the one head of keys and values."""
    kinds = {type(module): module for module in model.modules()}
    with ExitStack() as stack:
        stack.enter_context(
            patch.object(ALL_ATTENTION_FUNCTIONS, "get_interface", lambda *_: _attend)
        )
        for kind, module in kinds.items():
            if _expands_linearly(module):
                stack.enter_context(patch.object(kind, "expand_kv", _as_latent))
        yield

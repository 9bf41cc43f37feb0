"""transformers' mixtures of experts, through the op that reads each expert in place."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from .._aten.table import Result, translates
from .._nodes.values import Value, node

_LIBRARY = torch.library.Library("opsrunner", "FRAGMENT")
_LIBRARY.define("expert_linear(Tensor x, Tensor weight, Tensor ids, Tensor? bias) -> Tensor")


@torch.library.register_fake("opsrunner::expert_linear", lib=_LIBRARY)
def _(x: Tensor, weight: Tensor, ids: Tensor, bias: Tensor | None) -> Tensor:
    return x.new_empty(*ids.shape, weight.shape[1])


@translates("opsrunner::expert_linear")
def _expert_linear(x: Value, weight: Value, ids: Value, bias: Value | None, out: Result) -> Value:
    return node("expert_linear", [x, weight, ids, bias], out.dtype, out.shape)


def _forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    def linear(x: Tensor, name: str) -> Any:
        weight = getattr(experts, name)
        bias = getattr(experts, f"{name}_bias") if experts.has_bias else None
        weight = weight.mT if experts.is_transposed else weight
        return torch.ops.opsrunner.expert_linear(x, weight, top_k_index, bias)

    if experts.has_gate:
        inner = experts._apply_gate(linear(hidden_states, "gate_up_proj"))
    else:
        inner = experts.act_fn(linear(hidden_states, "up_proj"))
    weighted: Tensor = linear(inner, "down_proj") * top_k_weights.unsqueeze(-1)
    return weighted.sum(1).to(hidden_states.dtype)


def indexed_experts() -> AbstractContextManager[object]:
    """For a trace."""
    return patch.object(ALL_EXPERTS_FUNCTIONS, "get_interface", lambda *_: _forward)

"""Rotary embeddings whose frequencies depend on the length of the sequence."""

import inspect
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from .._errors import refusal


def _by_length(module: Any, short_length: int, x: torch.Tensor, position_ids: torch.Tensor) -> Any:
    plain = inspect.unwrap(type(module).forward)
    short = plain(module, x, position_ids)
    with patch.dict(module._buffers, inv_freq=module.long_inv_freq):
        long = plain(module, x, position_ids)
    # The pass that adds caches reads a range from the number of tokens on as the whole length.
    tokens = position_ids.shape[-1]
    is_long = torch.arange(tokens, 2 * tokens) - torch.arange(tokens) > short_length
    return tuple(torch.where(is_long[:, None], *pair) for pair in zip(long, short, strict=True))


def fix_frequencies(model: torch.nn.Module, limits: list[int]) -> int | None:
    """Gives the length above which LongRoPE changes its frequencies, if the model has that.

    Dynamic scaling changes them with each token beyond a length, which `limits` gets.
    """
    lengths = set()
    module: Any
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)
        kinds = set(kinds.values()) if isinstance(kinds, dict) else {kinds}
        if not hasattr(type(module).forward, "__wrapped__"):
            continue
        if "dynamic" in kinds:
            limits.append(module.original_max_seq_len)
            module.forward = partial(inspect.unwrap(type(module).forward), module)
        if "longrope" in kinds:
            if module.rope_type != "longrope":
                raise refusal(f"{type(module).__name__} has LongRoPE for only some layers")
            length = module.config.rope_parameters["original_max_position_embeddings"]
            long, _ = ROPE_INIT_FUNCTIONS["longrope"](module.config, "cpu", seq_len=length + 1)
            module.register_buffer("long_inv_freq", long, persistent=False)
            module.forward = partial(_by_length, module, length)
            lengths.add(length)
    if len(lengths) > 1:
        raise refusal(f"the layers of {type(model).__name__} have LongRoPE of different lengths")
    return next(iter(lengths), None)

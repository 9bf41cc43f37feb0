"""transformers' masks as what they mean: causal, perhaps with a window, or none at all."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from transformers import masking_utils

from .._aten.table import Result, translates
from .._nodes.arithmetic import apply
from .._nodes.values import Value, arange, full
from .._nodes.views import along, expand, with_rank

_LIBRARY = torch.library.Library("opsrunner", "FRAGMENT")
_LIBRARY.define("causal_mask(Tensor like, int? window, ScalarType dtype) -> Tensor")
#: A mask is tried on the positions below this.
_LONGEST = 1 << 21


@torch.library.register_fake("opsrunner::causal_mask", lib=_LIBRARY)
def _(like: torch.Tensor, window: int | None, dtype: torch.dtype) -> torch.Tensor:
    batch, tokens = like.shape
    return like.new_empty((batch, 1, tokens, tokens), dtype=dtype)


@dataclass(eq=False, repr=False)
class CausalMask(Value):
    """A mask to add, which attention replaces with its parameters."""

    window: int | None = None


@translates("opsrunner::causal_mask")
def _causal_mask(like: Value, window: int | None, out: Result) -> Value:
    positions = arange(like.shape[1])
    distance = apply("sub", along(positions, 2, 4), with_rank(positions, 4))
    seen = apply("ge", distance, 0)
    if window is not None:
        seen = apply("logical_and", seen, apply("lt", distance, window))
    mask = expand(apply("where", seen, full([], 0, out.dtype), -math.inf), out.shape)
    return CausalMask(**vars(mask), window=window)


def _window_of(mask_function: Callable[..., torch.Tensor]) -> int | None:
    """How many keys a query sees, up to its own. None if the mask is of another kind."""
    zero, keys = torch.tensor(0), torch.arange(_LONGEST)
    window = int(mask_function(zero, zero, keys[-1], keys).expand_as(keys).sum())
    for query in (0, 1, window - 1, window, window + 1, 2 * window, 12_345):
        expected = (keys <= query) & (keys > query - window)
        seen = mask_function(zero, zero, torch.tensor(query), keys)
        if query < _LONGEST and not (seen == expected).all():
            return None
    return window


@contextmanager
def plain_masks(limits: list[int]) -> Iterator[None]:
    """For a trace. `limits` gets the numbers of tokens beyond which a mask would be another."""

    def mask(
        batch_size: int, q_length: int, mask_function: Any, dtype: torch.dtype, **others: Any
    ) -> torch.Tensor | None:
        if mask_function is masking_utils.bidirectional_mask_function:
            return None
        try:
            # Another thread computes, where this one would only trace.
            with ThreadPoolExecutor(1) as pool:
                window = pool.submit(_window_of, mask_function).result()
        except Exception:  # It reads traced tensors.
            window = None
        if not window:
            return masking_utils.eager_mask(
                batch_size, q_length, mask_function=mask_function, dtype=dtype, **others
            )
        made: torch.Tensor = torch.ops.opsrunner.causal_mask(
            torch.zeros(batch_size, q_length), window if window < _LONGEST else None, dtype
        )
        return made

    def first_chunk(chunk_size: int, _: object) -> Any:
        limits.append(chunk_size)
        return masking_utils.causal_mask_function

    with (
        patch.dict(masking_utils.AttentionMaskInterface._global_mapping, eager=mask),
        patch.object(masking_utils, "chunked_causal_mask_function", first_chunk),
        patch.object(masking_utils, "find_packed_sequence_indices", lambda _: None),
    ):
        yield

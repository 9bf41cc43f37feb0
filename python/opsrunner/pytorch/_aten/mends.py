"""Stand-ins for parts of PyTorch whose traces differ from what they compute in inference."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch._meta_registrations


def _pooled_size(
    size: Any, taps: Any, before: Any, after: Any, stride: Any, dilation: Any, ceil_mode: bool
) -> Any:
    beyond = after - dilation * (taps - 1) - 1
    if ceil_mode:  # Rounding up adds no window that would start after the input.
        beyond = torch.sym_min(beyond + stride - 1, -1)
    return (size + before + beyond) // stride + 1


def _check_all(condition: torch.Tensor, message: Any = None) -> None:
    words = str(message()) if message else "a torch._check_tensor_all is false"
    torch._assert_async(condition.all(), words)


@contextmanager
def branchless_rules() -> Iterator[None]:
    """For a trace. PyTorch's own rule for `ceil_mode` ties it to the example's size modulo the
    stride, and its `_check_tensor_all` takes a Python bool that it then cannot trace."""
    with (
        patch.object(torch._meta_registrations, "pooling_output_shape_pad_lr", _pooled_size),
        patch.object(torch, "_check_tensor_all", _check_all),
    ):
        yield


def _skipped_tokens(padding: torch.Tensor) -> torch.Tensor:
    """The padding, unless some of it comes before a real token."""
    padding = padding.bool()
    is_misplaced = padding & ((~padding).flip(1).cumsum(1).flip(1) > 0)
    return padding & ~is_misplaced.any()


@contextmanager
def plain_transformers() -> Iterator[None]:
    """Turns off the private fused ops of `nn.Transformer`, and keeps what they compute.

    With them, `nn.TransformerEncoder` skips padding on the right, and gives zeros for it.
    """
    attention, original = torch.backends.mha, torch.nn.TransformerEncoder.forward
    was_fast = attention.get_fastpath_enabled()

    def forward(
        encoder: Any,
        src: Any,
        mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: Any = None,
    ) -> Any:
        padding = src_key_padding_mask
        nests = was_fast and getattr(encoder, "use_nested_tensor", False)
        nests = nests and not encoder.layers[0].training and not torch.is_autocast_enabled()
        if not nests or src.dim() != 3 or mask is not None or padding is None:
            return original(encoder, src, mask, padding, is_causal)

        def zeroed(_: Any, __: Any, output: torch.Tensor) -> torch.Tensor:
            return output.masked_fill(_skipped_tokens(padding)[..., None], 0)

        with encoder.layers[-1].register_forward_hook(zeroed):
            return original(encoder, src, mask, padding, is_causal)

    attention.set_fastpath_enabled(False)
    try:
        with patch.object(torch.nn.TransformerEncoder, "forward", forward):
            yield
    finally:
        attention.set_fastpath_enabled(was_fast)

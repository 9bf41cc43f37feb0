"""Stand-ins for parts of PyTorch whose traces differ from what they compute in inference."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch._meta_registrations
from torch._library.fake_impl import FakeImplCtx
from torch._subclasses import fake_impls
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols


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


def _unique(*args: Any, original: Any = fake_impls._unique, **kwargs: Any) -> Any:
    values, *indices = original(*args, **kwargs)
    return values, *(own.long() for own in indices)


@contextmanager
def branchless_rules() -> Iterator[None]:
    """For a trace. PyTorch's own rule for `ceil_mode` ties it to the example's size modulo the
    stride, its `_check_tensor_all` takes a Python bool that it then cannot trace, and its `unique`
    gives indices of the values' type."""
    with (
        patch.object(torch._meta_registrations, "pooling_output_shape_pad_lr", _pooled_size),
        patch.object(torch, "_check_tensor_all", _check_all),
        patch.object(fake_impls, "_unique", _unique),
        # torchvision's `nms` would promise at least two boxes.
        patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size),
    ):
        yield


def _length(x: Any) -> Any:
    is_tensor = not torch.compiler.is_dynamo_compiling() and torch.is_tensor(x) and x.dim() > 0
    return x.shape[0] if is_tensor and free_unbacked_symbols(x.shape[0]) else len(x)


@contextmanager
def symbolic_lengths(module: torch.nn.Module) -> Iterator[None]:
    """For a trace. In the files that define the module's parts, `len` may depend on data."""
    with ExitStack() as stack:
        for name in {type(part).__module__ for part in module.modules()}:
            file = sys.modules.get(name)
            if file and not name.startswith(("torch.", "opsrunner.")) and not hasattr(file, "len"):
                stack.enter_context(patch.object(file, "len", _length, create=True))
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

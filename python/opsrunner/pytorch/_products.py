"""GEMMs, convolutions and attention in PyTorch on the CPU, for a module and its graph alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

_16_BITS = (torch.float16, torch.bfloat16)
#: A weight is widened in blocks of this many elements, which stay in the cache.
_BLOCK = 1 << 20
#: What a sketch multiplies the parts of an input by. They differ, so that no two can swap unseen.
_MIX = (1.0, -0.7, 1.3, -1.1, 0.6, -1.4, 0.8, -0.9)
#: The least K, and the least number of keys, that a sketch shortens.
_SHORTEST = 256


def in_f32(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Computes in f32 and rounds once, as a GPU does. In 16 bits, a CPU is far slower."""
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    dtype = next((x.dtype for x in tensors if x.dtype in _16_BITS), None)
    if dtype is None:
        return function(*args, **kwargs)
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: x.float() if x.dtype == dtype else x, (args, kwargs)
    )
    return tree_map_only(
        torch.Tensor,
        lambda x: x.to(dtype) if x.dtype == torch.float32 else x,
        function(*args, **kwargs),
    )


def hides_nothing(mask: torch.Tensor | None) -> bool:
    """A module may leave out a mask that its trace has, so a sketch goes by what the mask holds."""
    return mask is None or bool((mask if mask.dtype == torch.bool else mask == 0).all())


@dataclass(frozen=True)
class Products:
    """A sketch does an eighth of the work, and so computes another function than the module's.

    It mixes the eight parts of a long K into one, and attends to every eighth key. A module and a
    graph that feed the same operands to the same products still agree when both are sketched.
    """

    is_sketch: bool = False

    def shortened(
        self, x: torch.Tensor, weight: torch.Tensor, axis: int, weight_axis: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The operands of a product whose K lies along these axes."""
        axis, count = axis % x.dim(), len(_MIX)
        depth, rest = divmod(x.shape[axis], count)
        whole = x.shape[axis] == weight.shape[weight_axis]  # Not so in a grouped convolution.
        fits = whole and rest == 0 and x.shape[axis] >= _SHORTEST and x.is_floating_point()
        if not (self.is_sketch and fits):
            return x, weight
        first, *others = x.split(depth, axis)
        mixed = first.to(torch.float32, copy=True)
        for part, factor in zip(others, _MIX[1:], strict=True):
            mixed.add_(part, alpha=factor)
        return mixed.to(x.dtype), weight.narrow(weight_axis, 0, depth)

    def linear(
        self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        """It makes no whole f32 copy of a 16-bit weight."""
        x, weight = self.shortened(x, weight, -1, 1)
        if x.dtype not in _16_BITS:
            return torch.nn.functional.linear(x, weight, bias)
        result = x.new_empty((*x.shape[:-1], len(weight)))
        wide = x.float()
        step = max(_BLOCK // max(weight.shape[1], 1), 512)
        for start in range(0, len(weight) if result.numel() else 0, step):
            rows = slice(start, start + step)
            shift = None if bias is None else bias[rows].float()
            result[..., rows] = torch.nn.functional.linear(wide, weight[rows].float(), shift)
        return result

    def matmul(self, x: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return in_f32(torch.matmul, *self.shortened(x, other, -1, -min(other.dim(), 2)))

    def convolution(
        self, function: Any, x: torch.Tensor, weight: torch.Tensor, *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        """Not a transposed one."""
        return in_f32(function, *self.shortened(x, weight, 1 - weight.dim(), 1), *args, **kwargs)

    def keys(self, key: torch.Tensor) -> torch.Tensor:
        """The keys or values of an attention whose mask hides nothing."""
        return key[..., :: len(_MIX), :] if self.is_sketch and key.shape[-2] >= _SHORTEST else key

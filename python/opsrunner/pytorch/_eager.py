"""Running PyTorch's ops on the CPU as a reference: quickly in 16 bits, and with defined results."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_aten = torch.ops.aten
_16_BITS = (torch.float16, torch.bfloat16)
#: On most CPUs, these are up to hundreds of times slower in 16 bits than in f32.
_SLOW_IN_16_BITS = {
    *(_aten.mm, _aten.addmm, _aten.bmm, _aten.baddbmm, _aten.addbmm, _aten.mv, _aten.addmv),
    *(_aten.convolution, _aten._scaled_dot_product_flash_attention_for_cpu),
}
_UNINITIALISED = {
    *(_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.empty_permuted),
    *(_aten.new_empty, _aten.new_empty_strided),
}
#: A weight is widened in blocks of this many elements, which stay in the cache.
_BLOCK = 1 << 20
#: The greatest relative change of a perturbed result. In f32 it also stands for the order of sums.
_PERTURBATION = {torch.float32: 2.0**-19, torch.float16: 2.0**-10, torch.bfloat16: 2.0**-7}


def in_f32(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Computes in f32 and rounds once, as a GPU's 16-bit kernels do."""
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


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`in_f32` of `F.linear`, without a whole f32 copy of the weight."""
    result = x.new_empty((*x.shape[:-1], len(weight)))
    wide = x.float()
    step = max(_BLOCK // max(weight.shape[1], 1), 512)
    for start in range(0, len(weight) if result.numel() else 0, step):
        rows = slice(start, start + step)
        shift = None if bias is None else bias[rows].float()
        result[..., rows] = torch.nn.functional.linear(wide, weight[rows].float(), shift)
    return result


def _stably(dim: int = -1, descending: bool = False, stable: object = None) -> dict[str, Any]:
    """The options of a sort that puts equal values in the library's order."""
    return {"dim": dim, "descending": descending, "stable": True}


def _topk(
    x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[torch.Tensor, ...]:
    """PyTorch leaves the order of equal values open. The library's is that of a stable sort."""
    return tuple(own.narrow(dim, 0, k) for own in x.sort(dim=dim, descending=largest, stable=True))


def _product(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if op in (_aten.mm.default, _aten.addmm.default) and not kwargs:
        *bias, x, weight = args
        fits = all(own.shape == weight.shape[1:] for own in bias)
        if fits and x.dtype in _16_BITS and all(own.dtype == x.dtype for own in args):
            return linear(x, weight.t(), *bias)
    return in_f32(op, *args, **kwargs)


class Reference(TorchDispatchMode):
    """With a `seed`, each floating result is perturbed by about its rounding error.

    How far that moves a module's outputs shows how far two correct implementations may differ.
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__()
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view:
            return op(*args, **kwargs)
        if op._schema.is_mutable:
            result = op(*args, **kwargs)
            if self._generator and torch.Tag.pointwise in op.tags:
                tree_map_only(torch.Tensor, lambda x: x.copy_(self._perturbed(x)), result)
            return result
        result = self._computed(op, args, kwargs)
        return tree_map_only(torch.Tensor, self._perturbed, result) if self._generator else result

    def _computed(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op.overloadpacket in _SLOW_IN_16_BITS:
            return _product(op, args, kwargs)
        if op.overloadpacket is _aten.sort:
            op, kwargs = _aten.sort.stable, _stably(*args[1:], **kwargs)
            args = args[:1]
        try:
            result = op(*args, **kwargs)
        except NotImplementedError:  # The CPU lacks some ops in 16 bits.
            return in_f32(op, *args, **kwargs)
        if op is _aten.topk.default and args[0].dim():
            return _topk(*args, **kwargs)
        return result.zero_() if op.overloadpacket in _UNINITIALISED else result

    def _perturbed(self, x: torch.Tensor) -> torch.Tensor:
        if x.dtype not in _PERTURBATION:
            return x
        most = _PERTURBATION[x.dtype]
        factors = torch.empty(x.shape, dtype=torch.float32)
        factors.uniform_(1 - most, 1 + most, generator=self._generator)
        # Small whole numbers and the extremes that masks hold are exact.
        exact = ((x == x.round()) & (x.abs() <= 256)) | (x.abs() > torch.finfo(x.dtype).max / 2)
        return torch.empty_like(x).copy_(x * factors.masked_fill_(exact, 1))

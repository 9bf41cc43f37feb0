"""Running PyTorch's ops on the CPU as a reference: quickly in 16 bits, and with defined results."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from ._products import Products, hides_nothing, in_f32

_aten = torch.ops.aten
_ATTENTION = _aten._scaled_dot_product_flash_attention_for_cpu.default
#: These are sums of a bias and a product, with the product's operands last.
_BIASED = (_aten.addmm.default, _aten.baddbmm.default, _aten.addbmm.default, _aten.addmv.default)
_UNINITIALISED = {
    *(_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.empty_permuted),
    *(_aten.new_empty, _aten.new_empty_strided),
}
#: The greatest relative change of a perturbed result. In f32 it also stands for the order of sums.
_PERTURBATION = {torch.float32: 2.0**-19, torch.float16: 2.0**-10, torch.bfloat16: 2.0**-7}


def _stably(dim: int = -1, descending: bool = False, stable: object = None) -> dict[str, Any]:
    """The options of a sort that puts equal values in the library's order."""
    return {"dim": dim, "descending": descending, "stable": True}


def _topk(
    x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[torch.Tensor, ...]:
    """PyTorch leaves the order of equal values open. The library's is that of a stable sort."""
    return tuple(own.narrow(dim, 0, k) for own in x.sort(dim=dim, descending=largest, stable=True))


def _product(products: Products, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a GEMM, a convolution or an attention, and None for any other op."""
    if op in (_aten.mm.default, _aten.bmm.default, _aten.mv.default, *_BIASED):
        *bias, x, other = args
        if x.dtype != other.dtype or x.shape[-1] != other.shape[-min(other.dim(), 2)]:
            return None  # The op itself words the error.
        plain = not kwargs and all(own.shape == other.shape[1:] for own in bias)
        if plain and x.dim() == other.dim() == 2:
            return products.linear(x, other.t(), *bias)
        return in_f32(op, *bias, *products.shortened(x, other, -1, -min(other.dim(), 2)), **kwargs)
    if op is _aten.convolution.default:
        is_transposed = args[6]
        return in_f32(op, *args) if is_transposed else products.convolution(op, *args)
    if op is _ATTENTION:
        query, key, value, *options = args
        if not any(options) and hides_nothing(kwargs.get("attn_mask")):
            kwargs = {**kwargs, "attn_mask": None}
            key, value = products.keys(key), products.keys(value)
        return in_f32(op, query, key, value, *options, **kwargs)
    return None


class Reference(TorchDispatchMode):
    """With a `seed`, each floating result is perturbed by about its rounding error.

    How far that moves a module's outputs shows how far two correct implementations may differ.
    """

    supports_higher_order_operators = True

    def __init__(self, products: Products, seed: int | None = None) -> None:
        super().__init__()
        self._products = products
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(op, torch._ops.HigherOrderOperator):
            return op(*args, **kwargs)
        if kwargs.get("device") is not None:  # A module may name its GPU.
            kwargs = {**kwargs, "device": torch.device("cpu")}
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
        if (result := _product(self._products, op, args, kwargs)) is not None:
            return result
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

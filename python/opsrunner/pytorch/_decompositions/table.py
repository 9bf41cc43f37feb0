"""The table of decompositions.

Each takes its op's arguments in the schema's order. One that returns `NotImplemented` leaves the op
as it is, to be computed by PyTorch if its operands are constants, and otherwise refused.
"""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_map_only

from .._aten import find

F = TypeVar("F", bound=Callable[..., Any])

_TABLE: dict[Any, Callable[..., Any]] = {}


def decomposes(*names: str) -> Callable[[F], F]:
    """Enters a function for overloads such as `median.dim`. A bare name is the default one."""

    def enter(function: F) -> F:
        for name in names:
            overload = operator.attrgetter(name if "." in name else f"{name}.default")
            _TABLE[overload(torch.ops.aten)] = function
        return function

    return enter


def in_f32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Widens 16 bits and integers, and rounds the floating results to the first operand's type."""

    @wraps(function)
    def widened(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.dtype == torch.float64 or x.is_complex():
            return NotImplemented
        dtype = x.dtype if x.is_floating_point() else torch.float32
        args = tuple(y.float() if torch.is_tensor(y) and y.is_floating_point() else y for y in args)
        results = function(x.float(), *args, **kwargs)
        return tree_map_only(
            torch.Tensor, lambda y: y.to(dtype) if y.is_floating_point() else y, results
        )

    return widened


def decompositions() -> Any:
    """PyTorch's own but for the ops that we translate, and ours."""
    table = torch.export.default_decompositions()
    for op in [op for op in table if find(op)]:
        del table[op]
    aten = torch.ops.aten
    norms = [aten._native_batch_norm_legit_functional, aten._batch_norm_with_update_functional]
    table.update(torch._decomp.get_decompositions(norms))
    table.update(_TABLE)
    return table

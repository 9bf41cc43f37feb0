"""Keeping each tensor's axes in PyTorch's order in memory, while AOTAutograd traces.

A decomposition need not give the strides of its op, and a written tensor takes on those of the
write's functional form. But the caller sees the strides, a `view` needs them, and they decide
whether `contiguous` and `reshape` copy. So a new tensor gets the order of Dynamo's example value,
and a written one gets back the order that it had.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from .examples import (
    calls,
    examples,
    function_of,
    hint,
    is_expanded,
    is_in_place_view,
    long_axes,
    name_of,
    storages,
    tensors,
    writes,
)

#: The in-place views that leave the order of the long axes alone.
_RESHAPES = ("squeeze_", "unsqueeze_", "detach_")
#: A trace takes their results for copies, and so would lose a write to one.
_UNSAFE_VIEWS = {f"unsafe_{own}": own for own in ("chunk", "split", "split_with_sizes")}


def memory_order(tensor: torch.Tensor) -> list[int]:
    """Its axes, the outermost first."""
    strides = list(map(hint, tensor.stride()))
    return sorted(range(tensor.dim()), key=lambda axis: -strides[axis])


def _long_order(tensor: torch.Tensor) -> list[int]:
    """The memory order of the long axes, numbered among themselves. An expansion has none."""
    axes = [] if is_expanded(tensor) else long_axes(tensor)
    return [axes.index(axis) for axis in memory_order(tensor) if axis in axes] if axes else []


def _laid_out(tensor: Any, long_order: list[int]) -> Any:
    """The tensor, or a copy if it lies otherwise."""
    if not isinstance(tensor, FunctionalTensor) or not long_order:
        return tensor
    axes = long_axes(tensor.elem)
    if len(axes) != len(long_order) or _long_order(tensor.elem) == long_order:
        return tensor
    order = list(range(tensor.dim()))
    for axis, place in zip(axes, long_order, strict=True):
        order[axis] = axes[place]
    copy = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    return copy.permute([order.index(axis) for axis in sorted(order)])


def _lay_out_in_place(tensor: FunctionalTensor, long_order: list[int]) -> None:
    """`copy_` would keep the wrong strides. This also reaches the tensor's base and its views."""
    if (copy := _laid_out(tensor, long_order)) is not tensor:
        tensor.replace_(copy.from_functional())
        tensor.commit_update()
        tensor.sync()


def _unshared(tensor: Any, operands: list[FunctionalTensor]) -> Any:
    """The tensor, or a copy if it aliases an operand.

    `slice_scatter` and its like keep their operand's gaps in PyTorch, but not in the trace.
    """
    is_alias = isinstance(tensor, FunctionalTensor) and any(
        torch._C._is_alias_of(tensor.elem, own.elem) for own in operands
    )
    return tensor.clone() if is_alias else tensor


def _changes_order(node: Node) -> bool:
    """As `t_` does. The example has the order after that op, not the one it was made with."""
    return is_in_place_view(node) and name_of(node) not in _RESHAPES


def _is_idle_dropout(node: Node) -> bool:
    """PyTorch then gives the operand itself, where a trace and Dynamo's example have a copy."""
    if node.target not in (torch.dropout, torch.nn.functional.dropout):
        return False
    given = dict(zip(("p", "train"), node.args[1:], strict=False)) | node.kwargs
    return given.get("p") == 0 or given.get("train", given.get("training")) is False


def _keeping(function: Callable[..., Any], orders: dict[int, list[int]]) -> Callable[..., Any]:
    """The function, which then mends what it has made or written.

    Args:
        orders: Those of its new tensors, by their places among its results.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        # Within `vmap` and the like, an op of ours would be transformed too.
        if torch._C._are_functorch_transforms_active():
            return function(*args, **kwargs)
        operands = [own for own in tree_leaves((args, kwargs)) if isinstance(own, FunctionalTensor)]
        before = [(own, writes(own), _long_order(own.elem)) for own in operands]
        result = function(*args, **kwargs)
        for own, count, order in before:
            if writes(own) != count:
                _lay_out_in_place(own, order)
        if not orders:
            return result
        leaves, tree = tree_flatten(result)
        for i, order in orders.items():
            leaves[i] = _unshared(_laid_out(leaves[i], order), operands)
        return tree_unflatten(leaves, tree)

    return call


def keep_layouts(module: GraphModule) -> None:
    """Makes each node of Dynamo's graph mend its tensors, which adds ops only where they differ."""
    changed = [own.all_input_nodes[0] for own in calls(module) if _changes_order(own)]
    unreliable = set(map(id, tensors(*changed)))
    for node in calls(module):
        if _is_idle_dropout(node):
            node.target = lambda input, *args, **kwargs: input
            continue
        if view := _UNSAFE_VIEWS.get(name_of(node)):
            node.op, node.target = "call_function", getattr(torch.ops.aten, view)
            continue
        if not (shared := storages(*node.all_input_nodes)) and not tensors(node):
            continue
        # A view follows its base.
        new = {
            id(own) for own in tensors(node) if StorageWeakRef(own.untyped_storage()) not in shared
        }
        orders = {
            i: _long_order(own) if id(own) not in unreliable and len(long_axes(own)) > 1 else []
            for i, own in enumerate(examples(node))
            if id(own) in new
        }
        node.op, node.target = "call_function", _keeping(function_of(node), orders)
    module.recompile()

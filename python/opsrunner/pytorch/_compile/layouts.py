"""Keeping each tensor's axes in PyTorch's order in memory, while AOTAutograd traces.

A decomposition need not give the strides of its op, and an in-place op takes on those of its
functional form. But the caller sees the strides, a `view` needs them, and they decide whether
`contiguous` and `reshape` copy. Dynamo's example values have PyTorch's.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten


def _hint(number: Any) -> Any:
    return number if isinstance(number, int) else number.node.hint


def memory_order(tensor: torch.Tensor) -> list[int]:
    """Its axes, the outermost first."""
    strides = list(map(_hint, tensor.stride()))
    return sorted(range(tensor.dim()), key=lambda axis: -strides[axis])


def _long_axes(tensor: torch.Tensor) -> list[int]:
    """The part of the memory order that matters. It is empty if a size depends on data."""
    sizes = list(map(_hint, tensor.shape))
    if None in sizes or None in map(_hint, tensor.stride()) or 0 in sizes:
        return []
    return [axis for axis in memory_order(tensor) if sizes[axis] > 1]


def _examples(*nodes: Node) -> list[Any]:
    leaves: list[Any] = tree_leaves([own.meta.get("example_value") for own in nodes])
    return leaves


def _tensors(*nodes: Node) -> list[FakeTensor]:
    found = _examples(*nodes)
    return [own for own in found if type(own) is FakeTensor and own.layout == torch.strided]


def _changes_strides(node: Node) -> bool:
    """As `t_` does. Its example then no longer shows how the tensor was made."""
    name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    return isinstance(packet, torch._ops.OpOverloadPacket) and any(
        torch.Tag.inplace_view in getattr(packet, own).tags for own in packet.overloads()
    )


def _laid_out(tensor: Any, example: FakeTensor, is_operand: bool) -> Any:
    if not isinstance(tensor, FunctionalTensor) or tensor.elem.dim() != example.dim():
        return tensor
    if _long_axes(tensor.elem) == _long_axes(example):
        return tensor
    order = memory_order(example)
    copy = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    copy = copy.permute([order.index(axis) for axis in sorted(order)])
    if not is_operand:
        return copy
    # `copy_` would keep the wrong strides. This also reaches the tensor's base and its views.
    assert isinstance(copy, FunctionalTensor)
    tensor.replace_(copy.from_functional())
    tensor.commit_update()
    tensor.sync()
    return tensor


def _keeping(node: Node, examples: dict[int, tuple[FakeTensor, bool]]) -> Callable[..., Any]:
    """The node's function. `examples` are by the place of a result, and say if it is an operand."""
    target: Any = node.target

    def call(*args: Any, **kwargs: Any) -> Any:
        if isinstance(target, str):
            result = getattr(args[0], target)(*args[1:], **kwargs)
        else:
            result = target(*args, **kwargs)
        leaves, tree = tree_flatten(result)
        for i, known in examples.items():
            leaves[i] = _laid_out(leaves[i], *known)
        return tree_unflatten(leaves, tree)

    return call


def keep_layouts(module: GraphModule) -> None:
    """Makes each node of Dynamo's graph mend its results, which adds ops only where they differ."""
    calls = [own for own in module.graph.nodes if own.op in ("call_function", "call_method")]
    changed = [own.all_input_nodes[0] for own in calls if _changes_strides(own)]
    unreliable = set(map(id, _tensors(*changed)))
    for node in calls:
        operands = _tensors(*node.all_input_nodes)
        storages = {StorageWeakRef(own.untyped_storage()) for own in operands}
        plain = set(map(id, _tensors(node))) - unreliable
        examples = {}
        for i, own in enumerate(_examples(node)):
            if id(own) not in plain or len(_long_axes(own)) < 2:
                continue
            is_operand = any(own is operand for operand in operands)
            # A view follows its base.
            if is_operand or StorageWeakRef(own.untyped_storage()) not in storages:
                examples[i] = own, is_operand
        if examples:
            node.op, node.target = "call_function", _keeping(node, examples)
    module.recompile()

"""What the nodes of Dynamo's graph call, and what their example values say of their tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves


def calls(module: GraphModule) -> list[Node]:
    return [own for own in module.graph.nodes if own.op in ("call_function", "call_method")]


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def function_of(node: Node) -> Callable[..., Any]:
    """A method becomes a function of its object."""
    if callable(target := node.target):
        return target
    return lambda own, *args, **kwargs: getattr(own, target)(*args, **kwargs)


def is_in_place_view(node: Node) -> bool:
    """As `t_` and `squeeze_` are."""
    name = name_of(node)
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    return isinstance(packet, torch._ops.OpOverloadPacket) and any(
        torch.Tag.inplace_view in getattr(packet, own).tags for own in packet.overloads()
    )


def examples(*nodes: Node) -> list[Any]:
    leaves: list[Any] = tree_leaves([own.meta.get("example_value") for own in nodes])
    return leaves


def tensors(*nodes: Node) -> list[FakeTensor]:
    found = examples(*nodes)
    return [own for own in found if type(own) is FakeTensor and own.layout == torch.strided]


def storages(*nodes: Node) -> set[StorageWeakRef]:
    return {StorageWeakRef(own.untyped_storage()) for own in tensors(*nodes)}


def hint(number: Any) -> Any:
    """Its value in this call, or `None` if that depends on data."""
    return number if isinstance(number, int) else number.node.hint


def long_axes(tensor: torch.Tensor) -> list[int]:
    """Those whose strides matter. There are none if a size depends on data."""
    sizes = list(map(hint, tensor.shape))
    if None in sizes or None in map(hint, tensor.stride()) or 0 in sizes:
        return []
    return [axis for axis, size in enumerate(sizes) if size > 1]


def is_expanded(tensor: torch.Tensor) -> bool:
    """A size that depends on data counts as long."""
    sizes, strides = list(map(hint, tensor.shape)), map(hint, tensor.stride())
    return 0 not in sizes and any(
        stride == 0 and size != 1 for size, stride in zip(sizes, strides, strict=True)
    )


def writes(value: Any) -> int:
    """How often the trace has written to its storage."""
    if not isinstance(value, FunctionalTensor):
        return 0
    count: int = torch._functionalize_mutation_counter(value.elem)
    return count

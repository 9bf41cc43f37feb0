"""The programs for which AOTAutograd's trace gives wrong values, whatever backend then runs it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from .examples import (
    calls,
    function_of,
    hint,
    is_expanded,
    is_in_place_view,
    name_of,
    storages,
    tensors,
    writes,
)


class Untraceable(Exception):
    """Its text names what cannot be traced."""


def fill_diagonal(x: torch.Tensor, fill_value: Any, wrap: bool = False) -> torch.Tensor:
    """PyTorch's own uses `as_strided`, with an offset that Dynamo does not guard."""
    first, *others = (
        torch.arange(size, device=x.device).view(-1, *[1] * (x.dim() - axis - 1))
        for axis, size in enumerate(x.shape)
    )
    if wrap:
        first = first % (x.shape[1] + 1)
    mask = first == others[0]
    for own in others[1:]:
        mask = mask & (first == own)
    return x.masked_fill_(mask, fill_value)


def _has_gaps(tensor: torch.Tensor) -> bool:
    """Whether anything lies before, between or after its elements in its storage."""
    room = hint(tensor.untyped_storage().nbytes())
    return room is not None and room != hint(tensor.numel() * tensor.element_size())


def _check_as_strided(module: GraphModule) -> None:
    """A trace has a storage only as the values of the tensor that brought it."""
    partial: set[StorageWeakRef] = set()
    seen: set[StorageWeakRef] = set()
    for node in module.graph.nodes:
        if "as_strided" in name_of(node) and partial & storages(*node.all_input_nodes[:1]):
            raise Untraceable("as_strided on an input that is a slice")
        if any(map(_has_gaps, tensors(node))):
            partial |= storages(node) - seen
        seen |= storages(node)


def _check_scatters(module: GraphModule) -> None:
    """Dynamo predicts an expanded result where PyTorch makes a dense one."""
    for node in calls(module):
        if name_of(node).endswith("_scatter") and any(map(is_expanded, tensors(node))):
            raise Untraceable(f"{name_of(node)} on an expanded tensor")


def _refusing_writes(node: Node) -> Callable[..., Any]:
    function = function_of(node)

    def call(*args: Any, **kwargs: Any) -> Any:
        operand = kwargs.get("out", args[0] if args else None)
        before = writes(operand)
        result = function(*args, **kwargs)
        if writes(operand) != before:
            raise Untraceable("a write to an expanded tensor")
        return result

    call.__name__ = name_of(node)
    return call


def _guard_expansions(module: GraphModule) -> None:
    """A trace passes a write to an expansion on to the base as a sum, as it would a gradient."""
    expansions: set[Node] = set()
    for node in calls(module):
        operand = node.kwargs.get("out", node.args[0] if node.args else None)
        takes_expansion = isinstance(operand, Node) and operand in expansions
        is_view = storages(node) & storages(*node.all_input_nodes)
        if is_view and (takes_expansion or any(map(is_expanded, tensors(node)))):
            expansions.add(node)
        if takes_expansion:
            node.op, node.target = "call_function", _refusing_writes(node)


def _refuse_written(*inputs: torch.Tensor) -> None:
    if any(map(writes, inputs)):
        raise Untraceable("an in-place view op on an input that is also written")


def _guard_in_place_views(module: GraphModule) -> None:
    """AOTAutograd would write such an input back with the offset and the strides of its trace."""
    graph = module.graph
    viewed = storages(*filter(is_in_place_view, calls(module)))
    if inputs := [own for own in graph.find_nodes(op="placeholder") if storages(own) & viewed]:
        with graph.inserting_before(graph.output_node()):
            graph.call_function(_refuse_written, tuple(inputs))


def guard_hazards(module: GraphModule) -> None:
    """Raises `Untraceable`, or makes the trace of Dynamo's graph raise it."""
    _check_as_strided(module)
    _check_scatters(module)
    _guard_in_place_views(module)  # It reads the functions that the next line wraps.
    _guard_expansions(module)
    module.recompile()

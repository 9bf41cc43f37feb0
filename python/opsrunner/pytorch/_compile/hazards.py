"""The programs for which AOTAutograd's trace gives wrong values, whatever backend then runs it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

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


def _is_as_strided(node: Node) -> bool:
    return "as_strided" in name_of(node)


def _targets(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """What a call would write, if it wrote anything."""
    leaves: list[Any] = tree_leaves(kwargs.get("out", args[:1]))
    return leaves


class Hazards:
    """Makes Dynamo's graph note those that only a trace shows.

    The graph itself never raises, since that would skip the nodes that leave autocast and `vmap`.
    """

    def __init__(self, module: GraphModule) -> None:
        self._found: list[str] = []
        # AOTAutograd would write such inputs back with the offsets and the strides of its trace.
        self._watch_inputs(module, is_in_place_view, "an in-place view op")
        self._watch_inputs(module, _is_as_strided, "as_strided")
        for own in module.modules():
            if isinstance(own, GraphModule):
                self._find_lost_layouts(own)
                self._watch_expansions(own)  # Last, since it wraps the nodes' functions.
                own.recompile()

    def check(self) -> None:
        if self._found:
            raise Untraceable(self._found[0])

    def _watch_inputs(self, module: GraphModule, test: Callable[[Node], bool], what: str) -> None:
        def note_writes(*inputs: torch.Tensor) -> None:
            if any(map(writes, inputs)):
                self._found.append(f"{what} on an input that is also written")

        graph = module.graph
        taken = storages(*(own.all_input_nodes[0] for own in calls(module) if test(own)))
        if inputs := [own for own in graph.find_nodes(op="placeholder") if storages(own) & taken]:
            with graph.inserting_before(graph.output_node()):
                graph.call_function(note_writes, tuple(inputs))

    def _find_lost_layouts(self, module: GraphModule) -> None:
        with_gaps: set[StorageWeakRef] = set()
        for node in calls(module):
            # A trace has a new storage only as the values of the tensor that brought it.
            if _is_as_strided(node) and with_gaps & storages(*node.all_input_nodes[:1]):
                self._found.append("as_strided on a result that has gaps")
            if any(map(_has_gaps, tensors(node))):
                with_gaps |= storages(node) - storages(*node.all_input_nodes)
            # Dynamo predicts an expanded result where PyTorch makes a dense one.
            if name_of(node).endswith("_scatter") and any(map(is_expanded, tensors(node))):
                self._found.append(f"{name_of(node)} on an expanded tensor")

    def _watch_expansions(self, module: GraphModule) -> None:
        """A trace passes a write to one on to its base as a sum, as it would a gradient."""
        expansions: set[int] = set()  # The ids of their examples, and of those of their views.
        for node in module.graph.nodes:
            bases = [own for own in tensors(*node.all_input_nodes) if id(own) in expansions]
            if bases and node.op != "output":
                operands = [
                    own for own in _targets(node.args, node.kwargs) if isinstance(own, Node)
                ]
                if expansions.intersection(map(id, tensors(*operands))):
                    node.op, node.target = "call_function", self._noting_writes(node)
            for own in tensors(node):
                if is_expanded(own) or any(torch._C._is_alias_of(own, base) for base in bases):
                    expansions.add(id(own))

    def _noting_writes(self, node: Node) -> Callable[..., Any]:
        function = function_of(node)

        def call(*args: Any, **kwargs: Any) -> Any:
            before = list(map(writes, targets := _targets(args, kwargs)))
            result = function(*args, **kwargs)
            if list(map(writes, targets)) != before:
                self._found.append("a write to an expanded tensor")
            return result

        return call

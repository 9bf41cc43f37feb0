"""Finding the calls of submodules that do the same to tensors of the same shapes, as layers do."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from .examples import is_in_place_view, storages

#: Tracing fewer nodes is as quick as standing in for them.
_LEAST_NODES = 8


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def layout_of(tensor: torch.Tensor) -> str:
    return repr(
        (tensor.dtype, tensor.device, tensor.shape, tensor.stride(), tensor.storage_offset())
    )


def _described(value: Any) -> str | None:
    """None for what is neither a plain tensor nor a size, nor a sequence of those."""
    if type(value) is FakeTensor and value.layout == torch.strided:
        return layout_of(value)
    if isinstance(value, tuple | list):
        parts = list(map(_described, value))
        return None if None in parts else repr(parts)
    return repr(value) if isinstance(value, torch.SymInt | int) else None


def _can_be_remade(value: Any) -> bool:
    """Whether a new tensor of its shape and strides traces as it does."""
    if type(value) is not FakeTensor or value.layout != torch.strided:
        return False
    is_plain = value.constant is None and not value.is_conj() and not value.is_neg()
    return is_plain and repr(value.storage_offset()) == "0"


class Layer:
    """The nodes of one call of a submodule, in a graph of Dynamo's."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes, inside = nodes, set(nodes)
        sources = (own for node in nodes for own in node.all_input_nodes if own not in inside)
        read = list(dict.fromkeys(sources))
        self.sizes = [own for own in read if isinstance(_example(own), torch.SymInt | int)]
        self.inputs = [own for own in read if own not in self.sizes]
        self.outputs = [own for own in nodes if not inside.issuperset(own.users)]

    def signature(self, layouts: dict[Node, str | None]) -> Hashable | None:
        """Layers with equal signatures trace alike. None if nothing can stand in for this one."""
        # Other nodes without a result may change PyTorch's state, as autocast does.
        if any(layouts[own] is None and own.target is not operator.setitem for own in self.nodes):
            return None
        # An opaque op would not change the shape of its input, as `unsqueeze_` does.
        if storages(*filter(is_in_place_view, self.nodes)) & storages(*self.inputs):
            return None
        inputs, outputs = list(map(_example, self.inputs)), list(map(_example, self.outputs))
        if not inputs or not outputs or not all(map(_can_be_remade, inputs + outputs)):
            return None
        read, made = storages(*self.inputs), storages(*self.outputs)
        if len(made - read) < len(outputs) or any(own.requires_grad for own in outputs):
            return None
        # A later write to a view with gaps or overlaps must be traced as one to its base.
        if not all(map(is_non_overlapping_and_dense_or_false, outputs)):
            return None
        places = {own: i for i, own in enumerate([*self.sizes, *self.inputs, *self.nodes])}
        wiring = map_arg([(own.args, own.kwargs) for own in self.nodes], lambda own: {places[own]})
        return (
            tuple((own.op, own.target) for own in self.nodes),
            tuple(layouts[own] for own in places),
            repr(wiring),
            tuple(places[own] for own in self.outputs),
        )


def _calls(nodes: Sequence[Node], depth: int) -> Iterator[list[Node]]:
    """The stretches of nodes that one submodule has made, so many modules deep."""

    def call_of(node: Node) -> object:
        return next(itertools.islice(node.meta.get("nn_module_stack", ()), depth, None), None)

    for call, group in itertools.groupby(nodes, call_of):
        if call is not None and len(stretch := list(group)) >= _LEAST_NODES:
            yield stretch


def repeats(graph: Graph) -> list[list[Layer]]:
    """Each list has layers that trace alike, in order. No two layers share a node."""
    layouts = {own: _described(_example(own)) for own in graph.nodes}
    found: list[list[Layer]] = []
    stretches: list[Sequence[Node]] = [[own for own in graph.nodes if own.op != "placeholder"]]
    depth = 0
    while stretches:
        alike = defaultdict(list)
        for nodes in itertools.chain.from_iterable(_calls(own, depth) for own in stretches):
            layer = Layer(nodes)
            alike[layer.signature(layouts) or layer].append(layer)
        found += [own for own in alike.values() if len(own) > 1]
        stretches, depth = [own[0].nodes for own in alike.values() if len(own) == 1], depth + 1
    return found

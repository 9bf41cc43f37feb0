"""Nodes of a compiled graph that run as one graph of the library."""

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, GraphModule, Node

from .._nodes.sizes import symbol
from .._nodes.values import Value, constant, full
from .._nodes.views import permute
from .._trace import Trace
from .._translate import Translation
from .layouts import memory_order
from .piece_graph import PieceGraph
from .piece_runner import PieceRunner


def example(node: Node) -> Any:
    return node.meta.get("val")


def is_size(node: Node) -> bool:
    return isinstance(example(node), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def is_literal(node: Node) -> bool:
    """Whether it is a tensor that the code spells out, such as `torch.tensor(0.0)`."""
    is_copy = node.target is torch.ops.aten.lift_fresh_copy.default
    return is_copy and node.all_input_nodes[0].op == "get_attr"


class Sizes:
    """The dynamic sizes of a graph's inputs. Dynamo's guards keep each at 2 or more."""

    def __init__(self, graph: Graph) -> None:
        #: Our symbol for each of PyTorch's, and for each of ours an input and an axis that have it.
        self.names: dict[Any, Any] = {}
        self.places: dict[Any, tuple[Node, int]] = {}
        for node in graph.find_nodes(op="placeholder"):
            for axis, size in enumerate(getattr(example(node), "shape", ())):
                if (
                    isinstance(size, torch.SymInt)
                    and size.node.expr.is_Symbol
                    and size.node.has_hint()
                ):
                    self.names[size.node.expr] = own = symbol(size.node.expr.name)
                    self.places.setdefault(own, (node, axis))


def translation_of(
    module: GraphModule, nodes: Sequence[Node], sizes: Sizes, constants: Collection[Node] = ()
) -> tuple[Translation, list[Node]]:
    """With the other nodes whose tensors these read."""
    translation = Translation(Trace(module, {}, {}, {}, sizes.names, {}, {}, set(), []))
    size, sources = translation.trace.size, []
    for node in nodes:
        if is_literal(node):
            with unset_fake_temporarily():
                data = getattr(module, str(node.all_input_nodes[0].target)).cpu()
                translation.values[node] = (
                    constant(node.name, data) if data.dim() else full([], data.item(), data.dtype)
                )
            continue
        for own in node.all_input_nodes:
            if is_size(own):
                translation.values[own] = size(example(own))
            elif own not in translation.values:
                kind = "constant" if own in constants else "input"
                shape = tuple(map(size, example(own).shape))
                translation.values[own] = Value(kind, example(own).dtype, shape, name=own.name)
                sources.append(own)
        with unset_fake_temporarily():  # PyTorch computes some constants.
            translation.add(node)
    return translation, sources


class Piece:
    def __init__(
        self,
        module: GraphModule,
        nodes: Sequence[Node],
        outputs: Sequence[Node],
        sizes: Sizes,
        weights: Collection[Node],
        device: torch.device,
        freeze: bool,
    ) -> None:
        fixed = {
            own
            for own in weights
            if not is_size(own) and all(type(n) is int for n in example(own).shape)
        }
        translation, sources = translation_of(module, nodes, sizes, fixed)
        values = translation.values
        self._device = device
        self._weight_nodes = [own for own in sources if own in fixed]
        self._input_nodes = [own for own in sources if own not in fixed]
        # A result lies as PyTorch's would, since the views that follow may rely on that.
        self._orders = {own: memory_order(example(own)) for own in outputs}
        results = {
            f"{own.name}:out": permute(values[own], order) for own, order in self._orders.items()
        }
        # An empty input binds each size that is no axis of another.
        bound = {size for own in self._input_nodes for size in values[own].shape}
        self._unbound = {own: place for own, place in sizes.places.items() if own not in bound}
        inputs = [values[own] for own in self._input_nodes]
        inputs += [
            Value("input", torch.uint8, (0, own), name=f"size of {own}") for own in self._unbound
        ]
        whole = PieceGraph(
            [values[own] for own in self._weight_nodes], inputs, results, translation.effects
        )
        self._runner = PieceRunner(whole, device, freeze)

    def add_to(self, graph: Graph, made: Mapping[Node, Node]) -> dict[Node, Node]:
        """Adds the call. `made` and the result map nodes of the old graph to the new one's."""
        runner = self._runner

        # fx calls plain functions alone.
        def run(
            weights: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]
        ) -> Sequence[torch.Tensor]:
            return runner.run(weights, inputs)

        inputs = [made[own] for own in self._input_nodes]
        for node, axis in self._unbound.values():
            shape = (0, graph.call_method("size", (made[node], axis)))
            inputs.append(
                graph.call_function(
                    torch.empty, (shape,), {"dtype": torch.uint8, "device": self._device}
                )
            )
        call = graph.call_function(run, ([made[own] for own in self._weight_nodes], inputs))
        results = {}
        for i, (node, order) in enumerate(self._orders.items()):
            results[node] = graph.call_function(operator.getitem, (call, i))
            if order != sorted(order):
                back = [order.index(axis) for axis in sorted(order)]
                results[node] = graph.call_method("permute", (results[node], back))
        return results

"""Cutting a graph into the pieces that the library runs, and the nodes that PyTorch runs."""

import operator
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._pytree import tree_leaves

from .._errors import Unsupported, summary
from .._nodes.values import DTYPES
from .piece import Piece, Sizes, example, is_literal, is_size, translation_of


def _tensors(*nodes: Node) -> list[torch.Tensor]:
    return [own for own in tree_leaves(list(map(example, nodes))) if isinstance(own, torch.Tensor)]


def _is_random(node: Node) -> bool:
    """Attention carries that tag for its dropout, which has no translation."""
    is_attention = node.target is torch.ops.aten.scaled_dot_product_attention.default
    draws = (*node.args, *[0] * 5)[4] or node.kwargs.get("dropout_p")
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and (
        not is_attention or bool(draws)
    )


def _source(node: Node) -> Node:
    """The node whose results `getitem` picks from."""
    return node.all_input_nodes[0] if node.target is operator.getitem else node


def _is_view(node: Node) -> bool:
    """A literal counts as one, since each of its readers may make it for itself."""
    return is_literal(node) or bool(getattr(_source(node).target, "is_view", False))


class Partition:
    """PyTorch's nodes and ours take turns, in as few *levels* as their dependencies allow."""

    def __init__(self, module: GraphModule, weights: Collection[Node]) -> None:
        self._module, self._weights, self._sizes = module, weights, Sizes(module.graph)
        calls = [
            own for own in module.graph.nodes if own.op == "call_function" and not is_size(own)
        ]
        devices = [own.device for own in _tensors(*calls)]
        self._device = next((own for own in devices if own.type == "cuda"), torch.device("cpu"))
        #: Why PyTorch runs each op that the library cannot.
        self.reasons: dict[Node, str] = {}
        objections: dict[object, str | None] = {}
        for node in [own for own in calls if own.target is not operator.getitem]:
            # The nodes of a repeated layer share one verdict.
            key = node.meta.get("original", node), *map(is_literal, node.all_input_nodes)
            if key not in objections:
                objections[key] = self._objection(node)
            if (reason := objections[key]) is not None:
                self.reasons[node] = f"{node.target} ({reason})" if reason else str(node.target)
        self._ours = {
            own
            for own in calls
            if _source(own) not in self.reasons and _source(own).op == "call_function"
        }
        self._views = {own for own in self._ours if _is_view(own)}
        # A view of PyTorch's own costs nothing.
        self.reasons = {
            own: why for own, why in self.reasons.items() if not _is_view(own) and _tensors(own)
        }

    def _objection(self, node: Node) -> str | None:
        if not isinstance(node.target, torch._ops.OpOverload) or not _tensors(node):
            return ""
        if _is_random(node):
            return "it draws from PyTorch's generator"
        for own in _tensors(node, *node.all_input_nodes):
            if own.dtype not in DTYPES or own.layout != torch.strided:
                return f"the type {own.dtype if own.dtype not in DTYPES else own.layout}"
        placed = [own for own in (node, *node.all_input_nodes) if not is_literal(own)]
        for own in [] if is_literal(node) else _tensors(*placed):
            if own.device != self._device:
                return f"a tensor on {own.device}"
        examples = tree_leaves([example(own) for own in (node, *node.all_input_nodes)])
        sizes = [own.shape if isinstance(own, torch.Tensor) else own for own in examples]
        if not self._sizes.names.keys() >= set(free_symbols(sizes)):
            return "a number that is not an input's size"
        picks = [own for own in node.users if own.target is operator.getitem]
        try:
            translation, _ = translation_of(self._module, [node, *picks], self._sizes)
        except Exception as error:
            return str(error) if isinstance(error, Unsupported) else summary(error)
        return next((own.partition(" (")[2][:-1] for own in translation.problems), None)

    def module(self, freeze: bool) -> GraphModule:
        """It has the same inputs and outputs."""
        old = self._module.graph
        # PyTorch makes the views that it reads itself, so that they alias and lie as it expects.
        needed = {own for own in old.nodes if own not in self._ours and not is_size(own)}
        for node in reversed(old.nodes):
            if node in needed and (node not in self._ours or node in self._views):
                needed.update(node.all_input_nodes)
        theirs = {own for own in needed if own not in self._ours or own in self._views}
        theirs.update(old.find_nodes(op="placeholder"))

        levels: dict[Node, int] = {}
        last_effect = 0
        for node in old.nodes:
            sources = [
                own for own in node.all_input_nodes if node not in self._ours or not is_size(own)
            ]
            level = max((levels[own] for own in sources), default=0)
            if node not in self._ours and (
                _is_random(node) or (node.op != "placeholder" and node.is_impure())
            ):
                level = last_effect = max(level, last_effect)
            levels[node] = level + ((level % 2 == 1) != (node in self._ours))

        pieces, rest = defaultdict(list), defaultdict(list)
        for node in old.nodes:
            if node in self._ours and node not in self._views:
                pieces[levels[node]].append(node)
            if node in theirs and node.op != "output":
                rest[levels[node] + levels[node] % 2].append(node)
        contents = {level: self._with_views(nodes) for level, nodes in pieces.items()}
        read = {own for node in theirs for own in node.all_input_nodes}
        for nodes in contents.values():
            read |= {own for node in nodes for own in node.all_input_nodes} - set(nodes)

        graph = Graph()
        made: dict[Node, Any] = {}
        for level in sorted({*pieces, *rest}):
            for node in rest[level]:
                made[node] = graph.node_copy(node, made.__getitem__)
            if outputs := [own for own in pieces[level] if own in read]:
                piece = Piece(
                    self._module,
                    contents[level],
                    outputs,
                    self._sizes,
                    self._weights,
                    self._device,
                    freeze,
                )
                made |= piece.add_to(graph, made)
        graph.node_copy(old.output_node(), made.__getitem__)
        return GraphModule(self._module, graph)

    def _with_views(self, nodes: list[Node]) -> list[Node]:
        """Each piece makes the views that it reads, in the graph's order."""
        found = set(nodes)
        for node in reversed(self._module.graph.nodes):
            if node in found:
                found.update(self._views.intersection(node.all_input_nodes))
        return [own for own in self._module.graph.nodes if own in found]

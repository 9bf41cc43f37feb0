"""Tracing each kind of layer once, since AOTAutograd takes about a millisecond for each node.

The first layer of a kind is traced between two marks, and an opaque op stands in for each of the
others. What the trace has between the marks then takes the place of those ops.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Interpreter, Node

from .piece import is_size
from .repeats import Layer, layout_of, repeats

_library = torch.library.Library("opsrunner_outline", "DEF")


class DoesNotRepeat(Exception):
    """The trace has shown that an opaque op cannot stand in for a layer."""


def _new_tensors(
    read: list[torch.Tensor], like: list[torch.Tensor], number: int
) -> list[torch.Tensor]:
    return [own.new_empty_strided(own.shape, own.stride()) for own in like]


def _opaque_op(name: str) -> Any:
    _library.define(f"{name}(Tensor[] read, Tensor[] like, int number) -> Tensor[]")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"{_library.ns}::{name}", _new_tensors, lib=_library)
    return getattr(torch.ops.opsrunner_outline, name).default


_BEGIN, _END, _REPEAT = map(_opaque_op, ("begin", "end", "repeat"))


class _Kind:
    """What runs in place of the layers of one kind, while they are traced."""

    def __init__(self, module: GraphModule, first: Layer) -> None:
        graph = Graph()
        made = {own: graph.placeholder(own.name) for own in (*first.sizes, *first.inputs)}
        for node in first.nodes:
            made[node] = graph.node_copy(node, made.__getitem__)
        graph.output([made[own] for own in first.outputs])
        self._body = Interpreter(module, graph=graph)
        self._layouts: list[str] = []
        self._results: list[torch.Tensor] = []
        self.repeats = True

    def first(self, sizes: Sequence[Any], inputs: Sequence[torch.Tensor]) -> Any:
        self._layouts = list(map(layout_of, inputs))
        marked = _BEGIN([], inputs, 0)
        for own, given in zip(marked, inputs, strict=True):
            own.requires_grad_(given.requires_grad)  # The strides of a product depend on it.
        outputs = self._body.run(*sizes, *marked)
        # The later layers get a set of their own, which nothing can write.
        results = _END(marked, 2 * outputs, 0)
        self._results = results[len(outputs) :]
        return results[: len(outputs)]

    def later(self, number: int, sizes: Sequence[Any], inputs: Sequence[torch.Tensor]) -> Any:
        if list(map(layout_of, inputs)) != self._layouts:
            # To raise here would skip the nodes that leave autocast and `vmap`.
            self.repeats = False
            return self._body.run(*sizes, *inputs)
        return _REPEAT(inputs, self._results, number)


def _picks(call: Node) -> dict[Node, int]:
    return {own: own.args[1] for own in call.users}


def _between(end: Node) -> tuple[Node, list[Node]]:
    """The mark before this one, and the nodes of the layer."""
    nodes, begin = [], end.prev
    while begin.target is not _BEGIN:
        nodes.append(begin)
        begin = begin.prev
    picks = _picks(begin)
    if [picks.get(own) for own in end.args[0]] != list(range(len(begin.args[1]))):
        raise DoesNotRepeat  # It writes an input.
    inside = {begin, *nodes}
    for node in nodes:
        outer = set(node.all_input_nodes) - inside
        if not is_size(node) and not all(is_size(own) or own.op == "get_attr" for own in outer):
            raise DoesNotRepeat  # It has a side effect, whose order a token keeps.
    return begin, [own for own in reversed(nodes) if own not in picks]


def _replace(call: Node, results: Sequence[Node]) -> None:
    for pick, i in _picks(call).items():
        pick.replace_all_uses_with(results[i])
        call.graph.erase_node(pick)
    call.graph.erase_node(call)


def _modules(node: Node) -> tuple[str, ...]:
    """The calls of submodules within which the node was made."""
    return tuple(node.meta.get("nn_module_stack", ()))


class Outline:
    def __init__(self, module: GraphModule) -> None:
        self._module, self._kinds = module, repeats(module.graph)
        #: Each layer that is not traced, after the first of its kind.
        self._pairs = [(first, own) for first, *others in self._kinds for own in others]
        self._traced: dict[Layer, _Kind] = {}

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def module(self) -> GraphModule:
        """A copy of Dynamo's module with the marks and the opaque ops."""
        old = self._module
        kinds = self._traced = {own[0]: _Kind(old, own[0]) for own in self._kinds}
        runs: dict[Layer, Callable[..., Any]] = {own: kind.first for own, kind in kinds.items()}
        for number, (first, layer) in enumerate(self._pairs):
            runs[layer] = functools.partial(kinds[first].later, number)
        layers = {own: layer for layer in runs for own in layer.nodes}
        graph = Graph()
        made: dict[Node, Node] = {}
        for node in old.graph.nodes:
            if node not in layers:
                made[node] = graph.node_copy(node, made.__getitem__)
                if node.op == "placeholder":
                    made[node]._dynamo_source = node._dynamo_source
            elif node is (layer := layers[node]).nodes[-1]:
                operands = [made[own] for own in layer.sizes], [made[own] for own in layer.inputs]
                # fx calls plain functions alone.
                call = graph.call_function(lambda *given, run=runs[layer]: run(*given), operands)
                for i, own in enumerate(layer.outputs):
                    made[own] = graph.call_function(operator.getitem, (call, i))
        result = GraphModule(old, graph)
        # From these AOTAutograd learns which inputs are weights.
        result.meta, result._param_name_to_source = old.meta, old._param_name_to_source
        return result

    def inline(self, graph: Graph) -> None:
        """Takes the marks and the opaque ops out of the trace of `module`."""
        if not all(own.repeats for own in self._traced.values()):
            raise DoesNotRepeat  # The inputs of its layers lie differently.
        traced = {own: _between(own) for own in graph.find_nodes(op="call_function", target=_END)}
        if len(traced) != len(self._kinds):
            raise DoesNotRepeat  # Their results are unused, and the trace has lost any writes.
        for call in graph.find_nodes(op="call_function", target=_REPEAT):
            end = call.args[1][0].args[0]
            made = self._copy(call, *traced[end])
            _replace(call, [made[own] for own in end.args[1]])
        for end, (begin, _) in traced.items():
            _replace(end, end.args[1])
            _replace(begin, begin.args[1])
        graph.eliminate_dead_code()

    def _copy(self, call: Node, begin: Node, nodes: Sequence[Node]) -> dict[Node, Node]:
        """The copies name the modules of their own layer, as errors and dumps will."""
        inputs, _, number = call.args
        first, layer = self._pairs[number]
        stacks = {
            _modules(own): other.meta["nn_module_stack"]
            for own, other in zip(first.nodes, layer.nodes, strict=True)
        }
        made = {pick: inputs[i] for pick, i in _picks(begin).items()}
        with call.graph.inserting_before(call):
            for node in nodes:
                made[node] = call.graph.node_copy(node, lambda own: made.get(own, own))
                made[node].meta |= {"original": node, "nn_module_stack": stacks.get(_modules(node))}
        return made

"""Finding a call's faults without waiting for all of its work.

Most faults, such as a token id out of range, show in a few light ops on the inputs. A second graph
of just those ops runs beside the piece, and the host waits for that one alone.
"""

from collections.abc import Collection

import torch

from .._graph_file import VIEWS, in_order
from .._nodes.arithmetic import COMPARISONS
from .._nodes.values import Value
from .piece_graph import PieceGraph, operands

#: No integer is a fault for these. Any other op that reads integers is taken to have faults.
_TAKE_ANY_INTEGER = {
    *VIEWS,
    *COMPARISONS,
    *("cast", "concat", "pad", "where", "add", "sub", "mul", "neg", "abs", "minimum", "maximum"),
    *("sum", "cumsum", "argmax", "logical_and", "logical_or", "logical_not", "integer_matmul"),
}
#: These can fault on booleans or floats.
_CHECK_OTHER_TYPES = {"assert", "roi_align"}
#: Only the second operand of these, the index, can be at fault.
_INDEXING = {"gather", "index_select", "scatter", "scatter_reduce"}
#: Running one of these a second time would cost more than the wait does.
_HEAVY = {
    *("linear", "matmul", "integer_matmul", "expert_linear", "attention", "roi_align"),
    *("conv2d", "conv_transpose2d", "lstm", "gru", "rnn", "scatter", "scatter_reduce"),
}


def _suspects(value: Value) -> list[Value]:
    """The operands whose contents may make the node fault."""
    if value.op in _TAKE_ANY_INTEGER:
        return []
    if value.op in _CHECK_OTHER_TYPES:
        return operands(value)
    read = operands(value)[1:2] if value.op in _INDEXING else operands(value)
    return [own for own in read if not own.dtype.is_floating_point and own.dtype != torch.bool]


def may_fault(graph: PieceGraph, constants: Collection[str]) -> list[Value]:
    """The nodes that may fault in one run of a plan though they did not in another."""
    varying = graph.varying(constants)
    return [own for own in graph.values() if not varying.isdisjoint(_suspects(own))]


def sentinel(graph: PieceGraph, nodes: list[Value]) -> PieceGraph | None:
    """A graph that computes just these nodes, unless that is much work."""
    needed = in_order(nodes)
    if any(own.op in _HEAVY for own in needed):
        return None
    results = {f"checked {i}": own for i, own in enumerate(nodes) if own.op != "assert"}
    weights = set(needed).intersection(graph.weights)
    return PieceGraph(
        [own for own in graph.weights if own in weights],
        graph.inputs,
        results,
        [own for own in nodes if own.op == "assert"],
    )

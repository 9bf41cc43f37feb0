"""A module's checks on the values in its tensors, which become faults of the graph.

Checks on sizes, and those that `torch.export` adds on types and devices, need no node.
"""

import operator
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from ._errors import Unsupported
from ._nodes.arithmetic import COMPARISONS, apply, as_tensor, asserted, cast, scalar
from ._nodes.values import Value
from ._nodes.views import reshape
from ._trace import Trace

_ATEN = torch.ops.aten
_ASSERTIONS = (_ATEN._assert_async.default, _ATEN._assert_async.msg, _ATEN._assert_scalar.default)
_OPERATORS = {
    **{getattr(operator, op): op for op in (*COMPARISONS, "add", "sub", "mul", "neg")},
    operator.floordiv: "floor_divide",
    operator.mod: "remainder",
    operator.and_: "logical_and",
    operator.or_: "logical_or",
    torch.sym_not: "logical_not",
    torch.sym_max: "maximum",
    torch.sym_min: "minimum",
}

# PyTorch 2.11 would drop an assertion that has no message from the trace, as dead code.
torch.fx.has_side_effect(_ATEN._assert_async.default)


def tensors_read(node: Any) -> list[Node]:
    """The tensors on whose values a number or a tensor depends, or whose sizes depend on data."""
    if not isinstance(node, Node):
        return []
    if isinstance(node.meta.get("val"), torch.Tensor):
        return [node]
    is_layout = str(node.target).startswith(("aten.sym_stride", "aten.sym_storage_offset"))
    if is_layout or (_is_size(node) and not free_unbacked_symbols(node.meta["val"])):
        return []
    return [tensor for source in node.all_input_nodes for tensor in tensors_read(source)]


def _is_size(node: Node) -> bool:
    return str(node.target).startswith("aten.sym_")


def data_checks(graph: torch.fx.Graph) -> list[Node]:
    return [node for node in graph.nodes if node.target in _ASSERTIONS and tensors_read(node)]


def assertion(check: Node, trace: Trace, values: Mapping[Node, Any]) -> Value:
    """The node for one of `data_checks`. `values` holds the tensors that it reads."""

    def operand(node: Any) -> Any:
        if not isinstance(node, Node):
            return node
        example = node.meta["val"]
        if isinstance(example, torch.Tensor):
            return values[node]
        if isinstance(example, torch.SymBool) and trace.size(example) is sympy.true:
            return True
        if not tensors_read(node) or _is_size(node):
            return scalar(trace.size(example))
        if isinstance(example, torch.SymFloat):
            raise Unsupported("a check on a Python float from a tensor")
        if node.target == _ATEN._local_scalar_dense.default:
            return reshape(cast(operand(node.args[0]), torch.int64), [])
        if node.target not in _OPERATORS:
            raise Unsupported(f"a check that uses {node.target}")
        return apply(_OPERATORS[node.target], *map(operand, node.args))

    condition, *words = check.args
    if check.target == _ATEN._assert_scalar.default:  # Its words speak of PyTorch's symbols.
        words = ["a check on a tensor's value, or on a size that depends on data, is false"]
    return asserted(as_tensor(operand(condition), torch.bool), "".join(map(str, words)))

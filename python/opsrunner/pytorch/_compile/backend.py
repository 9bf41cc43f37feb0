"""From the graph that Dynamo has captured to a function that runs it."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis, TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch.aot_autograd import make_boxed_func
from torch.export.exported_program import (
    _override_composite_implicit_decomp,
    _split_decomp_table_to_cia_and_python_decomp,
)
from torch.fx import GraphModule
from torch.utils._sympy.symbol import SymT, symbol_is_type

from .._decompositions import decompositions
from .._errors import misuse
from .._trace import rare_collections
from .examples import examples
from .hazards import Hazards, Untraceable, fill_diagonal
from .layouts import keep_layouts
from .outline import Outline
from .partition import Partition


def _needs_gradients(graph: GraphModule) -> bool:
    results = examples(*graph.graph.output_node().all_input_nodes)
    return any(isinstance(own, torch.Tensor) and own.requires_grad for own in results)


def _fix_floats(graph: GraphModule) -> None:
    """Under `dynamic=True`, even a norm's epsilon is an input. Dynamo retraces without those."""
    values = (own.meta.get("example_value") for own in graph.graph.nodes)
    floats = (own.node.expr for own in values if isinstance(own, torch.SymFloat))
    names = [str(own) for own in floats if own.is_Symbol and symbol_is_type(own, SymT.FLOAT)]
    if new := [own for own in names if not TensorifyState.should_specialize(own)]:
        for name in new:
            TensorifyState.specialize(name)
        raise TensorifyScalarRestartAnalysis


def _warn(message: str) -> None:
    warnings.warn(f"opsrunner {message}", stacklevel=1)


def _compile(graph: GraphModule, freeze: bool) -> Callable[..., Any]:
    """The graph is functional, and of ATen's ops."""
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    inputs = graph.graph.find_nodes(op="placeholder")
    weights = set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
    partition = Partition(graph, {inputs[i] for i in weights})
    if left := Counter(partition.reasons.values()):
        listing = "".join(f"\n  {count} of {what}" for what, count in left.items())
        _warn(f"leaves these ops to PyTorch:{listing}")
    return make_boxed_func(partition.module(freeze).forward)


def _trace(graph: GraphModule, inputs: Sequence[Any], freeze: bool) -> Callable[..., Any]:
    # As `torch.export` does it, so that attention, norms and the like stay whole. PyTorch keeps
    # `as_strided`, since only its tensors lie as the trace says.
    table = {
        op: own for op, own in decompositions().materialize().items() if "as_strided" not in str(op)
    }
    composites, others = _split_decomp_table_to_cia_and_python_decomp(table)
    composites[torch.ops.aten.fill_diagonal_.default] = fill_diagonal

    def compiled(outline: Outline | None) -> Callable[..., Any]:
        def compiler(traced: GraphModule, _: object) -> Callable[..., Any]:
            hazards.check()
            if outline:
                outline.inline(traced.graph)
            return _compile(traced, freeze)

        module = outline.module() if outline else graph
        result: Callable[..., Any] = aot_autograd(fw_compiler=compiler, decompositions=others)(
            module, inputs
        )
        return result

    with _override_composite_implicit_decomp(composites), rare_collections():
        outline = Outline(graph)  # It compares the nodes' functions, which the next lines wrap.
        hazards = Hazards(graph)
        hazards.check()
        keep_layouts(graph)
        if outline:
            try:
                return compiled(outline)
            except (RestartAnalysis, Untraceable):
                raise
            except Exception:
                # Layers that write their inputs can derail that trace in many ways. An error that
                # is the model's own comes again in the whole trace.
                pass
        return compiled(None)


def backend(
    graph: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="opsrunner")` calls.

    Args:
        mode: Inductor's modes have no bearing on it.
        options: With `{"freeze": True}`, weights are constants, which the runner may join and fold.
    """
    if unknown := set(options or ()) - {"freeze"}:
        raise misuse(f"the backend has the option 'freeze', but not {sorted(unknown)}")
    if _needs_gradients(graph):
        _warn(
            "does not compute gradients, so PyTorch runs this call; for inference, make it under "
            "torch.no_grad() or torch.inference_mode()"
        )
        return graph.forward
    _fix_floats(graph)
    try:
        return _trace(graph, inputs, freeze=bool((options or {}).get("freeze")))
    except Untraceable as what:
        _warn(f"cannot trace {what}, so PyTorch runs this call")
        return graph.forward

"""From a module to a functional graph of ATen ops, through `torch.export`."""

import gc
import io
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, statically_known_true

from .._error import Error
from . import _aten
from ._call import Call
from ._decompositions import decompositions
from ._errors import refusal, some, summary
from ._nodes.sizes import Size, from_torch, symbol, tidy
from ._places import Place, Places, own_name
from ._symbolic import remembered_arithmetic, short_sizes
from ._watching import Guards, noting_questions, own_frame, recording, replaced

Tensors: TypeAlias = Mapping[str, torch.Tensor]
#: For each input, the names of its dynamic axes.
Axes: TypeAlias = Mapping[str, Mapping[int, str]]


@dataclass
class Trace:
    graph: torch.fx.GraphModule
    #: The placeholders of the inputs, by name.
    inputs: dict[str, torch.fx.Node]
    #: The name and the data of each other placeholder.
    constants: dict[torch.fx.Node, tuple[str, torch.Tensor]]
    outputs: dict[str, torch.fx.Node]
    #: Our symbol for each of PyTorch's.
    names: dict[Any, Size]
    #: The conditions on sizes that the module's own code branched on, in PyTorch's symbols.
    decisions: dict[Any, Place]
    #: Those that PyTorch recorded, for those branches and for its own reasons.
    guards: dict[Any, Place]
    #: Those of the guards that arose from asking how a tensor lies in memory.
    on_layout: set[Any]
    #: Where the module asked whether it is being traced.
    questions: list[Place]
    #: Our expression for each of PyTorch's symbols that depend on data, once it is translated.
    read: dict[Any, Size] = field(default_factory=dict)
    #: The constants whose data is not there, so that nothing may be computed from it.
    unknown: set[torch.fx.Node] = field(default_factory=set)

    def size(self, size: Any) -> Size:
        """A number from the graph's metadata, in our symbols."""
        if not isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
            return size
        expression = from_torch(size.node.expr, self.names | self.read)
        return tidy(expression) if isinstance(size, torch.SymInt) else expression


@contextmanager
def quietly() -> Iterator[None]:
    """Where a trace fails, PyTorch logs the error and prints the whole graph so far."""
    disabled, printed = logging.root.manager.disable, io.StringIO()
    logging.disable(max(disabled, logging.ERROR))
    try:
        with warnings.catch_warnings(), redirect_stderr(printed):
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch's own use.
            warnings.filterwarnings("ignore", ".*assigned during export")  # The proof decides.
            yield
    finally:
        logging.disable(disabled)
    print(printed.getvalue(), end="", file=sys.stderr)


@contextmanager
def rare_collections() -> Iterator[None]:
    """A trace makes millions of objects, and each full collection walks all of the process's."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], 100_000), *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def _mended_lstms(module: torch.nn.Module) -> Iterator[None]:
    """In a trace, PyTorch 2.11 gives an LSTM's last states one axis too many."""

    def mend(_: Any, __: Any, result: Any) -> Any:
        sequence, states = result
        if isinstance(sequence, torch.Tensor) and states[0].dim() > sequence.dim():
            return sequence, tuple(state.squeeze(1) for state in states)
        return result

    lstms = [part for part in module.modules() if type(part).forward is torch.nn.LSTM.forward]
    with ExitStack() as hooks:
        for lstm in lstms:
            hooks.enter_context(lstm.register_forward_hook(mend, prepend=True))
        yield


def _max_pool1d(
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> torch.Tensor:
    def one(given: Any) -> Any:
        return given[0] if isinstance(given, list | tuple) else given

    size = one(kernel_size)
    step = size if isinstance(stride, list | tuple) and not stride else one(stride)
    if statically_known_true(size == input.shape[-1]) and (one(padding), one(dilation)) == (0, 1):
        return input.amax(-1, keepdim=True)
    window = (1, size), (1, step), (0, one(padding)), (1, one(dilation))
    return torch.max_pool2d(input.unsqueeze(-2), *window, ceil_mode).squeeze(-2)


@contextmanager
def _mended_pooling() -> Iterator[None]:
    """PyTorch 2.11's own `max_pool1d` fixes the length in a trace."""
    with replaced(torch, "max_pool1d", _max_pool1d):
        yield


class _Root(torch.nn.Module):
    """Takes and returns plain tuples of tensors."""

    def __init__(self, module: torch.nn.Module, forward: Callable[..., Any]) -> None:
        super().__init__()
        self.module = module
        self._forward = forward

    def forward(self, tensors: Any) -> Any:
        return self._forward(tensors)


def _at_least_two(tensor: torch.Tensor, axes: Mapping[int, str]) -> torch.Tensor:
    """A size of 1 would be taken for static."""
    for axis in axes:
        if tensor.shape[axis] == 1:
            tensor = torch.cat([tensor, tensor], axis)
    return tensor.clone(memory_format=torch.contiguous_format)


def _failure(error: Exception, places: Places) -> Error:
    reason = f"torch.export cannot trace {places.name}: {summary(error)}"
    if isinstance(error, GuardOnDataDependentSymNode | DataDependentOutputException):
        reason = (
            f"{places.name} takes a branch or a size from a tensor's values, which a trace "
            "cannot follow unless it is written with torch.cond or torch.while_loop"
        )
    if written := re.match(r"Constant (\S+) is mutated", str(error)):
        path = own_name(written[1])
        reason = f"{places.name} changes its own tensors as it runs: {path}"
        return refusal(reason + places.text(Place(places.owner(path))))
    return refusal(reason + places.text(places.of_error(error)))


def trace(call: Call, axes: Axes, run: Callable[[Tensors], Tensors] | None = None) -> Trace:
    """Traces the call, or `run`, which makes it. The call gets the buffers that change."""
    module, examples, places = call.module, call.examples, call.places
    names: dict[Any, Size] = {}
    decisions: dict[Any, Place] = {}
    guards: dict[Any, Place] = {}
    on_layout: set[Any] = set()
    questions: list[Place] = []
    output_names: list[str] = []

    def forward(tensors: Any) -> tuple[torch.Tensor, ...]:
        named = dict(zip(examples, tensors, strict=True))
        sizes: dict[str, Any] = {}
        for name, own in axes.items():
            for axis, word in own.items():
                size = named[name].shape[axis]
                names[size.node.expr] = symbol(word)
                environment = size.node.shape_env
                if not isinstance(environment.guards, Guards):
                    environment.guards = Guards(environment.guards, guards, on_layout, places)
                torch._check(size == sizes.setdefault(word, size))
        with (
            recording(decisions, places),
            noting_questions(questions, places),
            _mended_lstms(module),
            _mended_pooling(),
            _aten.symbolic_lengths(module),
            _aten.whole_recurrences(),
            _aten.detection.whole_suppressions(),
            call.state.journal,  # An op on no traced tensor is carried out.
        ):
            outputs = (run or call)(named)
        output_names[:] = outputs
        return tuple(outputs.values())

    def too_long() -> Error:
        reason = f"a dynamic size in {places.name} grows into an expression too long to trace"
        return refusal(f"{reason}; export it with fewer dynamic axes{places.text(places.here())}")

    tensors = tuple(_at_least_two(tensor, axes.get(name, {})) for name, tensor in examples.items())
    shapes = tuple(dict.fromkeys(axes.get(name, {}), torch.export.Dim.AUTO) for name in examples)
    call.state.restore()
    try:
        with (
            quietly(),
            _aten.branchless_rules(),
            short_sizes(too_long),
            remembered_arithmetic(),
            rare_collections(),
            replaced(torch.fx.proxy.TracerBase, "_filter_traceback_frames", own_frame),
        ):
            root = _Root(module, forward)
            program = torch.export.export(root, (tensors,), dynamic_shapes=(shapes,), strict=False)
            program = program.run_decompositions(decompositions())
    except Error as error:
        raise error.with_traceback(None) from None
    except Exception as error:
        raise _failure(error, places) from None

    if written := _written(program):
        if call.add_buffers(written):
            return trace(call, axes, run)
        place = places.text(Place.of_node(next(iter(written.values()))))
        raise refusal(f"{places.name} changes its own tensors as it runs: {some(written)}{place}")
    inputs, constants = _placeholders(program, places)
    return Trace(
        program.graph_module,
        dict(zip(examples, inputs, strict=True)),
        constants,
        dict(zip(output_names, program.graph.output_node().args[0], strict=True)),
        names,
        decisions,
        guards,
        on_layout,
        questions,
    )


def _placeholders(
    program: Any, places: Places
) -> tuple[list[torch.fx.Node], dict[torch.fx.Node, Any]]:
    inputs, constants = [], {}
    data = {**program.state_dict, **program.constants}
    placeholders = program.graph.find_nodes(op="placeholder")
    for placeholder, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(placeholder)
        elif isinstance(data.get(spec.target), torch.Tensor):
            constants[placeholder] = (own_name(spec.target), data[spec.target].detach().cpu())
        else:
            raise refusal(f"{places.name} holds '{placeholder.name}', which is not a tensor")
    return inputs, constants


def _written(program: Any) -> dict[str, torch.fx.Node]:
    """The new values of the module's own tensors."""
    nodes = program.graph.output_node().args[0]
    return {
        own_name(str(spec.target)): node
        for spec, node in zip(program.graph_signature.output_specs, nodes, strict=True)
        if spec.kind != OutputKind.USER_OUTPUT
    }

"""From a module to a functional graph of ATen ops, through `torch.export`."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._error import Error
from . import _aten
from ._errors import refusal
from ._ir.sizes import Size, from_torch, symbol, tidy

Tensors: TypeAlias = Mapping[str, torch.Tensor]
#: For each input, the names of its dynamic axes.
Axes: TypeAlias = Mapping[str, Mapping[int, str]]

_TORCH = Path(torch.__file__).parent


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
    decisions: list[Any]
    #: Those that PyTorch recorded for its own reasons.
    guards: list[Any]

    def size(self, size: Any) -> Size:
        """A number from the graph's metadata, in our symbols."""
        if not isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
            return size
        expression = from_torch(size.node.expr, self.names)
        return tidy(expression) if isinstance(size, torch.SymInt) else expression


def own_name(path: str) -> str:
    """A path within the user's module, which is traced as `module` of another."""
    return "" if path == "module" else path.removeprefix("module.")


@contextmanager
def _recording(decisions: list[Any]) -> Iterator[None]:
    """PyTorch takes sizes to be at least 2, and so keeps no guard for `if batch == 1`."""
    decide = torch.SymBool.__bool__

    def record(condition: Any) -> bool:
        frame = sys._getframe(1)
        while frame.f_back and Path(frame.f_code.co_filename) == _TORCH / "__init__.py":
            frame = frame.f_back
        caller = Path(frame.f_code.co_filename)
        # Pooling asks for a remainder, and would tie the trace to it, but never uses the answer.
        if caller == _TORCH / "_meta_registrations.py" and frame.f_code.co_name == "div_rtn":
            return False
        answer = decide(condition)
        if not caller.is_relative_to(_TORCH) or caller.is_relative_to(_TORCH / "nn"):
            decisions.append(condition.node.expr if answer else ~condition.node.expr)
        return answer

    torch.SymBool.__bool__ = record
    try:
        yield
    finally:
        torch.SymBool.__bool__ = decide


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
    original = torch.max_pool1d
    torch.max_pool1d = _max_pool1d
    try:
        yield
    finally:
        torch.max_pool1d = original


class _Root(torch.nn.Module):
    """Takes and returns plain tuples of tensors."""

    def __init__(self, module: torch.nn.Module, forward: Callable[..., Any]) -> None:
        super().__init__()
        self.module = module
        self._forward = forward

    def forward(self, tensors: Any) -> Any:
        return self._forward(tensors)


def _decompositions() -> Any:
    table = torch.export.default_decompositions()
    for op in [op for op in table if _aten.find(op)]:
        del table[op]
    return table


def _at_least_two(tensor: torch.Tensor, axes: Mapping[int, str]) -> torch.Tensor:
    """A size of 1 would be taken for static."""
    for axis in axes:
        if tensor.shape[axis] == 1:
            tensor = torch.cat([tensor, tensor], axis)
    return tensor.clone(memory_format=torch.contiguous_format)


def trace(
    module: torch.nn.Module, run: Callable[[Tensors], Tensors], examples: Tensors, axes: Axes
) -> Trace:
    """Traces `run`, which calls the module."""
    names: dict[Any, Size] = {}
    decisions: list[Any] = []
    output_names: list[str] = []
    environments = []

    def forward(tensors: Any) -> tuple[torch.Tensor, ...]:
        named = dict(zip(examples, tensors, strict=True))
        sizes: dict[str, Any] = {}
        for name, own in axes.items():
            for axis, word in own.items():
                size = named[name].shape[axis]
                names[size.node.expr] = symbol(word)
                environments.append(size.node.shape_env)
                torch._check(size == sizes.setdefault(word, size))
        with _recording(decisions), _mended_lstms(module), _mended_pooling():
            outputs = run(named)
        output_names[:] = outputs
        return tuple(outputs.values())

    tensors = tuple(_at_least_two(tensor, axes.get(name, {})) for name, tensor in examples.items())
    shapes = tuple(dict.fromkeys(axes.get(name, {}), torch.export.Dim.AUTO) for name in examples)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch's own use.
            warnings.filterwarnings("ignore", ".*_flat_weights")  # Likewise, in its RNNs.
            root = _Root(module, forward)
            program = torch.export.export(root, (tensors,), dynamic_shapes=(shapes,), strict=False)
            program = program.run_decompositions(_decompositions())
    except Error:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
        raise refusal(f"torch.export cannot trace {type(module).__name__}: {reason}") from error

    inputs, constants = _placeholders(program)
    return Trace(
        program.graph_module,
        dict(zip(examples, inputs, strict=True)),
        constants,
        dict(zip(output_names, _outputs(program), strict=True)),
        names,
        decisions,
        [guard.expr for guard in environments[0].guards] if environments else [],
    )


def _placeholders(program: Any) -> tuple[list[torch.fx.Node], dict[torch.fx.Node, Any]]:
    inputs, constants = [], {}
    data = {**program.state_dict, **program.constants}
    placeholders = program.graph.find_nodes(op="placeholder")
    for placeholder, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(placeholder)
        elif isinstance(data.get(spec.target), torch.Tensor):
            constants[placeholder] = (own_name(spec.target), data[spec.target].detach().cpu())
        else:
            raise refusal(f"the module holds '{placeholder.name}', which is not a tensor")
    return inputs, constants


def _outputs(program: Any) -> list[torch.fx.Node]:
    specs = program.graph_signature.output_specs
    written = [own_name(str(spec.target)) for spec in specs if spec.kind != OutputKind.USER_OUTPUT]
    if written:
        raise refusal(f"the module changes its own tensors as it runs: {', '.join(written)}")
    return list(program.graph.output_node().args[0])

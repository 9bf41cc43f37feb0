"""From a trace to values of the library's ops."""

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from . import _aten
from ._assertions import assertion, data_checks, tensors_read
from ._control import CONTROL_OPS
from ._errors import Unsupported, refusal
from ._nodes import values
from ._nodes.arithmetic import apply, cast
from ._nodes.sizes import Size, is_unread, symbol
from ._nodes.values import DTYPES, Complex, Value, constant, full
from ._nodes.views import reshape
from ._places import Place, own_name
from ._trace import Axes, Trace

_MODULES_SHOWN = 5
#: The ops that compute nothing, and so may give f64.
_CARRY_F64 = {
    *("_to_copy", "alias", "clone", "detach", "lift_fresh_copy"),
    *("scalar_tensor", "full", "full_like", "zeros", "zeros_like", "ones", "ones_like"),
}


def module_of(node: Node) -> str:
    stack = node.meta.get("nn_module_stack") or {}
    return own_name(next(reversed(stack.values()), ("", ""))[0])


def _needed(outputs: Iterable[Node]) -> set[Node]:
    needed, waiting = set(), list(outputs)
    while waiting:
        node = waiting.pop()
        if node not in needed:
            needed.add(node)
            waiting.extend(node.all_input_nodes)
    return needed


def _constant(name: str, tensor: torch.Tensor, is_number: bool) -> Value | Complex:
    """A tensor of rank 0 becomes a number where it came from one, and where it is f64."""
    if tensor.dtype == torch.complex64:
        parts = torch.view_as_real(tensor.resolve_conj()).movedim(-1, 0).contiguous()
        return Complex(constant(f"{name}.real", parts[0]), constant(f"{name}.imag", parts[1]))
    is_known = tensor.dtype in DTYPES and is_number
    if tensor.dim() == 0 and (is_known or tensor.dtype == torch.float64):
        return full([], tensor.item(), tensor.dtype)
    return constant(name, tensor)


def _claim(value: Any, module: str, origin: Node | None = None) -> None:
    """Gives the module whatever new values lie behind this one."""
    waiting = list(value) if isinstance(value, list) else [value]
    while waiting:
        own = waiting.pop()
        if isinstance(own, Complex):
            waiting += [own.real, own.imag]
        elif isinstance(own, Value) and own.module is None:
            own.module, own.origin = module, origin
            waiting.extend((*own.inputs, *own.results))


class Translation:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.values: dict[Node, Any] = {}
        #: Those of the graph that is being translated.
        self.effects: list[Value] = []
        self._reads = itertools.count()
        #: The modules of each op that has no translation, each with a line of source.
        self.problems: dict[str, dict[str, str]] = {}
        #: The nodes that follow from constants alone, and those of them that have been computed.
        self._fixed = set(trace.constants) - trace.unknown
        self._data: dict[Node, Any] = {node: own[1] for node, own in trace.constants.items()}
        shared: dict[Any, Value | Complex] = {}
        for node, (name, tensor) in trace.constants.items():
            place = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
            if place not in shared:
                shared[place] = _constant(name, tensor, name.startswith("lifted_tensor"))
            self.values[node] = shared[place]

    def _result(self, example: torch.Tensor) -> _aten.Result:
        return _aten.Result(example.dtype, tuple(self.trace.size(size) for size in example.shape))

    def add_graph(self, graph: torch.fx.Graph, outputs: Iterable[Node]) -> None:
        """Its placeholders must have their values."""
        checks = data_checks(graph)
        needed = _needed([*outputs, *(tensor for own in checks for tensor in tensors_read(own))])
        for node in graph.nodes:
            if node in needed and node.op != "placeholder":
                self.add(node)
        for check in checks:
            try:
                if not (found := assertion(check, self.trace, self.values)).number:
                    _claim(found, module_of(check), check)
                    self.effects.append(found)
            except Unsupported as error:
                self._report(check, str(error))

    def inline(self, body: torch.fx.GraphModule, operands: Sequence[Any]) -> list[Any]:
        self.values.update(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
        outputs = tree_leaves(body.graph.output_node().args)
        self.add_graph(body.graph, [own for own in outputs if isinstance(own, Node)])
        return [self.values[own] if isinstance(own, Node) else own for own in outputs]

    def read(self, count: Value) -> Size:
        size = sympy.Symbol(f"_size{next(self._reads)}", integer=True, nonnegative=True)
        self.effects.append(
            values.node("read_sizes", [count], count.dtype, count.shape, names=[size])
        )
        return size

    def add(self, node: Node) -> None:
        example, earlier = node.meta.get("val"), len(self.effects)
        random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        is_ours = getattr(node.target, "namespace", "") == "opsrunner"
        computes = node.op == "call_function" and not random and not is_ours
        # The graphs of branches and loops leave their constants to the library.
        if (
            computes
            and node.graph is self.trace.graph.graph
            and self._fixed >= set(node.all_input_nodes)
        ):
            self._fixed.add(node)
        try:
            value = self._translated(node, example)
        except Unsupported as error:
            if node in self._fixed:
                value = self._folded(node, self._computed(node))
            else:
                self._report(node, str(error))
                value = self._stand_in(example)
        _claim([*tree_leaves(value), *self.effects[earlier:]], module_of(node), node)
        self.values[node] = value

    def _translated(self, node: Node, example: Any) -> Any:
        if node.op == "get_attr":
            return node.graph.owning_module.get_submodule(node.target)
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self.values.__getitem__)
        if isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool | int | float):
            if node.target == torch.ops.aten._local_scalar_dense.default:
                self._read_number(args[0], example)
            return self.trace.size(example)
        if node.target is operator.getitem:
            if args[1] < len(args[0]):
                return args[0][args[1]]
            raise Unsupported(f"its result {args[1]}")

        results = list(example) if isinstance(example, list | tuple) else [example]
        wanted = [self._result(own) if isinstance(own, torch.Tensor) else None for own in results]
        self._check_types(node, wanted)
        are_empty = all(
            own and 0 in own.shape and not any(map(is_unread, own.shape)) for own in wanted
        )
        if _aten.find(node.target) and wanted and are_empty:
            empty = [full(own.shape, 0, own.dtype) for own in wanted if own]
            return empty if isinstance(example, list | tuple) else empty[0]
        first = wanted[0] if wanted else None
        if node.target in CONTROL_OPS:
            found = CONTROL_OPS[node.target](self, *args)
        elif first and any(own.dtype.is_complex for own in [first, *self._tensors(node)]):
            found = _aten.translate_complex(node.target, args, kwargs, first, self.read)
        else:
            found = _aten.translate(node.target, args, kwargs, first, self.read)
        if isinstance(found, list):
            pairs = zip(found, results, strict=False)
            return [self._as(v, own) for v, own in pairs if isinstance(own, torch.Tensor)]
        return self._as(found, example)

    def _as(self, value: Any, example: torch.Tensor) -> Any:
        """In the example's type. The sizes in it that depend on data get their values here."""
        if isinstance(value, Complex):
            return value
        if free_unbacked_symbols(example):
            for size, own in zip(self._result(example).shape, value.shape, strict=True):
                if is_unread(size):
                    self.trace.read[size] = sympy.sympify(own)
        if free_unbacked_symbols(example) or sympy.Tuple(*value.shape).free_symbols - set(
            self.trace.names.values()
        ):
            value = reshape(value, self._result(example).shape)
        return cast(value, example.dtype)

    def _read_number(self, x: Value, example: Any) -> None:
        if x.dtype.is_floating_point:
            raise Unsupported("a Python float from a tensor, as by item()")
        for own in filter(is_unread, sympy.sympify(self.trace.size(example)).free_symbols):
            x = cast(x, torch.int64)
            if example.node.shape_env.var_to_range[own].lower >= 0:
                self.trace.read[own] = self.read(x)
            else:
                above, below = (apply("relu", part) for part in (x, apply("neg", x)))
                self.trace.read[own] = self.read(above) - self.read(below)

    def _tensors(self, node: Node) -> list[Value | Complex]:
        operands = map(self.values.get, node.all_input_nodes)
        return [own for own in operands if isinstance(own, Value | Complex)]

    def _check_types(self, node: Node, results: Iterable[_aten.Result | None]) -> None:
        """f64 may pass through, and reach an op that narrows it. It may not be computed in."""
        given = [own.dtype for own in self._tensors(node)]
        made = [own.dtype for own in results if own]
        carries = getattr(node.target, "__name__", "").partition(".")[0] in _CARRY_F64
        # What follows from constants is left to PyTorch, which computes it in f64.
        passes = node not in self._fixed and (carries or torch.float64 not in made)
        for dtype in made + given:
            if dtype not in (*DTYPES, torch.complex64) and not (dtype == torch.float64 and passes):
                raise Unsupported(f"the type {dtype}")

    def _computed(self, node: Node) -> Any:
        """PyTorch computes what follows from constants alone, if the library cannot."""
        needed = _needed([node])
        for own in self.trace.graph.graph.nodes:
            if own in needed and own not in self._data:
                args, kwargs = torch.fx.map_arg((own.args, own.kwargs), self._data.__getitem__)
                self._data[own] = own.target(*args, **kwargs)
        return self._data[node]

    def _folded(self, node: Node, data: Any) -> Any:
        if isinstance(data, list | tuple):
            return [self._folded(node, item) for item in data]
        if not isinstance(data, torch.Tensor):
            return data
        name = f"{module_of(node)}/{node.name}".removeprefix("/")
        return _constant(name, data.cpu(), is_number=False)

    def _report(self, node: Node, reason: str) -> None:
        source = node.args[0] if node.target is operator.getitem else node
        what = f"{source.target} ({reason})" if reason else str(source.target)
        self.problems.setdefault(what, {}).setdefault(module_of(node), Place.of_node(node).source)

    def _stand_in(self, example: Any) -> Any:
        """Lets the translation go on, to find the other problems."""
        if isinstance(example, list | tuple):
            return [self._stand_in(item) for item in example]
        if not isinstance(example, torch.Tensor):
            return self.trace.size(example)
        result = self._result(example)
        if result.dtype == torch.complex64:
            return Complex(*(Value("input", torch.float32, result.shape) for _ in range(2)))
        return Value("input", result.dtype, result.shape)


def _listing(name: str, problems: Mapping[str, Mapping[str, str]]) -> str:
    lines = [f"{name} uses ops that cannot be translated:"]
    for what, modules in problems.items():
        paths = [path or f"{name} itself" for path in modules]
        more = len(paths) - _MODULES_SHOWN
        rest = f" and {more} more" if more > 0 else ""
        source = next((f", at {own}" for own in modules.values() if own), "")
        lines.append(f"  {what}, in {', '.join(paths[:_MODULES_SHOWN])}{rest}{source}")
    return "\n".join(lines)


def translate(
    trace: Trace, axes: Axes, name: str
) -> tuple[list[Value], dict[str, Value], list[Value]]:
    """The inputs, outputs and effects. Raises one error for all that cannot be translated."""
    translation = Translation(trace)
    inputs = []
    for own, node in trace.inputs.items():
        example, words = node.meta["val"], axes.get(own, {})
        shape = [symbol(words[a]) if a in words else int(n) for a, n in enumerate(example.shape)]
        inputs.append(Value("input", example.dtype, tuple(shape), name=own))
        # Where the module ties one name to others, the nodes speak of those.
        translation.values[node] = reshape(inputs[-1], [trace.size(n) for n in example.shape])
    translation.add_graph(trace.graph.graph, trace.outputs.values())
    outputs = {own: translation.values[node] for own, node in trace.outputs.items()}
    for own, value in outputs.items():
        if value.dtype not in DTYPES and not translation.problems:
            place = Place.of_node(trace.outputs[own])
            where = f"in {place.module or name}" + (f", at {place.source}" if place.file else "")
            raise refusal(f"the output '{own}' is {value.dtype}, which the library lacks, {where}")
    if translation.problems:
        raise refusal(_listing(name, translation.problems))
    return inputs, outputs, translation.effects

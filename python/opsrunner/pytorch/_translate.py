"""From a trace to values of the library's ops."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.fx import Node

from . import _aten
from ._assertions import assertion, data_checks, tensors_read
from ._errors import Unsupported, refusal
from ._nodes.arithmetic import cast
from ._nodes.sizes import symbol
from ._nodes.values import DTYPES, Value, constant, full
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


def _constant(name: str, tensor: torch.Tensor, is_number: bool) -> Value:
    """A tensor of rank 0 becomes a number where it came from one, and where it is f64."""
    is_known = tensor.dtype in DTYPES and is_number
    if tensor.dim() == 0 and (is_known or tensor.dtype == torch.float64):
        return full([], tensor.item(), tensor.dtype)
    return constant(name, tensor)


def _claim(value: Any, module: str, origin: Node | None = None) -> None:
    """Gives the module whatever new values lie behind this one."""
    waiting = list(value) if isinstance(value, list) else [value]
    while waiting:
        own = waiting.pop()
        if isinstance(own, Value) and own.module is None:
            own.module, own.origin = module, origin
            waiting.extend(own.inputs)


class _Translation:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.values: dict[Node, Any] = {}
        #: The modules of each op that has no translation, each with a line of source.
        self.problems: dict[str, dict[str, str]] = {}
        #: The nodes that follow from constants alone, and those of them that have been computed.
        self._fixed = set(trace.constants)
        self._data: dict[Node, Any] = {node: own[1] for node, own in trace.constants.items()}
        shared: dict[Any, Value] = {}
        for node, (name, tensor) in trace.constants.items():
            place = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
            if place not in shared:
                shared[place] = _constant(name, tensor, name.startswith("lifted_tensor"))
            self.values[node] = shared[place]

    def _result(self, example: torch.Tensor) -> _aten.Result:
        return _aten.Result(example.dtype, tuple(self.trace.size(size) for size in example.shape))

    def add(self, node: Node) -> None:
        example = node.meta.get("val")
        random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if node.op == "call_function" and not random and self._fixed >= set(node.all_input_nodes):
            self._fixed.add(node)
        try:
            value = self._translated(node, example)
        except Unsupported as error:
            if node in self._fixed:
                value = self._folded(node, self._computed(node))
            else:
                self._report(node, str(error))
                value = self._stand_in(example)
        _claim(value, module_of(node), node)
        self.values[node] = value

    def _translated(self, node: Node, example: Any) -> Any:
        if node.op != "call_function":  # The body of a `torch.cond`, which is reported itself.
            return None
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self.values.__getitem__)
        if isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool | int | float):
            if node.target == torch.ops.aten._local_scalar_dense.default:
                raise Unsupported("a Python number from a tensor, as by item()")
            return self.trace.size(example)
        if node.target is operator.getitem:
            if args[1] < len(args[0]):
                return args[0][args[1]]
            raise Unsupported(f"its result {args[1]}")

        results = list(example) if isinstance(example, list | tuple) else [example]
        wanted = [self._result(own) if isinstance(own, torch.Tensor) else None for own in results]
        self._check_types(node, wanted)
        if _aten.find(node.target) and wanted and all(own and 0 in own.shape for own in wanted):
            empty = [full(own.shape, 0, own.dtype) for own in wanted if own]
            return empty if isinstance(example, list | tuple) else empty[0]
        found = _aten.translate(node.target, args, kwargs, wanted[0] if wanted else None)
        if isinstance(found, list):
            return [cast(v, own.dtype) for v, own in zip(found, wanted, strict=False) if own]
        return cast(found, self._result(example).dtype)

    def _check_types(self, node: Node, results: Iterable[_aten.Result | None]) -> None:
        """f64 may pass through, and reach an op that narrows it. It may not be computed in."""
        operands = map(self.values.get, node.all_input_nodes)
        given = [own.dtype for own in operands if isinstance(own, Value)]
        made = [own.dtype for own in results if own]
        carries = getattr(node.target, "__name__", "").partition(".")[0] in _CARRY_F64
        # What follows from constants is left to PyTorch, which computes it in f64.
        passes = node not in self._fixed and (carries or torch.float64 not in made)
        for dtype in made + given:
            if dtype not in DTYPES and not (dtype == torch.float64 and passes):
                raise Unsupported(f"the type {dtype}")

    def assertions(self, checks: Iterable[Node]) -> list[Value]:
        found = []
        for check in checks:
            try:
                found.append(assertion(check, self.trace, self.values))
                _claim(found[-1], module_of(check), check)
            except Unsupported as error:
                self._report(check, str(error))
        return [value for value in found if not value.number]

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
    """The inputs, outputs and assertions. Raises one error for all that cannot be translated."""
    translation = _Translation(trace)
    inputs = []
    for own, node in trace.inputs.items():
        example, words = node.meta["val"], axes.get(own, {})
        shape = [symbol(words[a]) if a in words else int(n) for a, n in enumerate(example.shape)]
        inputs.append(Value("input", example.dtype, tuple(shape), name=own))
        # Where the module ties one name to others, the nodes speak of those.
        translation.values[node] = reshape(inputs[-1], [trace.size(n) for n in example.shape])
    checks = data_checks(trace)
    checked = [tensor for check in checks for tensor in tensors_read(check)]
    needed = _needed([*trace.outputs.values(), *checked])
    for node in trace.graph.graph.nodes:
        if node in needed and node.op != "placeholder":
            translation.add(node)
    assertions = translation.assertions(checks)
    outputs = {own: translation.values[node] for own, node in trace.outputs.items()}
    for own, value in outputs.items():
        if value.dtype not in DTYPES and not translation.problems:
            place = Place.of_node(trace.outputs[own])
            where = f"in {place.module or name}" + (f", at {place.source}" if place.file else "")
            raise refusal(f"the output '{own}' is {value.dtype}, which the library lacks, {where}")
    if translation.problems:
        raise refusal(_listing(name, translation.problems))
    return inputs, outputs, assertions

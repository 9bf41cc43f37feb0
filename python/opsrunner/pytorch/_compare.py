"""`compare`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from .._context import Context
from ._accuracy import TOLERANCES, relative_error
from ._call import Call, named_tensors
from ._errors import misuse
from ._graph_file import GraphFile
from ._nodes.values import DTYPES
from ._trace import Axes, Tensors, trace
from ._translate import translate
from ._written import make_runner, run


@dataclass(frozen=True)
class Difference:
    """How far one tensor that a module returned is from PyTorch's."""

    #: The path, as in `named_modules()`. That of the whole module is empty.
    module: str
    #: The name of its class.
    kind: str
    #: Which of the module's calls this was, from 0.
    call: int
    #: The tensor's name, as an export of that module would have it.
    output: str
    shape: tuple[int, ...]
    #: The relative L2 error, or for integers the share that differs.
    error: float


def _label(row: Difference) -> str:
    call = f" (call {row.call + 1})" if row.call else ""
    output = "" if row.output == "output" else f": {row.output}"
    return f"{row.module or row.kind}{call}{output}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. It prints as a table."""

    #: In the order in which the modules returned, so the whole module's outputs are last.
    rows: tuple[Difference, ...]
    tolerance: float

    @property
    def first_divergence(self) -> Difference | None:
        """The first row whose error is above the tolerance."""
        return next((row for row in self.rows if row.error > self.tolerance), None)

    def __repr__(self) -> str:
        table = [("module", "kind", "shape", "error", "")]
        for row in self.rows:
            mark = "differs" if row.error > self.tolerance else ""
            table.append((_label(row), row.kind, str(list(row.shape)), f"{row.error:.1e}", mark))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        first = self.first_divergence
        verdict = f"{_label(first)} is the first to differ" if first else "No module differs"
        return "\n".join([*lines, "", f"{verdict} by more than {self.tolerance:g}."])


class _Taps:
    """Calls the module, and returns what each of its parts returned as well."""

    def __init__(self, call: Call) -> None:
        self._call = call
        #: What each tensor's key stands for.
        self.rows: dict[str, Difference] = {}

    def __call__(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        tensors: dict[str, torch.Tensor] = {}
        calls: Counter[str] = Counter()

        def keep(path: str, module: torch.nn.Module, _: Any, result: Any) -> None:
            for name, tensor in named_tensors(result):
                if tensor.dtype in DTYPES:
                    key = repr((path, calls[path], name))
                    self.rows[key] = Difference(
                        path, type(module).__name__, calls[path], name, (), 0
                    )
                    tensors[key] = tensor.clone()  # A later module may write into it.
            calls[path] += 1

        parts = [(path, part) for path, part in self._call.module.named_modules() if path]
        hooks = [part.register_forward_hook(partial(keep, path)) for path, part in parts]
        try:
            outputs = self._call(inputs)
        finally:
            for hook in hooks:
                hook.remove()
        keep("", self._call.module, None, outputs)
        return tensors


def differences(
    call: Call, axes: Axes, inputs: Tensors, context: Context, dtype: torch.dtype | None = None
) -> Comparison:
    """Compares each part of a module that is ready for inference."""
    taps, name = _Taps(call), call.places.name
    wanted = call.eager(inputs, run=taps)
    ports, outputs, effects = translate(trace(call, axes, taps), axes, name)
    reads = [own for own in effects if own.op == "read_sizes"]
    given = {n: x.to(dtype) if dtype and x.is_floating_point() else x for n, x in inputs.items()}
    # Nodes whose results are kept do not fuse, so the module's own outputs get a run without them.
    found: dict[str, torch.Tensor] = {}
    for of_parts in (True, False):
        own = {key: v for key, v in outputs.items() if bool(taps.rows[key].module) == of_parts}
        if own:
            found |= run(make_runner(context, GraphFile(name, ports, own, {}, reads), dtype), given)
    rows = (
        replace(taps.rows[key], shape=tuple(x.shape), error=relative_error(found[key], x))
        for key, x in wanted.items()
        if key in found
    )
    return Comparison(tuple(rows), _tolerance(list(wanted.values()), dtype))


def _tolerance(tensors: Sequence[torch.Tensor], dtype: torch.dtype | None) -> float:
    dtypes = {torch.float32, dtype, *(tensor.dtype for tensor in tensors)}
    return max(TOLERANCES[own] for own in dtypes if own in TOLERANCES)


def compare(
    module: torch.nn.Module,
    inputs: Mapping[str, Any],
    *,
    device: str | torch.device | None = None,
    dtype: torch.dtype | None = None,
    tolerance: float | None = None,
) -> Comparison:
    """Runs the module in PyTorch on the CPU, and its export, and compares what each part returns.

    Args:
        module: As for `export`.
        inputs: As for `export`.
        device: Where the export runs. By default, where the inputs are.
        dtype: A floating type to which the export is converted, as by `load_graph`.
        tolerance: By default 1e-4, or 1e-2 with f16 and 5e-2 with bf16.
    """
    if dtype is not None and dtype not in TOLERANCES:
        raise misuse(f"dtype must be torch.float32, float16 or bfloat16, not {dtype!r}")
    if tolerance is not None and not tolerance >= 0:
        raise misuse(f"the tolerance must be at least 0, not {tolerance}")
    call = Call(module, inputs)
    devices = (inputs[name].device for name in call.examples)
    context = Context(next(devices, "cpu") if device is None else device)
    with call.inference():
        comparison = differences(call, {}, call.examples, context, dtype)
    return comparison if tolerance is None else replace(comparison, tolerance=tolerance)

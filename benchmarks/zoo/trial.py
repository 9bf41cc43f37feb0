"""One model of the zoo, made ready in opsrunner and in PyTorch, and then timed."""

import copy
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import opsrunner
import torch
from torch_peer import captured, median_ms

from zoo.cases import ALL, MainResult

Axes = dict[str, dict[int, str]]
Inputs = dict[str, torch.Tensor]


@dataclass
class Figures:
    #: Under "untuned", "tuned", "onnx", "graph" and "compiled".
    milliseconds: dict[str, float] = field(default_factory=dict)
    error: float = 0
    torch_error: float = 0
    first_result_s: float = 0
    #: The time to plan each shape that is new to the runner.
    new_shape_ms: list[float] = field(default_factory=list)


def relative_error(result: torch.Tensor, expected: torch.Tensor) -> float:
    return float((result.float() - expected).norm() / expected.norm())


def resized(inputs: Inputs, axes: Axes, change: Callable[[int], int]) -> Inputs:
    return {
        name: x.new_zeros([change(n) if i in axes[name] else n for i, n in enumerate(x.shape)])
        for name, x in inputs.items()
    }


class InOrder(torch.nn.Module):
    """Takes a module's inputs by position."""

    def __init__(self, module: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.module(**dict(zip(self.names, inputs, strict=True)))


class Trial:
    """Making one takes minutes of the host's time, so several may be made side by side."""

    def __init__(self, name: str, variant: str, tunes: bool) -> None:
        f32 = variant == "f32"
        torch.manual_seed(0)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False
        with torch.device("cuda"):
            case = ALL[name]()
        self.module = MainResult(case).eval()
        self.expected = self.module(**case.inputs)
        dtype = torch.float32 if f32 else case.dtype
        self.module.to(dtype)
        self.inputs = {
            key: x.to(dtype) if x.is_floating_point() else x for key, x in case.inputs.items()
        }
        self.torch_error = relative_error(self.module(**self.inputs), self.expected)
        self.batch_axes = {key: {0: "batch"} for key in self.inputs}
        self.free_axes = {} if variant else case.free_axes

        self.context = opsrunner.Context("cuda:0")
        self.steps: dict[str, Callable[[], object]] = {}
        with tempfile.TemporaryDirectory() as folder:
            files = self.export(Path(folder) / "batch", self.batch_axes)
            self.graph = opsrunner.load_graph(self.context, *files)
            if tunes:
                tuning = opsrunner.Context("cuda:0", tune="measure")
                runner = opsrunner.OpsRunner(tuning, opsrunner.load_graph(tuning, *files))
                self.steps["tuned"] = runner.setup(self.inputs).bind(self.inputs).launch
            if self.free_axes:
                files = self.export(Path(folder) / "free", self.free_axes)
                self.free_graph = opsrunner.load_graph(self.context, *files)
            self.through_onnx = self.bind_onnx(Path(folder)) if variant == "onnx" else None
        self.prepare_torch(compiles=not variant)

    def bind_onnx(self, folder: Path) -> opsrunner.Execution:
        path, shapes = folder / "model.onnx", tuple(self.batch_axes.values())
        module = InOrder(self.module, list(self.inputs)).eval()
        examples = tuple(self.inputs.values())
        names = list(self.inputs)
        torch.onnx.export(module, examples, path, input_names=names, dynamic_shapes=(shapes,))
        runner = opsrunner.OpsRunner(self.context, opsrunner.load_onnx(self.context, path))
        execution = runner.setup(self.inputs).bind(self.inputs)
        self.steps["onnx"] = execution.launch
        return execution

    def export(self, folder: Path, axes: Axes) -> tuple[Path, Path]:
        opsrunner.export(self.module, self.inputs, folder, axes)
        return folder / "graph.json", folder / "weights.safetensors"

    def prepare_torch(self, compiles: bool) -> None:
        self.peer = copy.deepcopy(self.module)
        for layer in self.peer.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.weight.data = layer.weight.contiguous(memory_format=torch.channels_last)
        self.steps["graph"] = captured(lambda: self.peer(**self.inputs))
        if compiles:
            self.compiled = torch.compile(self.peer, dynamic=False, options={"freezing": True})
            self.steps["compiled"] = captured(lambda: self.compiled(**self.inputs))

    def new_shapes(
        self, runner: opsrunner.OpsRunner
    ) -> Iterator[tuple[opsrunner.OpsRunner, Inputs]]:
        for more in (1, 2, 3, 5, 9):
            yield runner, resized(self.inputs, self.batch_axes, more.__add__)
        if self.free_axes:
            runner = opsrunner.OpsRunner(self.context, self.free_graph)
            runner.setup(self.inputs)
            for less in (-32, -45, -64, -96, -101):
                yield runner, resized(self.inputs, self.free_axes, less.__add__)

    def measure(self) -> Figures:
        """Nothing else may use the GPU meanwhile."""
        figures = Figures(torch_error=self.torch_error)
        start = time.perf_counter()
        runner = opsrunner.OpsRunner(self.context, self.graph)
        execution = runner.setup(self.inputs).bind(self.inputs)
        execution.launch()
        execution.check()
        figures.first_result_s = time.perf_counter() - start
        for side, step in (self.steps | {"untuned": execution.launch}).items():
            figures.milliseconds[side] = median_ms(step, 5, 10)
        outputs = (self.through_onnx or execution).outputs
        figures.error = relative_error(next(iter(outputs.values())), self.expected)
        for planner, inputs in self.new_shapes(runner):
            start = time.perf_counter()
            planner.setup(inputs)
            figures.new_shape_ms.append((time.perf_counter() - start) * 1e3)
        return figures

"""One model of the zoo under `torch.compile`, with our backend or with Inductor."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import opsrunner
import opsrunner.pytorch
import torch
from opsrunner._files import graph_from_text
from opsrunner.pytorch._call import Call
from opsrunner.pytorch._graph_file import GraphFile
from opsrunner.pytorch._trace import trace
from opsrunner.pytorch._translate import translate
from torch_peer import captured, median_ms

from zoo.cases import ALL, MainResult
from zoo.trial import relative_error


@dataclass
class Figures:
    milliseconds: dict[str, float] = field(default_factory=dict)
    #: The relative error of each step's last result, against the module in f32.
    errors: dict[str, float] = field(default_factory=dict)
    torch_error: float = 0


class BackendTrial:
    def __init__(self, name: str) -> None:
        torch.manual_seed(0)
        torch.backends.cudnn.allow_tf32 = False
        with torch.device("cuda"):
            case = ALL[name]()
        self.module = MainResult(case).eval()
        self.expected = self.module(**case.inputs)
        self.module.to(case.dtype)
        self.inputs = {
            key: x.to(case.dtype) if x.is_floating_point() else x for key, x in case.inputs.items()
        }
        self.torch_error = relative_error(self.module(**self.inputs), self.expected)
        self.steps: dict[str, Callable[[], object]] = {}
        self.results: dict[str, torch.Tensor] = {}

    def compile(self, side: str, **settings: Any) -> float:
        """Adds a plain call and a CUDA graph of it. Returns the seconds to the first result."""
        torch.cuda.synchronize()
        start = time.perf_counter()
        compiled = torch.compile(self.module, **settings)
        compiled(**self.inputs)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start

        def step(label: str) -> Callable[[], torch.Tensor]:
            def call() -> torch.Tensor:
                self.results[label] = compiled(**self.inputs)
                return self.results[label]

            return call

        self.steps[side] = step(side)
        self.steps[f"{side} in a graph"] = captured(step(f"{side} in a graph"))
        return seconds

    def export(self) -> None:
        """The graph that `export` would write, without the slow proof on the CPU."""
        call = Call(self.module, self.inputs, None)
        with call.inference():
            ports, outputs, effects = translate(trace(call, {}), {}, "model")
        file = GraphFile("model", ports, outputs, {}, effects)
        context = opsrunner.Context("cuda:0")
        runner = opsrunner.OpsRunner(context, graph_from_text(context, file.text(), file.weights))
        self.plan = runner.setup(self.inputs)
        execution = self.plan.bind(self.inputs)
        self.steps["exported"] = execution.launch
        self.results["exported"] = next(iter(execution.outputs.values()))

    def measure(self) -> Figures:
        """Nothing else may use the GPU meanwhile."""
        figures = Figures(torch_error=self.torch_error)
        for side, step in self.steps.items():
            figures.milliseconds[side] = median_ms(step, 5, 10)
            figures.errors[side] = relative_error(self.results[side], self.expected)
        return figures

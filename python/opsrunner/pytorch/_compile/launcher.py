"""Launching a runner on PyTorch's tensors, with little work on the host once a call recurs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from ... import _core
from ..._call import Named
from ..._kinds import Given
from ..._streams import streams_of
from .._nodes.values import DTYPES
from .piece_graph import PieceGraph

Tensors: TypeAlias = Sequence[torch.Tensor]
Work: TypeAlias = _core.Execution | _core.Enqueued

_TORCH_DTYPES = {name: dtype for dtype, name in DTYPES.items()}
#: No kernel asks for a greater alignment than this.
_ALIGNMENT = 16
#: The number of plans that a launcher remembers, and of sets of addresses for each.
_REMEMBERED = 64


def borrowed(tensor: torch.Tensor, name: str) -> _core.Tensor:
    """It neither waits for the tensor nor keeps it alive."""
    kind = Given(tensor, name).kind
    return kind.borrow(tensor, None).unowned()


def _remember(table: dict[Any, Any], key: object, value: object) -> None:
    table[key] = value
    if len(table) > _REMEMBERED:
        table.pop(list(table).pop(0), None)


@dataclass
class Planned:
    plan: _core.Plan
    outputs: list[tuple[tuple[int, ...], torch.dtype]]
    workspace_bytes: int
    #: Whether it may have a fault that follows from shapes and constants. One run settles that.
    is_untried: bool
    #: By their stream and addresses. None stands for those that have been met only once.
    executions: dict[tuple[int, ...], _core.Execution | None] = field(default_factory=dict)


class Launcher:
    """A runner with one set of weights. `weights` may hold more than the runner takes."""

    def __init__(
        self,
        runner: _core.OpsRunner,
        graph: PieceGraph,
        weights: Mapping[str, _core.Tensor],
        device: torch.device,
    ) -> None:
        self._runner, self._device = runner, device
        self._input_names = [own.name for own in graph.inputs]
        self._weights = [
            (own.name, weights[own.name]) for own in graph.weights if own.name in weights
        ]
        self._plans: dict[object, Planned] = {}
        #: What the caller's CUDA graphs need for as long as they may be replayed.
        self._captured: list[Work] = []

    @staticmethod
    def layout_of(inputs: Tensors) -> object:
        """What a plan depends on. Dynamo's guards have fixed the types."""
        return tuple([(own.shape, own.stride(), own.data_ptr() % _ALIGNMENT) for own in inputs])

    def has_plan(self, layout: object) -> bool:
        return layout in self._plans

    def plan(self, layout: object, inputs: Tensors) -> Planned:
        if (planned := self._plans.get(layout)) is None:
            plan = self._runner.setup(self._named(inputs), [], [])
            outputs = [(shape, _TORCH_DTYPES[dtype]) for _, dtype, shape in plan.outputs()]
            planned = Planned(plan, outputs, plan.workspace_bytes(), plan.may_fault())
            _remember(self._plans, layout, planned)
        return planned

    def outputs(self, planned: Planned) -> list[torch.Tensor]:
        device = self._device
        return [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in planned.outputs]

    def workspace(self, planned: Planned) -> torch.Tensor:
        if self._device.type == "cuda":
            return torch.empty(planned.workspace_bytes, dtype=torch.uint8, device=self._device)
        # On the CPU, PyTorch aligns less strictly than a workspace must be.
        spare = torch.empty(planned.workspace_bytes + 256, dtype=torch.uint8, device=self._device)
        return spare[-spare.data_ptr() % 256 :]

    def launch(
        self,
        planned: Planned,
        inputs: Tensors,
        outputs: Tensors,
        workspace: torch.Tensor,
        stream: int,
        is_captured: bool = False,
    ) -> Work:
        """PyTorch's allocator tends to give the same addresses again, and those replay a graph."""
        key = (stream, workspace.data_ptr(), *map(torch.Tensor.data_ptr, (*inputs, *outputs)))
        execution = None if is_captured else planned.executions.get(key)
        if execution is None:
            given = self._named(inputs)
            results = [("", borrowed(own, "an output")) for own in outputs]
            memory = borrowed(workspace, "the workspace")
            if is_captured or key not in planned.executions:
                work = self._runner.execute(planned.plan, given, [], results, memory, stream)
                if is_captured:
                    self._captured.append(work)
                else:
                    _remember(planned.executions, key, None)
                return work
            execution = planned.executions[key] = planned.plan.bind(given, [], results, memory)
        execution.launch(stream)
        return execution

    def keep(self, work: Work, stream: int) -> None:
        """Holds the plan's kernels and constants until the GPU is done with them."""
        if self._device.type == "cuda":
            streams_of(self._device.index).keep(stream, work, ())

    def _named(self, inputs: Tensors) -> Named:
        pairs = zip(self._input_names, inputs, strict=True)
        return [(name, borrowed(own, f"the input '{name}'")) for name, own in pairs] + self._weights

"""Running a graph."""

from collections.abc import Mapping
from typing import Any

from . import _core
from ._call import Arrays, Call
from ._context import Context
from ._graph import Graph
from ._plan import Enqueued, Keeper, Plan
from ._tensor import Array, Tensor


class OpsRunner:
    """Checks a graph, fuses its ops, and runs it. Any number of threads may use it at once.

    Arrays are given as a dict, or as a list in the graph's order. Without a `stream`, work goes on
    the current stream of the arrays' library, or else on the default stream.
    """

    def __init__(self, context: Context, graph: Graph) -> None:
        self._core = _core.OpsRunner(context._core, graph._core)
        self._keeper = Keeper(context._core)
        self.context = context
        #: Whether a size, a branch or a loop depends on an array's contents. Only `run` takes
        #: such a graph.
        self.depends_on_data = self._core.depends_on_data()

    def run(
        self, inputs: Arrays, states: Arrays | None = None, stream: object = None
    ) -> dict[str, Any]:
        """Sets up, allocates, executes, waits and checks.

        The results are of the inputs' kind. Inputs on the CPU are copied to a GPU, and back.
        """
        call = Call(self.context._core, inputs, states, None, stream)
        call.upload_inputs()
        if self.depends_on_data:
            outputs = self._core.run(call.inputs, call.states, call.stream)
            results: dict[str, Any] = {name: Tensor(tensor) for name, tensor in outputs}
        else:
            plan = self._core.setup(call.inputs, call.states, [])
            results = call.complete_outputs(plan)
            self._keeper.check(self._enqueue(plan, call, None))
        if call.from_host:
            results = {name: Tensor.cpu(tensor) for name, tensor in results.items()}
        return call.adopt(results)

    def setup(
        self, inputs: Arrays, states: Arrays | None = None, outputs: Arrays | None = None
    ) -> Plan:
        """The plan for these arrays' shapes, strides and alignments, from the cache if it is there.

        States may be left out if the inputs fix their shapes. Outputs are contiguous unless given.
        """
        call = Call(self.context._core, inputs, states, outputs, None)
        return Plan(self._core.setup(call.inputs, call.states, call.outputs), self._keeper)

    def setup_for(self, dims: Mapping[str, int]) -> Plan:
        """The plan for contiguous, aligned arrays at these dimensions."""
        return Plan(self._core.setup_for(dict(dims)), self._keeper)

    def prepare(self, ranges: Mapping[str, tuple[int, int]]) -> int:
        """Builds whatever is slow for each dimension's (least, greatest).

        Returns a workspace size that every later plan in them fits, given contiguous arrays.
        """
        return self._core.prepare(dict(ranges))

    def execute(
        self,
        plan: Plan,
        inputs: Arrays,
        states: Arrays | None = None,
        outputs: Arrays | None = None,
        workspace: Array | None = None,
        stream: object = None,
    ) -> Enqueued:
        """Enqueues the plan, and does not wait. What is left out is allocated."""
        call = Call(self.context._core, inputs, states, outputs, stream)
        results = call.complete_outputs(plan._core)
        core = self._enqueue(plan._core, call, workspace)
        return Enqueued(core, self._keeper, call.adopt(results))

    def _enqueue(self, plan: _core.Plan, call: Call, workspace: Array | None) -> _core.Enqueued:
        memory = call.workspace(plan, workspace)
        work = None
        try:
            work = self._core.execute(
                plan, call.inputs, call.states, call.outputs, memory, call.stream
            )
            return work
        finally:
            # Some kernels may have been launched before one failed.
            self._keeper.keep(call.stream, (plan, work), call.kept)

"""Comparing what a graph file computes with what its module does."""

import enum
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import torch

from .._error import Error
from .._progress import stage
from ._accuracy import TOLERANCES, Gap, relative_error
from ._buffers import MoreBuffers
from ._call import Call
from ._compare import differences
from ._dynamic import Conditions
from ._errors import refusal, some, summary
from ._graph_file import GraphFile
from ._grid import Point, point_text
from ._places import Place
from ._samples import Values, sample
from ._trace import Axes, Tensors, Trace
from ._work import Work
from ._written import Written, make_runner

#: The work after which the proof makes only the runs that it cannot do without.
_BUDGET = 5e11
#: A run with more work than this is made at smaller sizes, if there are any.
LARGE_RUN = 1e10
#: Above this work, the first run of a proof is a sketch, and above the second figure any other is.
_FIRST_SKETCH, _LATER_SKETCH = 1.5e11, 2e10
#: The module gets each of these in turn, until it accepts one and returns numbers.
_TELLING = (Values.MIXED, Values.NARROW, Values.EXAMPLE, Values.FIRST)


class Verdict(enum.Enum):
    AGREES = enum.auto()
    DIFFERS = enum.auto()
    #: The module takes no input of those sizes that could be found.
    UNKNOWN = enum.auto()


@dataclass
class Finding:
    verdict: Verdict
    inputs: Tensors
    #: The module's outputs, if it has any.
    wanted: Tensors = field(default_factory=dict)
    #: What went wrong, and where, if that is known.
    reason: str = ""
    place: Place | None = None
    #: The output that differs.
    output: str = ""


def _tolerances(trace: Trace) -> dict[str, float]:
    """For each output, that of the least precise type that leads to it."""
    found: dict[torch.fx.Node, float] = {}
    for node in trace.graph.graph.nodes:
        own = TOLERANCES.get(getattr(node.meta.get("val"), "dtype", None), 0)
        found[node] = max(
            own, TOLERANCES[torch.float32], *map(found.__getitem__, node.all_input_nodes)
        )
    return {name: found[node] for name, node in trace.outputs.items()}


def _type_text(x: torch.Tensor | None) -> str:
    return "missing" if x is None else f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"


def _is_telling(outputs: Tensors) -> bool:
    return all(not x.numel() or bool(x.isfinite().any()) for x in outputs.values())


class Proof:
    """Runs a module and its graph file side by side."""

    def __init__(self, call: Call, trace: Trace, axes: Axes, file: GraphFile, work: Work) -> None:
        self.call, self.trace, self.axes, self.work = call, trace, axes, work
        self._file = file
        self._tolerances = _tolerances(trace)
        self._findings: dict[str, Finding] = {}
        #: The work that is left of the budget.
        self.budget = _BUDGET
        try:
            self._written = Written(file)
        except Error as error:
            raise self._cannot_run(error) from None

    def prove(self, conditions: Conditions) -> Point:
        """Raises a refusal unless the two agree at ordinary sizes. Returns those sizes."""
        centre = conditions.traced
        if self.work.at(centre) - self.work.fixed > LARGE_RUN:
            centre = self._shrunk(conditions)
        if self.at(centre).verdict is Verdict.UNKNOWN:
            centre = conditions.traced
        first = self.at(centre)
        if first.verdict is not Verdict.AGREES:
            raise self._refusal(first, centre)
        self._check_state(first.inputs, self.work.at(centre))

        grid = conditions.grid(centre)
        ordinary = grid.meets(conditions.firm + conditions.doubtful) & grid.at_least(2)
        moved = sum((column != centre[word]).double() for word, column in grid.columns.items())
        target = {word: size + 1 + i for i, (word, size) in enumerate(centre.items())}
        near = self.work.over(grid) <= 2 * max(self.work.at(centre), LARGE_RUN)
        other = grid.best(ordinary & near, grid.distance(target) - 2 * moved)
        runs: list[tuple[Point, Sequence[Values]]] = [(centre, (Values.EXAMPLE,))]
        runs += [(other, _TELLING)] if other and other != centre else []
        runs += [(centre, (Values.WIDE,))] if self.trace.questions else []
        for point, kinds in runs:
            # Half of the budget is kept for the special sizes.
            if self.budget - self.work.at(point) > _BUDGET / 2:
                finding = self._first_telling(point, kinds)
                if finding.verdict is Verdict.DIFFERS:
                    raise self._refusal(finding, point)
        return centre

    def _shrunk(self, conditions: Conditions) -> Point:
        """Ordinary sizes that are as near the example's as a small run allows."""
        centre = conditions.traced
        for _ in centre:
            grid = conditions.grid(centre)
            ordinary = grid.meets(conditions.firm + conditions.doubtful) & grid.at_least(2)
            for word, column in grid.columns.items():
                ordinary &= column <= conditions.traced[word]
            excess = (self.work.over(grid) - self.work.fixed - LARGE_RUN).clamp(min=0)
            centre = grid.best(ordinary, excess + grid.distance(conditions.traced)) or centre
        return centre

    def at(self, point: Point) -> Finding:
        """Whether the two agree at these sizes, on inputs that can tell branches apart."""
        key = point_text(point)
        if key not in self._findings:
            finding = self._first_telling(point, _TELLING)
            # A few elements may all fall on one side of a branch.
            few = any(0 < x.numel() < 16 for x in finding.inputs.values())
            for seed in range(1, min(int(5e8 // max(self.work.at(point), 1)), 8) if few else 0):
                if finding.verdict is Verdict.AGREES:
                    again = self._first_telling(point, _TELLING[:2], seed)
                    finding = again if again.verdict is Verdict.DIFFERS else finding
            self._findings[key] = finding
        return self._findings[key]

    def runs_at(self, point: Point, finding: Finding) -> bool:
        """Whether the graph gives values for the inputs of a finding."""
        work = self.work.at(point)
        try:
            found = self._written.run(finding.inputs, point, work, work > _LATER_SKETCH)
        except Error:
            return False
        return any(x.numel() for x in found.values())

    def check_setup(self, file: GraphFile, point: Point) -> None:
        """Makes sure that the file with its requirements gives a runner, which takes the sizes."""
        try:
            runner = make_runner(self._written.context, file)
            if not runner.depends_on_data:
                runner.setup_for(point)
        except Error as error:
            raise self._cannot_run(error) from None

    def _first_telling(self, point: Point, kinds: Sequence[Values], seed: int = 0) -> Finding:
        findings: dict[Values, Finding] = {}
        for values in kinds:
            inputs = sample(self.call.examples, self.axes, point, values, seed)
            if any(
                all(map(torch.equal, inputs.values(), own.inputs.values()))
                for own in findings.values()
            ):
                continue
            finding = findings[values] = self._compared(inputs, point)
            if finding.verdict is Verdict.DIFFERS:
                finding.reason += f", on {values.value}"
                return finding
            if finding.verdict is Verdict.AGREES and _is_telling(finding.wanted):
                return finding
        agreeing = (own for own in findings.values() if own.verdict is Verdict.AGREES)
        return next(agreeing, findings.get(Values.EXAMPLE, findings[kinds[0]]))

    def _compared(self, inputs: Tensors, point: Point) -> Finding:
        stage("comparing with the module" + (f" at {point_text(point)}" if point else ""))
        work = self.work.at(point)
        if work > (_LATER_SKETCH if self._findings else _FIRST_SKETCH):
            # A sketch may overflow, or shorten a product that the translation has rearranged.
            finding = self._run_both(inputs, point, is_sketch=True)
            if finding.verdict is Verdict.UNKNOWN or (
                finding.verdict is Verdict.AGREES and _is_telling(finding.wanted)
            ):
                return finding
        return self._run_both(inputs, point, is_sketch=False)

    def _run_both(self, inputs: Tensors, point: Point, is_sketch: bool) -> Finding:
        work = self.work.at(point)
        try:
            wanted = self.call.eager(inputs, is_sketch)
        except Error as error:  # It ran, but what it returned has no place in a graph.
            return Finding(Verdict.DIFFERS, inputs, reason=str(error))
        except Exception as error:
            return Finding(
                Verdict.UNKNOWN, inputs, {}, summary(error), self.call.places.of_error(error)
            )
        self.budget -= work / 3 if is_sketch else work
        try:
            found = self._written.run(inputs, point, work, is_sketch)
        except Error as error:
            reason = f'the graph fails with "{error}"'
            return Finding(Verdict.DIFFERS, inputs, wanted, reason, self._node_place(error))
        for name, fault in self._differences(found, wanted, inputs, work, is_sketch).items():
            return Finding(
                Verdict.DIFFERS, inputs, wanted, f"the output '{name}' {fault}", None, name
            )
        return Finding(Verdict.AGREES, inputs, wanted)

    def _differences(
        self, found: Tensors, wanted: Tensors, inputs: Tensors, work: float, is_sketch: bool
    ) -> dict[str, str]:
        """What is wrong with each output that differs by more than rounding explains."""
        for name in {**wanted, **found}:
            ours, theirs = _type_text(found.get(name)), _type_text(wanted.get(name))
            if ours != theirs:
                return {name: f"is {ours}, but the module's is {theirs}"}
        gaps = {name: Gap(found[name], x, self._tolerances[name]) for name, x in wanted.items()}
        gaps = {name: gap for name, gap in gaps.items() if gap.excess() > 1}
        if gaps and work <= LARGE_RUN:  # Or the module's own randomness would count as rounding.
            again = self.call.eager(inputs, is_sketch)
            for name in gaps:
                if relative_error(again[name], wanted[name]) > self._tolerances[name]:
                    return {name: "changes from one call of the module to the next"}
        # A near tie or a cancellation magnifies rounding errors, in the module as in the graph.
        for seed in range(3 if work > LARGE_RUN else 16):
            hopeless = any(gap.noise and gap.excess() > 10 for gap in gaps.values())
            if not gaps or (hopeless and work > _BUDGET):
                break
            with suppress(Exception):  # The perturbation may move an index out of its range.
                perturbed = self.call.eager(inputs, is_sketch, seed)
                for name, gap in gaps.items():
                    gap.allow_for(perturbed[name])
            gaps = {name: gap for name, gap in gaps.items() if gap.excess() > 1}
        return {name: str(gap) for name, gap in gaps.items()}

    def _check_state(self, inputs: Tensors, work: float) -> None:
        """A module may keep caches, but its next call must not give something else."""
        if not self.call.state.changes():
            return
        is_sketch = work > _LATER_SKETCH
        wanted = self.call.eager(inputs, is_sketch)
        changes = self.call.state.changes()
        try:
            again = self.call.eager(inputs, is_sketch, afresh=False)
        except Exception:
            again = {}
        if self._differences(again, wanted, inputs, _BUDGET, is_sketch):
            if changes and self.call.add_buffers(changes):  # It assigns new tensors to them.
                raise MoreBuffers
            name, places = self.call.places.name, self.call.places
            raise refusal(
                f"{name} keeps state from one call to the next, as no graph can: {some(changes)}"
                + places.text(Place(places.owner(changes[0] if changes else "")))
            )

    def _node_place(self, error: Error) -> Place:
        """That of the node with which a message of the library begins."""
        for name, origin in self._file.origins.items():
            if origin and str(error).startswith(f"{name}: "):
                return Place.of_node(origin)
        return Place()

    def _cannot_run(self, error: Error) -> Error:
        places = self.call.places
        reason = f"the export of {places.name} would not run: {error}"
        return refusal(reason + places.text(self._node_place(error)))

    def _refusal(self, finding: Finding, point: Point) -> Error:
        places = self.call.places
        reason = finding.reason + (f", at {point_text(point)}" if point else "")
        if finding.verdict is Verdict.UNKNOWN:
            reason = f"{places.name} fails on its example, so no export can be checked: {reason}"
        else:
            reason = f"the export of {places.name} would not compute what the module does: {reason}"
        return refusal(reason + places.text(finding.place or self._culprit(finding, point)))

    def _culprit(self, finding: Finding, point: Point) -> Place:
        """The first part whose result differs, which takes a second trace to find."""
        path = None
        if self.work.at(point) < 10 * LARGE_RUN:
            with suppress(Exception):
                parts = differences(self.call, self.axes, finding.inputs, self._written.context)
                path = parts.first_divergence.module if parts.first_divergence else None
        asking = [own for own in self.trace.questions if path in (None, own.module)]
        # An installed library asks in many places, and is less likely at fault than other code.
        asking.sort(key=lambda own: "-packages" not in own.file)
        nodes = list(self.trace.graph.graph.nodes)
        nodes += [node for name, node in self.trace.outputs.items() if name == finding.output]
        places = map(Place.of_node, nodes)
        computing = [own for own in places if own.module == (path or "") and own.file]
        return next(iter(asking[-1:] + computing[-1:]), Place(path or ""))

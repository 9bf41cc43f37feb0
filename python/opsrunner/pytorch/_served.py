"""Which sizes an export serves.

PyTorch traces as if every dynamic size were at least 2, and records many guards that the graph does
not need. The proof runs at the sizes in question, and those where the graph is wrong are refused.
"""

import warnings
from typing import Any

import sympy
import torch

from ._dynamic import Conditions, condition_text, is_idle, spelled
from ._grid import Grid, Point, point_text
from ._nodes.sizes import symbol
from ._proof import LARGE_RUN, Proof, Verdict
from ._trace import quietly
from ._watching import decisions_at

#: If a special size is wrong beside this many small values of the others, it is refused beside any.
_MOST_REFUSED_POINTS = 8


def _is_at(special: Point) -> Any:
    """The condition that the sizes have these values. The trace's own symbols are never 0."""
    return sympy.And(
        *(
            sympy.Eq(symbol(word) if size else sympy.Symbol(word, integer=True), size)
            for word, size in special.items()
        )
    )


class _Search:
    def __init__(self, proof: Proof, conditions: Conditions, centre: Point) -> None:
        self._proof, self._conditions, self._centre = proof, conditions, centre
        self._grid = conditions.grid(centre)
        self._raised = Grid({word: own.clamp(min=2) for word, own in self._grid.columns.items()})
        self._distance = self._grid.distance(centre)
        self.required = list(conditions.firm)

    def _is_wrong_at(self, point: Point) -> bool:
        """It is also wrong to give values where the module fails."""
        finding = self._proof.at(point)
        if finding.verdict is Verdict.UNKNOWN:
            return self._proof.runs_at(point, finding)
        return finding.verdict is Verdict.DIFFERS

    def _special_sizes(self) -> list[Point]:
        """Each way for some sizes to be 0 or 1: the ones first, and fewer before more."""
        grid = self._grid
        kinds = torch.stack(list(grid.columns.values()), 1)[grid.at_least(0)].clamp(max=2)
        rows = {tuple(row) for row in kinds.long().tolist()}
        rows.add(tuple(min(self._conditions.example[word], 2) for word in grid.columns))
        found = [{w: n for w, n in zip(grid.columns, row, strict=True) if n < 2} for row in rows]
        return sorted(filter(None, found), key=lambda s: (0 in s.values(), len(s), point_text(s)))

    def _points_with(self, special: Point) -> torch.Tensor:
        """Those with these sizes that no condition refuses, but for conditions that ask for 2."""
        grid = self._grid
        allowed = grid.at_least(0)
        for word, column in grid.columns.items():
            allowed &= column == special[word] if word in special else column >= 2
        for condition in self.required:
            allowed &= grid.value(condition) | self._raised.value(condition) & (
                0 not in special.values()
            )
        return allowed

    def try_zeros_and_ones(self) -> None:
        settled: list[Point] = []
        for special in self._special_sizes():
            if any(own.items() <= special.items() for own in settled):
                continue
            point = self._grid.best(self._points_with(special), self._distance)
            if point is None:
                continue
            finding, has_zero = self._proof.at(point), 0 in special.values()
            if self._is_wrong_at(point):
                settled.append(special)
                self._refuse(special)
                if finding.verdict is Verdict.DIFFERS and not has_zero:
                    warnings.warn(
                        f"{self._proof.call.places.name} computes something else where "
                        f"{condition_text(_is_at(special))}, so the graph will refuse that: "
                        f"{finding.reason}",
                        stacklevel=5,
                    )
            elif has_zero and not any(x.numel() for x in finding.wanted.values()):
                if self._proof.work.at(point) > LARGE_RUN:  # It is empty beside other sizes too.
                    settled.append(special)
            else:
                if finding.verdict is Verdict.AGREES and not has_zero:
                    self._allow(special, point)
                self._try_least(special)

    def _refuse(self, sizes: Point) -> None:
        self.required.insert(0, sympy.to_nnf(~_is_at(sizes)))

    def _try_least(self, special: Point) -> None:
        """That `n + m` is at least 4 fails only where `n` is special and `m` is small."""
        grid, proof = self._grid, self._proof
        total = grid.distance(dict.fromkeys(grid.columns, 0))
        for _ in range(_MOST_REFUSED_POINTS):
            point = grid.best(self._points_with(special) & grid.meets(self.required), total)
            # Half of what is left of the budget is kept for the guards.
            if not point or 2 * proof.work.at(point) > proof.budget or not self._is_wrong_at(point):
                return
            self._refuse(point)
        self._refuse(special)

    def _allow(self, ones: Point, point: Point) -> None:
        """As where transformers asks for `tokens > 1` before it masks, to the same effect."""
        values, there = {symbol(word): 1 for word in ones}, _is_at(ones)
        barring = [own for own in self.required if own.subs(values) is sympy.false]
        self.required = [own | there if own in barring else own for own in self.required]
        self.required = [own for own in self.required if not (barring and is_idle(own))]
        if barring and len(ones) < len(point):
            with quietly():
                further = decisions_at(self._proof.call, self._proof.axes, point)
            for own in self._conditions.translated(*further, lenient=True):
                if own not in self._conditions.firm:
                    self.required.append(sympy.to_nnf(~there) | own)

    def try_guards(self) -> None:
        """Drops each doubtful guard that has been seen to do no harm where it fails."""
        grid, proof = self._grid, self._proof
        guards = list(self._conditions.doubtful)
        work = proof.work.over(grid)
        broken = sum((~grid.value(own)).double() for own in guards)
        # Without the budget for a run for each guard, one run must break many.
        thrifty = 2 * len(guards) * proof.work.at(self._centre) > proof.budget
        costs = [work / 1e15 - broken] if thrifty else [self._distance, work]
        affordable = work <= max(4 * proof.work.at(self._centre), LARGE_RUN)
        while guards:
            guard = guards.pop(0)
            affordable &= work <= proof.budget
            breaking = grid.meets(self.required) & ~grid.value(guard) & affordable
            choices = [breaking & grid.at_least(least) for least in (2, 1, 0)]
            allowed = next((own for own in choices if own.any()), breaking)
            points = [point for cost in costs if (point := grid.best(allowed, cost))]
            if not points and guard in self._conditions.on_layout:
                continue  # As that a slice of a causal mask is not the whole of it.
            if not points or any(map(self._is_wrong_at, points)):
                self.required.append(guard)
            elif thrifty and proof.at(points[0]).verdict is Verdict.AGREES:
                guards = [own for own in guards if Grid.of(points[0]).value(own)]


def requirements(proof: Proof, conditions: Conditions, centre: Point) -> dict[str, int | str]:
    """What the sizes must satisfy, in words, each with a size that is 0 if they do."""
    if not centre:
        return {}
    search = _Search(proof, conditions, centre)
    search.try_zeros_and_ones()
    search.try_guards()
    ties = [sympy.Eq(symbol(word), size) for word, size in conditions.ties.items()]
    return spelled(ties + search.required)

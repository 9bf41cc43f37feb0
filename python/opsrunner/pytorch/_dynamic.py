"""Dynamic axes: what the user asks for, and the conditions on them that a trace relies on."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import sympy
import torch

from ._call import Call
from ._errors import Unsupported, misuse, refusal
from ._grid import Grid, Point
from ._nodes.sizes import Size, breach, from_torch, spell, symbol
from ._places import Place
from ._trace import Axes, Tensors, Trace


def checked_axes(dynamic: Axes | None, examples: Tensors) -> Axes:
    """`dynamic` with axes that count from the start."""
    dynamic = {} if dynamic is None else dynamic
    if not isinstance(dynamic, Mapping) or not all(
        isinstance(v, Mapping) for v in dynamic.values()
    ):
        raise misuse('dynamic must name axes of the inputs, as in {"x": {0: "batch"}}')
    axes: dict[str, dict[int, str]] = {}
    sizes: dict[str, int] = {}
    for name, words in dynamic.items():
        if name not in examples:
            raise misuse(f"dynamic: '{name}' is none of the tensors ({', '.join(examples)})")
        shape = examples[name].shape
        for axis, word in words.items():
            if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
                raise misuse(f"dynamic: '{name}' is {list(shape)}, and has no axis {axis!r}")
            if not isinstance(word, str) or not re.fullmatch(r"(?!min$|max$)[^\W\d]\w*", word):
                raise misuse(f'dynamic: {word!r} is no name for a size, as "batch" is')
            if axes.setdefault(name, {}).setdefault(axis % len(shape), word) != word:
                raise misuse(f"dynamic: axis {axis} of '{name}' has two names")
            if shape[axis] == 0:
                raise misuse(f"dynamic: '{word}' is 0 in the example '{name}'")
            if sizes.setdefault(word, shape[axis]) != shape[axis]:
                raise misuse(
                    f"dynamic: '{word}' is {shape[axis]} in '{name}', but {sizes[word]} before that"
                )
    return axes


def _is_doubtful(guard: Any) -> bool:
    """Most guards come from PyTorch's reasoning on strides and broadcasts, where it asks whether a
    size is special. The graph is then the general one, and mostly serves the special sizes too."""
    if isinstance(guard, sympy.StrictLessThan | sympy.StrictGreaterThan):
        # A stride is less than the next if the size between them is above 1.
        is_stride = guard.lts.free_symbols and sympy.denom(sympy.cancel(guard.gts / guard.lts)) == 1
        return bool(guard.lts == 1 or is_stride)
    if isinstance(guard, sympy.LessThan | sympy.GreaterThan):
        return bool(guard.lts == 2)
    return isinstance(guard, sympy.Ne)


def _squeezed(trace: Trace) -> list[Any]:
    """That no axis which `squeeze` has kept is 1. PyTorch assumes that of `n + m` unguarded."""
    conditions = []
    for node in trace.graph.graph.nodes:
        if getattr(node.target, "overloadpacket", None) is torch.ops.aten.squeeze:
            shape = [trace.size(size) for size in node.args[0].meta["val"].shape]
            axes = node.args[1] if len(node.args) > 1 else range(len(shape))
            for axis in ([axes] if isinstance(axes, int) else axes) if shape else ():
                if not sympy.sympify(shape[axis]).is_Atom:
                    conditions.append(sympy.Ne(_from_zero(shape[axis]), 1))
    return [own for own in conditions if own.free_symbols]


def condition_text(condition: Any) -> str:
    condition = sympy.to_nnf(condition, simplify=False)
    if isinstance(condition, sympy.And | sympy.Or):
        word = " and " if isinstance(condition, sympy.And) else " or "
        return word.join(f"({condition_text(part)})" for part in condition.args)
    if condition.lhs.could_extract_minus_sign():
        condition = condition.reversedsign
    return f"{spell(condition.lhs)} {condition.rel_op} {spell(condition.rhs)}"


def is_idle(condition: Any) -> bool:
    """Whether it holds where its one size is 1, and also where that is anything greater.

    Such a condition is dropped, and a run decides whether 0 is served.
    """
    if len(condition.free_symbols) != 1:
        return False
    (size,) = condition.free_symbols
    everywhere = condition.subs(size, 1) is condition.subs(size, size + 1) is sympy.true
    return bool(size.is_positive and everywhere)


def _from_zero(condition: Any) -> Any:
    """In symbols that may be 0, so that no simplification takes them to be at least 1."""
    wider = {
        own: sympy.Symbol(own.name, integer=True, nonnegative=True)
        for own in condition.free_symbols
    }
    return condition.xreplace(wider)


def spelled(conditions: Iterable[Any]) -> dict[str, int | str]:
    """The conditions in words, each with a size that is 0 where it holds."""
    sizes = {own: breach(_from_zero(own)) for own in conditions}
    return {condition_text(own): spell(size) for own, size in sizes.items() if size != 0}


class Conditions:
    """What a trace says of the sizes for which it is right."""

    def __init__(self, call: Call, trace: Trace, axes: Axes) -> None:
        self._call, self._trace = call, trace
        #: The sizes of the example, and those at which it was traced.
        self.example: Point = {
            word: call.examples[name].shape[axis]
            for name, words in axes.items()
            for axis, word in words.items()
        }
        self.traced: Point = {word: max(size, 2) for word, size in self.example.items()}
        #: The sizes that the module ties to others.
        self.ties: dict[str, Size] = {}
        for name, words in axes.items():
            for axis, word in words.items():
                size = trace.size(trace.inputs[name].meta["val"].shape[axis])
                if isinstance(size, int):
                    reason = f"the code fixes axis {axis} of '{name}' at {size}"
                    place = call.places.text(self._fixing(word))
                    raise refusal(f"'{word}' cannot be dynamic: {reason}{place}")
                if size != symbol(word):
                    self.ties[word] = size
        firm = {own: place for own, place in trace.guards.items() if not _is_doubtful(own)}
        #: Those that the graph needs, and those that it may do without.
        self.firm = self.translated(firm | trace.decisions, trace.names)
        guards = self.translated(trace.guards, trace.names, lenient=True)
        guards += _squeezed(trace)
        self.doubtful = [own for own in dict.fromkeys(guards) if own not in self.firm]
        #: The library chooses layouts itself, so these are needed only if a run shows that.
        self.on_layout = {from_torch(own, trace.names) for own in trace.on_layout}

    def _fixing(self, word: str) -> Place:
        """The last guard that fixes a size, preferably this one."""
        fixing = [own for own in self._trace.guards if isinstance(own, sympy.Eq)]
        named = [g for g in fixing if symbol(word) in map(self._trace.names.get, g.free_symbols)]
        return self._trace.guards[(named or fixing)[-1]] if fixing else Place()

    def translated(
        self, found: Mapping[Any, Place], names: Mapping[Any, Size], lenient: bool = False
    ) -> list[Any]:
        """In our symbols. Unless it is `lenient`, one that no graph can check is a refusal."""
        conditions = {}
        for theirs, place in found.items():
            own = from_torch(theirs, names)
            if own is sympy.true or is_idle(own) or not own.free_symbols <= set(names.values()):
                continue
            try:
                Grid.of(self.traced).value(own)
                conditions[own] = condition_text(own)
            except Unsupported as error:
                if not lenient:
                    reason = (
                        f"{self._call.places.name} relies on {own}: a graph cannot hold {error}"
                    )
                    raise refusal(reason + self._call.places.text(place)) from None
        return list(conditions)

    def grid(self, centre: Point) -> Grid:
        numbers = set().union(*(own.atoms(sympy.Integer) for own in self.firm + self.doubtful))
        return Grid.around(centre, self.ties, [abs(int(n)) for n in numbers if abs(n) < 1 << 20])

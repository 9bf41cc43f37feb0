"""Watching a module's code while it runs on symbolic sizes: what it asks, and where."""

import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch._dynamo.trace_rules import get_torch_obj_rule_map
from torch._dynamo.variables.torch import tracing_state_functions
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, GuardOnDataDependentSymNode, ShapeEnv

from ._call import Call
from ._nodes.sizes import Size, from_torch, symbol
from ._places import Place, Places, innermost

_TORCH = Path(torch.__file__).parent
#: The names of PyTorch's functions that ask how a tensor lies in memory.
_ON_LAYOUT = re.compile("is_contiguous|channels_last|non_overlapping")


@contextmanager
def replaced(owner: object, name: str, replacement: object) -> Iterator[None]:
    # Dynamo lists PyTorch's functions once, on first use, and must not list a replacement.
    get_torch_obj_rule_map()
    tracing_state_functions()
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _for_ordinary_counts(condition: Any, are_sizes: bool) -> bool | None:
    """The answer to a test such as `len(found) > 0`, if it is one for all counts above 1."""
    ranges, expression = condition.shape_env.var_to_range, condition.expr
    if not are_sizes and not all(
        own in ranges and ranges[own].lower >= 0 for own in expression.free_symbols
    ):
        return None
    larger = {own: symbol(own.name) + 1 for own in expression.free_symbols}
    answer = from_torch(expression, larger)
    return bool(answer) if answer in (sympy.true, sympy.false) else None


@contextmanager
def recording(decisions: dict[Any, Place], places: Places) -> Iterator[None]:
    """PyTorch takes sizes to be at least 2, and so keeps no guard for `if batch == 1`."""
    decide = torch.SymBool.__bool__

    def record(condition: Any) -> bool:
        frame = sys._getframe(1)
        while frame.f_back and Path(frame.f_code.co_filename) == _TORCH / "__init__.py":
            frame = frame.f_back
        caller = Path(frame.f_code.co_filename)
        # Pooling asks for a remainder, and would tie the trace to it, but never uses the answer.
        if caller == _TORCH / "_meta_registrations.py" and frame.f_code.co_name == "div_rtn":
            return False
        try:
            answer = decide(condition)
        except GuardOnDataDependentSymNode:
            # PyTorch forgets that a size in which two branches differ is not negative.
            usual = _for_ordinary_counts(
                condition.node, frame.f_code.co_name == "_broadcast_shapes"
            )
            if usual is None:
                raise
            torch._check(condition if usual else torch.sym_not(condition))
            return usual
        if not caller.is_relative_to(_TORCH) or caller.is_relative_to(_TORCH / "nn"):
            decision = condition.node.expr if answer else ~condition.node.expr
            if decision not in decisions:
                decisions[decision] = places.here()
        return answer

    with replaced(torch.SymBool, "__bool__", record):
        yield


@contextmanager
def noting_questions(questions: list[Place], places: Places) -> Iterator[None]:
    """Code that asks whether it is being traced may compute something else when it is not."""

    def noting(question: Callable[[], bool]) -> Callable[[], bool]:
        def ask() -> bool:
            # Dynamo traces the branches of `torch.cond`, and cannot look at frames.
            if torch.compiler.is_dynamo_compiling():
                return question()
            if not Path(sys._getframe(1).f_code.co_filename).is_relative_to(_TORCH):
                questions.append(places.here())
            return question()

        return ask

    with ExitStack() as stack:
        for name in ("is_compiling", "is_exporting"):
            stack.enter_context(
                replaced(torch.compiler, name, noting(getattr(torch.compiler, name)))
            )
        yield


class Guards(list[Any]):
    """Stands in for PyTorch's list of guards, and notes where each arises."""

    def __init__(
        self, earlier: list[Any], found: dict[Any, Place], on_layout: set[Any], places: Places
    ) -> None:
        super().__init__(earlier)
        found.update({guard.expr: Place() for guard in earlier})
        self._found, self._on_layout, self._places = found, on_layout, places

    def append(self, guard: Any) -> None:
        super().append(guard)
        self._found.setdefault(guard.expr, self._places.here())
        for frame, _ in traceback.walk_stack(sys._getframe()):
            code = frame.f_code
            if _ON_LAYOUT.search(code.co_name) and code.co_filename.startswith(str(_TORCH)):
                self._on_layout.add(guard.expr)


def own_frame(_: object, frames: traceback.StackSummary) -> traceback.StackSummary:
    """The frame that a node is to remember. PyTorch would keep those named `forward`."""
    shown = innermost([frame.filename for frame in frames])
    return traceback.StackSummary.from_list([] if shown is None else [frames[shown]])


def decisions_at(
    call: Call, axes: Mapping[str, Mapping[int, str]], point: Mapping[str, int]
) -> tuple[dict[Any, Place], dict[Any, Size]]:
    """The module's branches on its other sizes where some are 1, and our names for their symbols.

    A trace of `batch == 1 and tokens > 8` has never seen the second half. This run makes no graph,
    and so costs a fraction of a trace. If it fails, the branches so far are all that is known.
    """
    environment = ShapeEnv()
    sizes, names = dict(point), {}
    for word, size in point.items():
        if size > 1:
            own = environment.create_symbol(size, ConstantSource(word), DimDynamic.DYNAMIC)
            sizes[word], names[own] = environment.create_symintnode(own, hint=size), symbol(word)
    decisions: dict[Any, Place] = {}
    call.state.restore()
    with (
        suppress(Exception),
        FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True, static_shapes=True),
        replaced(torch.compiler, "is_compiling", lambda: True),
        replaced(torch.compiler, "is_exporting", lambda: True),
        recording(decisions, call.places),
    ):
        tensors = {}
        for name, x in call.examples.items():
            words = axes.get(name, {})
            shape = [sizes[words[axis]] if axis in words else n for axis, n in enumerate(x.shape)]
            tensors[name] = torch.empty(shape, dtype=x.dtype)
        call(tensors)
    return decisions, names

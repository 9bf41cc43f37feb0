"""`torch.cond` and `torch.while_loop` as nodes with graphs."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import sympy
import torch
from torch.fx import GraphModule

from ._errors import Unsupported
from ._nodes.arithmetic import cast
from ._nodes.sizes import Size, breach, spell
from ._nodes.values import Body, Value, arange, full, several
from ._nodes.views import reshape


class Translation(Protocol):
    effects: list[Value]

    def inline(self, body: GraphModule, operands: Sequence[Any]) -> list[Any]: ...
    def read(self, count: Value) -> Size: ...


class _Scope:
    """What a graph gets from the one around it: tensors, and an empty one for each size's name."""

    def __init__(self, translation: Translation, operands: Sequence[Any]) -> None:
        if not all(isinstance(x, Value | sympy.Basic | int | float) for x in operands):
            raise Unsupported("a complex operand")
        self._translation, self._operands = translation, operands
        sizes = [n for x in operands for n in (x.shape if isinstance(x, Value) else [x])]
        self.names = sympy.Tuple(*sizes).free_symbols
        self.inputs = [x for x in operands if isinstance(x, Value)]
        self.inputs += [full([0, name], 0, torch.uint8) for name in sorted(self.names, key=str)]

    def body(self, compute: Callable[[list[Any]], list[Any]], first: Sequence[Value] = ()) -> Body:
        ports = [Value("input", x.dtype, x.shape, name="operand") for x in self.inputs]
        tensors = iter(ports)
        outer, self._translation.effects = self._translation.effects, []
        try:
            outputs = compute(
                [next(tensors) if isinstance(x, Value) else x for x in self._operands]
            )
            if not all(isinstance(own, Value) for own in outputs):
                raise Unsupported("a result that is no real tensor")
            return Body([*first, *ports], outputs, self._translation.effects)
        finally:
            self._translation.effects = outer


def _truth(x: Value) -> Value:
    return reshape(cast(x, torch.bool), [])


def _cond(
    translation: Translation, test: Any, yes: GraphModule, no: GraphModule, operands: Sequence[Any]
) -> list[Value]:
    if isinstance(test, bool) or test in (sympy.true, sympy.false):
        return translation.inline(yes if test else no, operands)
    scope = _Scope(translation, operands)
    bodies = [scope.body(lambda x, own=own: translation.inline(own, x)) for own in (yes, no)]  # type: ignore[misc]
    count = len(bodies[0].outputs)
    # A size that differs, or that a branch has read, comes out as a further result.
    open_sizes = {}
    for i in range(count):
        for axis, sizes in enumerate(zip(*(body.outputs[i].shape for body in bodies), strict=True)):
            if sizes[0] != sizes[1] or not sympy.sympify(sizes[0]).free_symbols <= scope.names:
                open_sizes[i, axis] = len(bodies[0].outputs)
                for body, size in zip(bodies, sizes, strict=True):
                    body.outputs = [*body.outputs, arange(1, size)]
    on_data = isinstance(test, Value)
    results = several(
        "if",
        [_truth(test), *scope.inputs] if on_data else scope.inputs,
        [(own.dtype, own.shape) for own in bodies[0].outputs],
        condition=None if on_data else f"{spell(breach(test))} == 0",
    )
    results[0].bodies = tuple(bodies)
    for i, result in enumerate(results[:count]):
        shape = [
            translation.read(results[open_sizes[i, axis]]) if (i, axis) in open_sizes else size
            for axis, size in enumerate(result.shape)
        ]
        if tuple(shape) != result.shape:
            results[i] = reshape(result, shape)
    return results[:count]


def _while_loop(
    translation: Translation,
    test: GraphModule,
    step: GraphModule,
    carried: Sequence[Any],
    others: Sequence[Any],
) -> list[Value]:
    if not all(isinstance(x, Value) for x in carried):
        raise Unsupported("a carried value that is no real tensor")

    def with_test(operands: list[Any]) -> list[Any]:
        return [_truth(translation.inline(test, operands)[0]), *operands]

    def repeat(operands: list[Any]) -> list[Any]:
        after = translation.inline(step, operands[1:])
        return with_test([*after, *operands[count:]])[:count]

    count = len(carried) + 1
    scope = _Scope(translation, with_test([*carried, *others]))
    body = scope.body(repeat, [Value("input", torch.int64, (), name="step")])
    types = [(x.dtype, x.shape) for x in scope.inputs[:count]]
    results = several("loop", scope.inputs, types, carried=count, conditional=True)
    results[0].bodies = (body,)
    return results[1:]


CONTROL_OPS: dict[Any, Callable[..., list[Value]]] = {
    torch.ops.higher_order.cond: _cond,
    torch.ops.higher_order.while_loop: _while_loop,
}

"""Dynamic axes: what the user asks for, and the sizes for which a trace is right."""

import itertools
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch

from ._accuracy import TOLERANCES, relative_error
from ._call import Call
from ._errors import Unsupported, misuse, refusal
from ._ir.sizes import Size, breach, from_torch, spell, symbol
from ._trace import Axes, Tensors, Trace

_SQUEEZES = (
    torch.ops.aten.squeeze.default,
    torch.ops.aten.squeeze.dim,
    torch.ops.aten.squeeze.dims,
)
_VIEWS = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)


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


def _matters(condition: Any) -> bool:
    """Most guards come from PyTorch's reasoning on strides and broadcasts, where it asks whether a
    size is special. If none was, the graph is the general one, and serves the special sizes too."""
    if isinstance(condition, sympy.StrictLessThan | sympy.StrictGreaterThan):
        return condition.lts != 1
    if isinstance(condition, sympy.LessThan | sympy.GreaterThan):
        return condition.lts != 2
    return not isinstance(condition, sympy.Ne)


def _number(trace: Trace, size: Any, sizes: Mapping[Size, int]) -> Any:
    kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(size))
    return kind(sympy.sympify(trace.size(size)).subs(sizes)) if kind else size


class _Replay(torch.fx.Interpreter):
    """Runs a trace as its translation would, with every size taken from its expression."""

    def __init__(self, trace: Trace, sizes: Mapping[Size, Any], tensors: Tensors) -> None:
        super().__init__(trace.graph)
        self._trace, self._sizes = trace, sizes
        self._given = {node: own[1] for node, own in trace.constants.items()}
        self._given |= {node: tensors[name] for name, node in trace.inputs.items()}

    def run_node(self, node: torch.fx.Node) -> Any:
        example = node.meta.get("val")
        if node.op == "placeholder":
            return self._given[node]
        if isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool):
            return _number(self._trace, example, self._sizes)
        if not isinstance(example, torch.Tensor):
            return super().run_node(node) if node.users or node.op == "output" else None
        shape = [_number(self._trace, size, self._sizes) for size in example.shape]
        if node.target in _SQUEEZES + _VIEWS:
            return self.env[node.args[0]].reshape(shape)
        result = super().run_node(node)
        if list(result.shape) != shape:
            raise refusal(f"{node.name} does not have the traced shape")
        return result


def _sample(
    call: Call, axes: Axes, ones: Sequence[str]
) -> tuple[dict[Size, int], Tensors, Tensors | None]:
    """Sizes that are 1 for `ones` alone, such inputs, and the module's outputs unless it fails."""
    tensors, sizes = dict(call.examples), {}
    for name, words in axes.items():
        for axis, word in words.items():
            size = 1 if word in ones else max(tensors[name].shape[axis], 2)
            places = torch.arange(size) % tensors[name].shape[axis]
            tensors[name], sizes[symbol(word)] = tensors[name].index_select(axis, places), size
    try:
        return sizes, tensors, call(tensors)
    except Exception:
        return sizes, tensors, None


def check_outputs(call: Call, trace: Trace, axes: Axes) -> None:
    """PyTorch has its own rules for the shapes in a trace, and some are mistaken."""
    sizes, _, outputs = _sample(call, axes, ())
    for name, tensor in (outputs or {}).items():
        traced = trace.outputs[name].meta["val"].shape if name in trace.outputs else None
        shape = None if traced is None else [_number(trace, size, sizes) for size in traced]
        if shape != list(tensor.shape):
            found = "lacks it" if shape is None else f"makes it {shape}"
            raise refusal(f"the output '{name}' is {list(tensor.shape)}, but torch.export {found}")


def _holds_at_one(call: Call, trace: Trace, axes: Axes, ones: Sequence[str]) -> bool | None:
    """Whether the trace is right where these sizes are 1. None if the module itself fails."""
    sizes, tensors, wanted = _sample(call, axes, ones)
    if wanted is None:
        return None
    try:
        found = _Replay(trace, sizes, tensors).run()
    except Exception:
        return False
    # An axis that `squeeze` would drop for being 1 stays, since a graph's ranks are fixed.
    return list(wanted) == list(trace.outputs) and all(
        own.squeeze().shape == theirs.squeeze().shape
        and relative_error(own.squeeze(), theirs.squeeze()) <= TOLERANCES.get(theirs.dtype, 0)
        for own, theirs in zip(found, wanted.values(), strict=True)
    )


def _text(condition: Any) -> str:
    if isinstance(condition, sympy.And | sympy.Or):
        word = " and " if isinstance(condition, sympy.And) else " or "
        return word.join(f"({_text(part)})" for part in condition.args)
    if condition.lhs.could_extract_minus_sign():
        condition = condition.reversedsign
    return f"{spell(condition.lhs)} {condition.rel_op} {spell(condition.rhs)}"


def _conditions(trace: Trace, axes: Axes) -> list[Any]:
    names = set(trace.names.values())
    found = [*trace.decisions, *filter(_matters, trace.guards)]
    conditions = [from_torch(condition, trace.names) for condition in found]
    for name, words in axes.items():
        for axis, word in words.items():
            size = trace.size(trace.inputs[name].meta["val"].shape[axis])
            if isinstance(size, int):
                raise refusal(
                    f"'{word}' cannot be dynamic: the code fixes axis {axis} of '{name}' at {size}"
                )
            conditions.append(sympy.Eq(symbol(word), size))
    return [own for own in conditions if own is not sympy.true and own.free_symbols <= names]


def requirements(call: Call, trace: Trace, axes: Axes) -> dict[str, int | str]:
    """What the sizes must satisfy, in words, each with a size that is 0 if they do."""
    conditions = _conditions(trace, axes)
    words = sorted({word for own in axes.values() for word in own.values()})
    groups = [(word,) for word in words] + list(itertools.combinations(words, 2))
    refused: list[set[str]] = []
    for ones in groups + ([tuple(words)] if len(words) > 2 else []):
        if any(group <= set(ones) for group in refused):
            continue
        at_one = {symbol(word): 1 for word in ones}
        there = sympy.And(*(sympy.Eq(size, 1) for size in at_one))
        holds = _holds_at_one(call, trace, axes, ones)
        if holds:  # As where transformers asks for `tokens > 1` before it masks.
            conditions = [c | there if c.subs(at_one) is sympy.false else c for c in conditions]
        elif holds is not None and not any(_bars_small_sizes(c, at_one) for c in conditions):
            refused.append(set(ones))
            conditions.insert(0, sympy.to_nnf(~there))
            message = f"the module computes something else where {_text(there)}"
            warnings.warn(f"{message}, so the graph will refuse that", stacklevel=3)

    result: dict[str, int | str] = {}
    for condition in conditions:
        try:
            size = breach(condition)
            if size != 0 and not _is_idle(condition):
                result.setdefault(_text(sympy.to_nnf(condition, simplify=False)), spell(size))
        except Unsupported as error:
            raise refusal(
                f"the module relies on {condition}: a graph cannot hold {error}"
            ) from None
    return result


def _bars_small_sizes(condition: Any, sizes: Iterable[Size]) -> bool:
    """Whether it refuses 2 as well as 1, so that 1 is no special case to warn of."""
    return all(condition.subs(dict.fromkeys(sizes, small)) is sympy.false for small in (1, 2))


def _is_idle(condition: Any) -> bool:
    """Whether it holds where its one size is 1, and also where that is anything greater."""
    if len(condition.free_symbols) != 1:
        return False
    (size,) = condition.free_symbols
    return condition.subs(size, 1) is condition.subs(size, size + 1) is sympy.true

"""`nn.RNN`, `nn.GRU` and `nn.LSTM` as one node for each layer. PyTorch would unroll them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

from .._nodes.values import Value, several
from .table import Result, translates

_LIBRARY = torch.library.Library("opsrunner", "FRAGMENT")
_LIBRARY.define(
    "recurrence(Tensor gates, Tensor weight, Tensor? bias, Tensor[] states, str kind) -> Tensor[]"
)


@torch.library.register_fake("opsrunner::recurrence", lib=_LIBRARY)
def _(gates: Tensor, weight: Tensor, bias: Any, states: list[Tensor], kind: str) -> list[Tensor]:
    shapes = [(*gates.shape[:3], weight.shape[2]), *(state.shape for state in states)]
    return [gates.new_empty(shape) for shape in shapes]


@translates("opsrunner::recurrence")
def _recurrence(
    gates: Value, weight: Value, bias: Value | None, states: list[Value], kind: str, out: Result
) -> list[Value]:
    op, _, nonlinearity = kind.partition("_")
    operands = [gates, weight, bias, states[0], None, *states[1:]]
    types = [(gates.dtype, shape) for shape in (out.shape, *(state.shape for state in states))]
    return several(op, operands, types, nonlinearity=nonlinearity or None)


def _layers(kind: str, original: Callable[..., Any], x: Tensor, given: Any, *rest: Any) -> Any:
    weights, has_biases, layers, dropout, trains, is_bidirectional, batch_first = rest[-7:]
    directions, each = 1 + bool(is_bidirectional), 4 if has_biases else 2
    is_packed, projects = len(rest) > 7, len(weights) != layers * directions * each
    if is_packed or projects or (trains and dropout):
        return original(x, given, *rest)
    states = list(given) if kind == "lstm" else [given]
    x = x.transpose(0, 1) if batch_first else x
    lasts = []
    for first in range(0, layers * directions, directions):
        own = [weights[first * each + i :: each][:directions] for i in range(each)]
        gates = F.linear(x, torch.cat(own[0]), torch.cat(own[2]) if has_biases else None)
        x, *last = torch.ops.opsrunner.recurrence(
            gates.unflatten(2, (directions, own[1][0].shape[0])),
            torch.stack(own[1]).to(gates.dtype),
            torch.stack(own[3]).to(gates.dtype) if has_biases else None,
            [state[first : first + directions].to(gates.dtype) for state in states],
            kind,
        )
        x = x.flatten(2)
        lasts.append(last)
    return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*lasts, strict=True))


@contextmanager
def whole_recurrences() -> Iterator[None]:
    """For a trace. Layers with projections are still unrolled."""
    with ExitStack() as stack:
        for kind in ("rnn_tanh", "rnn_relu", "gru", "lstm"):
            layers = partial(_layers, kind, getattr(torch._VF, kind))
            stack.enter_context(patch.object(torch._VF, kind, layers))
        yield

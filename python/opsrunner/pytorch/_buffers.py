"""Buffers that a module changes. They are traced as inputs and outputs, and written as states."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from ._errors import refusal
from ._graph_file import VIEWS
from ._nodes.values import Value, node


class MoreBuffers(Exception):
    """The call has got further buffers, and must be traced again."""


def next_version(path: str) -> str:
    """The name of the output that a buffer's new values have."""
    return f"{path}:next"


@contextmanager
def lent_buffers(module: torch.nn.Module, tensors: Mapping[str, torch.Tensor]) -> Iterator[None]:
    """The module has these tensors for the buffers of their paths."""
    with ExitStack() as stack:
        for path, tensor in tensors.items():
            owner, _, name = path.rpartition(".")
            stack.enter_context(patch.dict(module.get_submodule(owner)._buffers, {name: tensor}))
        yield


def _viewed(value: Value) -> Value:
    return _viewed(value.source) if value.op in VIEWS else value


def as_states(
    paths: Sequence[str], inputs: Sequence[Value], outputs: Mapping[str, Value]
) -> tuple[list[Value], dict[str, Value], list[Value]]:
    """The states among the inputs, the other outputs, and the nodes that write the states."""
    states = [own for own in inputs if own.name in paths]
    others, writes = dict(outputs), []
    for state in states:
        new = others.pop(next_version(state.name))
        if (new.dtype, new.shape) != (state.dtype, state.shape):
            raise refusal(f"the buffer '{state.name}' changes its type or shape, as no state can")
        if new is not state:
            if _viewed(new) in states:  # Two states that swap would each wait for the other.
                new = node("maximum", [new, new], new.dtype, new.shape)
            writes.append(node("copy_", [state, new], state.dtype, state.shape))
    return states, others, writes

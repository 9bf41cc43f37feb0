"""The table of translations.

A translation names the arguments that it wants as the op's schema does, but the first is given by
position. With a parameter `out` it also gets the type and shape of the result, or of the first. Its
own result is cast to that type. An argument that it does not name must have its default. With a
parameter `read` it gets a `Reader`, for a size that depends on data.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from unittest.mock import patch

import torch

from .._errors import Unsupported
from .._nodes.sizes import Shape, Size
from .._nodes.values import Value

F = TypeVar("F", bound=Callable[..., Any])
#: Makes a size of the one integer in a tensor, which must not be negative.
Reader = Callable[[Value], Size]

#: These say where a result lies or how gradients flow, or are answered by `out`.
_IMMATERIAL = {
    *("dtype", "device", "layout", "pin_memory", "memory_format", "non_blocking", "implicit"),
    *("cudnn_enable", "cudnn_enabled", "momentum", "half_to_float"),
    *("padding_idx", "scale_grad_by_freq", "sparse", "sparse_grad"),
}

_TABLE: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Result:
    dtype: torch.dtype
    shape: Shape


def translates(*names: str) -> Callable[[F], F]:
    """Enters a function for all overloads of an op (`add`), or for one (`max.dim`).

    An op that is not ATen's has its namespace before it, as in `torchvision::nms`.
    """

    def enter(function: F) -> F:
        _TABLE.update(dict.fromkeys(names, function))
        return function

    return enter


@contextmanager
def overridden(**functions: Callable[..., Any]) -> Iterator[Mapping[str, Callable[..., Any]]]:
    """Gives the translations that these replace."""
    plain = {name: _TABLE[name] for name in functions}
    with patch.dict(_TABLE, functions):
        yield plain


def find(op: Any) -> Callable[..., Any] | None:
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return None
    name = f"{op.namespace}::{op.__name__}".removeprefix("aten::")
    return _TABLE.get(name) or _TABLE.get(name.partition(".")[0])


def translate(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], out: Result | None, read: Reader
) -> Any:
    function = find(op)
    if function is None:
        raise Unsupported()
    wanted = inspect.signature(function).parameters
    first = []
    named: dict[str, Any] = {k: v for k, v in {"out": out, "read": read}.items() if k in wanted}
    for place, argument in enumerate(op._schema.arguments):
        name = argument.name
        given = args[place] if place < len(args) else kwargs.get(name, argument.default_value)
        if place == 0:
            first.append(given)
        elif name in wanted:
            named[name] = given
        elif name not in _IMMATERIAL and given != argument.default_value:
            raise Unsupported(f"its argument '{name}'")
    return function(*first, **named)

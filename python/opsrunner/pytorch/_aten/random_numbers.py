"""Random numbers that follow from an input, in the module and in its graph alike."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._graph import Graph
from ..._runner import OpsRunner
from .._errors import Unsupported
from .._nodes.values import DTYPES, Value, node
from .._plain_context import plain_context
from .table import Result, translates

_OPS = {
    **dict.fromkeys((torch.rand, torch.rand_like, Tensor.uniform_), "rand"),
    **dict.fromkeys((torch.randn, torch.randn_like, Tensor.normal_), "randn"),
}


@torch.library.custom_op("opsrunner::draw", mutates_args=())
def _draw(seed: Tensor, op: str, size: Sequence[int], dtype: torch.dtype) -> Tensor:
    graph = Graph()
    operands = [graph.input("seed", "i64", [])]
    graph.output("y", graph.add(op, operands, size=list(size), dtype=DTYPES[dtype]))
    return torch.from_dlpack(OpsRunner(plain_context(), graph).run({"seed": seed})["y"])


@_draw.register_fake
def _(seed: Tensor, op: str, size: Sequence[int], dtype: torch.dtype) -> Tensor:
    return seed.new_empty(size, dtype=dtype)


@translates("opsrunner::draw")
def _translation(seed: Value, op: str, size: Any, out: Result) -> Value:
    return node(op, [seed], out.dtype, out.shape, size=out.shape, dtype=out.dtype)


@translates("rand", "rand_like", "randn", "randn_like", "uniform", "normal_functional")
def _without_seed(*_: Any) -> Value:
    raise Unsupported("random numbers, without the export's `seed`")


class Drawing(TorchFunctionMode):
    """The nth draw is the library's for `seed + n * 2**32`."""

    def __init__(self, seed: Tensor) -> None:
        super().__init__()
        self._seed, self._count = seed, 0

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function not in _OPS:
            return function(*args, **kwargs)
        fills = function in (Tensor.uniform_, Tensor.normal_)
        like = args[0] if fills else function(*args, **kwargs)
        values = _draw(self._seed + self._count * 2**32, _OPS[function], like.shape, like.dtype)
        self._count += 1
        if not fills:
            return values
        names = ("from", "to") if _OPS[function] == "rand" else ("mean", "std")
        start, scale = (
            args[i + 1] if i + 1 < len(args) else kwargs.get(names[i], i) for i in (0, 1)
        )
        return like.copy_(start + values * (scale - start if _OPS[function] == "rand" else scale))

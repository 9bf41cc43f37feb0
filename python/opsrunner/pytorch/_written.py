"""Running the text of a graph file on the CPU, before it is written."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from .._context import Context
from .._error import Error
from .._files import graph_from_text
from .._graph import Graph
from .._runner import OpsRunner
from ._graph_file import GraphFile
from ._grid import Point
from ._plain_context import plain_context
from ._products import Products, hides_nothing, in_f32
from ._trace import Tensors

#: The most work that is left to the library's reference kernels, which are plain loops.
_MOST_NATIVE_WORK = 4e9
#: Above this many bytes of weights, the copies that fusion makes of them take seconds.
_MOST_FUSED_BYTES = 1 << 27


def _attention(
    products: Products,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    kv_lengths: None = None,
    query_lengths: None = None,
    mask: torch.Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
) -> torch.Tensor:
    tokens, slots = query.shape[2], key.shape[2]
    if not is_causal and hides_nothing(mask):
        key, value, mask = products.keys(key), products.keys(value), None
    if is_causal and (mask is not None or tokens != slots):
        seen, is_causal = torch.ones(tokens, slots, dtype=torch.bool).tril(slots - tokens), False
        hidden = False if mask is None or mask.dtype == torch.bool else -torch.inf
        mask = seen if mask is None else torch.where(seen, mask, hidden)
    mask = None if mask is None else mask[(None,) * (4 - mask.dim())]
    options = {"is_causal": is_causal, "scale": scale, "enable_gqa": True}
    return in_f32(F.scaled_dot_product_attention, query, key, value, mask, **options)


def _group_norm(x: torch.Tensor, *terms: Any, num_groups: int, eps: float) -> torch.Tensor:
    weight, bias = (*terms, None, None)[:2]
    return F.group_norm(x, num_groups, weight, bias, eps)


def _by_pytorch(products: Products) -> dict[str, Callable[..., torch.Tensor]]:
    """The costly ops, as PyTorch computes them. None has an expression among its parameters."""
    return {
        "linear": products.linear,
        "matmul": products.matmul,
        "conv1d": partial(products.convolution, F.conv1d),
        "conv2d": partial(products.convolution, F.conv2d),
        "conv_transpose2d": partial(in_f32, F.conv_transpose2d),
        "attention": partial(_attention, products),
        "batch_norm": partial(in_f32, F.batch_norm),
        "group_norm": partial(in_f32, _group_norm),
        "gelu": F.gelu,
        "silu": F.silu,
        "hardswish": F.hardswish,
        "relu": F.relu,
        "permute": torch.permute,
    }


def _shareable(tensor: torch.Tensor) -> torch.Tensor:
    """A weight that is mapped from a checkpoint may lie at any address."""
    return tensor.clone() if tensor.data_ptr() % tensor.element_size() else tensor.resolve_neg()


def make_runner(context: Context, file: GraphFile, dtype: torch.dtype | None = None) -> OpsRunner:
    weights = {name: _shareable(tensor) for name, tensor in file.weights.items()}
    return OpsRunner(context, graph_from_text(context, file.text(), weights, dtype))


def run(runner: OpsRunner, inputs: Tensors) -> dict[str, torch.Tensor]:
    outputs = runner.run({name: _shareable(x) for name, x in inputs.items()})
    return {name: torch.from_dlpack(x) for name, x in outputs.items()}


class Written:
    """A graph file with its runner."""

    def __init__(self, file: GraphFile) -> None:
        self._file = file
        weight_bytes = sum(tensor.nbytes for tensor in file.weights.values())
        self.context = plain_context(fuse=weight_bytes <= _MOST_FUSED_BYTES)
        self._runner = make_runner(self.context, file)
        self._node_runners: dict[str, OpsRunner] = {}

    def run(
        self, inputs: Tensors, point: Point, work: float, is_sketch: bool
    ) -> dict[str, torch.Tensor]:
        if (work <= _MOST_NATIVE_WORK and not is_sketch) or self._file.bodies:
            return run(self._runner, inputs)
        if not self._runner.depends_on_data:
            self._runner.setup_for(point)
        return self._interpret(inputs, dict(point), Products(is_sketch))

    def _interpret(
        self, inputs: Tensors, point: dict[str, int], products: Products
    ) -> dict[str, torch.Tensor]:
        """Node by node, with the costly ops left to PyTorch."""
        text = json.loads(self._file.text())
        nodes = text["nodes"]
        readers = [*(node["inputs"] for node in nodes), [own["value"] for own in text["outputs"]]]
        last = {x: i for i, names in enumerate(readers) for x in names if isinstance(x, str)}
        values, functions = {**self._file.weights, **inputs}, _by_pytorch(products)

        def operand(x: Any) -> Any:
            return values[x] if isinstance(x, str) else float(x["number"]) if type(x) is dict else x

        for i, node in enumerate(nodes):
            operands = list(map(operand, node["inputs"]))
            is_empty = any(isinstance(x, torch.Tensor) and not x.numel() for x in operands)
            if node["op"] == "read_sizes":
                results = operands
                point.update(
                    zip(node["params"]["names"], operands[0].flatten().tolist(), strict=True)
                )
            elif node["op"] in functions and not is_empty:
                results = [functions[node["op"]](*operands, **node.get("params", {}))]
            else:
                try:
                    results = self._compute(node, operands, point)
                except Error as error:
                    raise Error(error.code, f"{node['name']}: {error}") from None
            values.update(zip(node.get("outputs", [node["name"]]), results, strict=True))
            for name in node["inputs"]:
                if isinstance(name, str) and last[name] == i:
                    values.pop(name, None)
        return {own["name"]: values[own["value"]] for own in text["outputs"]}

    def _compute(self, node: Mapping[str, Any], operands: list[Any], point: Point) -> list[Any]:
        op, params = node["op"], node.get("params", {})
        tensors = {f"x{i}": x for i, x in enumerate(operands) if isinstance(x, torch.Tensor)}
        # An empty input binds each dynamic size, which the parameters may mention.
        sizes = {f"size of {word}": torch.empty(0, size) for word, size in point.items()}
        count = len(node.get("outputs", [node["name"]]))
        kinds = [(x.dtype, x.shape) if isinstance(x, torch.Tensor) else x for x in operands]
        key = repr((op, params, kinds, list(point)))
        if key not in self._node_runners:
            graph = Graph()
            for name, word in zip(sizes, point, strict=True):
                graph.input(name, "f32", [0, word])
            ports = {name: graph.input(name, x.dtype, x.shape) for name, x in tensors.items()}
            given = [ports.get(f"x{i}", x) for i, x in enumerate(operands)]
            numbers = {"inf", "-inf", "nan"} - set(point)
            params = {k: float(v) if str(v) in numbers else v for k, v in params.items()}
            for i, result in enumerate(graph.add(op, given, outputs=count, **params)):
                graph.output(f"y{i}", result)
            self._node_runners[key] = OpsRunner(self.context, graph)
        return list(run(self._node_runners[key], sizes | tensors).values())

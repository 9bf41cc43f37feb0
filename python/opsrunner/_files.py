"""Graph files and safetensors, which docs/reference/graph-files.md describes, and ONNX files."""

from collections.abc import Mapping

from . import _core
from ._context import Context, PathLike
from ._graph import Graph, wrap_graph
from ._kinds import finished
from ._progress import progress
from ._tensor import Array, Tensor, optional_dtype_name


def _share(arrays: Mapping[str, Array]) -> dict[str, _core.Tensor]:
    return {name: finished(array, f"the tensor '{name}'") for name, array in arrays.items()}


def load_safetensors(context: Context, path: PathLike) -> dict[str, Tensor]:
    """Copies every tensor of the file to the context's device."""
    return {
        name: Tensor(core) for name, core in _core.load_safetensors(context._core, path).items()
    }


def save_safetensors(path: PathLike, tensors: Mapping[str, Array]) -> None:
    """Takes arrays of any strides on any device. The file appears whole or not at all."""
    _core.save_safetensors(path, _share(tensors))


def load_graph(
    context: Context,
    path: PathLike,
    weights: PathLike | Mapping[str, Array] | None = None,
    dtype: object = None,
) -> Graph:
    """Reads a graph file. `weights` is a safetensors file, or arrays, which are then shared.

    A `dtype` converts the graph to f32, or to mixed precision in f16 or bf16.
    """
    with progress(f"loading {path}", context):
        if weights is None or isinstance(weights, Mapping):
            tensors = _share(weights or {})
        else:
            tensors = _core.load_safetensors(context._core, weights)
        core = _core.load_graph(context._core, path, tensors, optional_dtype_name(dtype))
    return wrap_graph(core)


def graph_from_text(
    context: Context, text: str, weights: Mapping[str, Array], dtype: object = None
) -> Graph:
    """As `load_graph`, for a file that has not been written."""
    return wrap_graph(
        _core.graph_from_json(context._core, text, _share(weights), optional_dtype_name(dtype))
    )


def load_onnx(context: Context, path: PathLike, dtype: object = None) -> Graph:
    """Reads an ONNX file with its weights. A `dtype` converts it as in `load_graph`."""
    with progress(f"loading {path}", context):
        return wrap_graph(_core.load_onnx(context._core, path, optional_dtype_name(dtype)))


def save_graph(path: PathLike, graph: Graph) -> None:
    """Writes all but the constants' data, which `save_safetensors(path, graph.constants)` keeps."""
    _core.save_graph(path, graph._core)

"""`export`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .._error import Error
from ._call import Call
from ._dynamic import check_outputs, checked_axes, requirements
from ._folder import write_folder
from ._graph_file import GraphFile
from ._trace import trace
from ._translate import translate


def export(
    module: torch.nn.Module,
    inputs: Mapping[str, Any],
    folder: str | os.PathLike[str],
    dynamic: Mapping[str, Mapping[int, str]] | None = None,
) -> None:
    """Writes the module, as in `eval()` mode, to `graph.json` and `weights.safetensors`.

    Args:
        module: It may be on any device, and is left as it was.
        inputs: The arguments of `forward` by name, or in order if it has none of these names.
            Tensors are examples of the graph's inputs; other values are fixed.
        folder: It is made if need be. An earlier export in it is replaced, whole or not at all.
        dynamic: Names for the axes whose sizes may change, as in `{"x": {0: "batch"}}`.

    Raises:
        Error: With the code "unsupported" if the module cannot be traced or translated.
    """
    path = Path(folder)
    call = Call(module, inputs)
    axes = checked_axes(dynamic, call.examples)
    name = type(module).__name__
    with call.inference():
        traced = trace(call.module, call, call.examples, axes)
        ports, outputs = translate(traced, axes, name)
        check_outputs(call, traced, axes)
        file = GraphFile(name, ports, outputs, requirements(call, traced, axes))
    try:
        write_folder(path, file.text(), file.weights)
    except OSError as error:
        raise Error("io", f"cannot write the export to {path}: {error}") from error

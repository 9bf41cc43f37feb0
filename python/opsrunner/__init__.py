"""Runs graphs of tensor operations on NVIDIA GPUs. See docs/guides/python.md."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _core, models
from ._context import Context, OpInfo
from ._core import Value
from ._engine import Engine
from ._error import Error
from ._files import load_graph, load_onnx, load_safetensors, save_graph, save_safetensors
from ._generation import Generation, Token
from ._graph import Graph, Node, Port
from ._plan import Enqueued, Execution, KernelInfo, Plan
from ._progress import show_progress
from ._runner import OpsRunner
from ._tensor import Tensor

if TYPE_CHECKING:
    from .pytorch import compare as compare
    from .pytorch import export as export
    from .pytorch import export_pretrained as export_pretrained

__version__: str = _core.version

# Without the names of `pytorch`, so that `import *` does not import PyTorch.
__all__ = [
    "Context",
    "Engine",
    "Enqueued",
    "Error",
    "Execution",
    "Generation",
    "Graph",
    "KernelInfo",
    "Node",
    "OpInfo",
    "OpsRunner",
    "Plan",
    "Port",
    "Tensor",
    "Token",
    "Value",
    "load_graph",
    "load_onnx",
    "load_safetensors",
    "models",
    "save_graph",
    "save_safetensors",
    "show_progress",
]

if not TYPE_CHECKING:  # A type checker would take any name for an attribute.

    def __getattr__(name: str) -> Any:
        if name in ("export", "export_pretrained", "compare"):
            return getattr(importlib.import_module(".pytorch", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

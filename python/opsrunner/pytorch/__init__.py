"""From PyTorch: a module becomes a graph file and its weights. See docs/guides/pytorch.md."""

from ._compare import Comparison, Difference, compare
from ._compile.backend import backend
from ._export import export, export_pretrained

__all__ = ["Comparison", "Difference", "backend", "compare", "export", "export_pretrained"]

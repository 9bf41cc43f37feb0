"""ATen ops that we write in other ATen ops, since PyTorch does not. A file for each family."""

from . import indexing, matrices, special, statistics, transformer, volumes
from .table import decompositions

__all__ = [
    "decompositions",
    "indexing",
    "matrices",
    "special",
    "statistics",
    "transformer",
    "volumes",
]

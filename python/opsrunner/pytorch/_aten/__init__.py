"""Translations of ATen ops, a file for each family. PyTorch decomposes the other ops."""

from . import attention, elementwise, factories, indexing, layers, reductions, views, vision
from .table import Result, find, translate

__all__ = [
    "Result",
    "attention",
    "elementwise",
    "factories",
    "find",
    "indexing",
    "layers",
    "reductions",
    "translate",
    "views",
    "vision",
]

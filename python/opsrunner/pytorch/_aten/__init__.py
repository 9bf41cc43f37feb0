"""Translations of ATen ops, a file for each family. PyTorch decomposes the other ops."""

from . import attention, elementwise, factories, indexing, layers, reductions, views, vision
from .mends import branchless_rules, plain_transformers
from .table import Result, find, translate

__all__ = [
    "Result",
    "attention",
    "branchless_rules",
    "elementwise",
    "factories",
    "find",
    "indexing",
    "layers",
    "plain_transformers",
    "reductions",
    "translate",
    "views",
    "vision",
]

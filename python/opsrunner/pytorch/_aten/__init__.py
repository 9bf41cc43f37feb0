"""Translations of ATen ops, a file for each family. PyTorch decomposes the other ops."""

from . import (
    attention,
    detection,
    elementwise,
    factories,
    indexing,
    layers,
    reductions,
    selections,
    views,
    vision,
)
from .complex_numbers import translate_complex
from .mends import branchless_rules, plain_transformers, symbolic_lengths
from .random_numbers import Drawing
from .recurrent import whole_recurrences
from .table import Result, find, translate

__all__ = [
    "Drawing",
    "Result",
    "attention",
    "branchless_rules",
    "detection",
    "elementwise",
    "factories",
    "find",
    "indexing",
    "layers",
    "plain_transformers",
    "reductions",
    "selections",
    "symbolic_lengths",
    "translate",
    "translate_complex",
    "views",
    "vision",
    "whole_recurrences",
]

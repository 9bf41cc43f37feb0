"""Inputs for the proof: the examples at other sizes, and with values that tell branches apart."""

import enum

import torch

from ._grid import Point
from ._trace import Axes, Tensors


class Values(enum.Enum):
    """What a sample holds, and how a message says so."""

    MIXED = "random inputs"
    #: For a module that takes only positive numbers, or only 0 and 1 as integers.
    NARROW = "random inputs between 0 and 1"
    WIDE = "random inputs of all magnitudes"
    EXAMPLE = "the example's values"
    #: For indices into an axis that has become shorter than the example's.
    FIRST = "random inputs whose integers are 0"


def _resized(example: torch.Tensor, words: dict[int, str], point: Point) -> torch.Tensor:
    for axis, word in words.items():
        example = example.index_select(axis, torch.arange(point[word]) % example.shape[axis])
    return example


def _floats(x: torch.Tensor, values: Values, generator: torch.Generator) -> torch.Tensor:
    size = x.double().square().mean().sqrt().item()
    if not size < 1e4 and bool(((x == 0) | (x <= -1e4)).all()):  # An additive mask.
        return x
    if values is Values.NARROW:
        return torch.empty(x.shape).uniform_(0.05, 0.95, generator=generator)
    noise = torch.randn(x.shape, generator=generator)
    if values is Values.WIDE:
        return noise * torch.empty(x.shape).uniform_(-3, 4, generator=generator).exp()
    return noise * (size if 0 < size < torch.inf else 1)


def _integers(
    x: torch.Tensor, example: torch.Tensor, values: Values, generator: torch.Generator
) -> torch.Tensor:
    """Nothing tells which ids, lengths or indices are valid, so they stay near the example's."""
    least, most = int(example.min()), int(example.max())
    if values is Values.FIRST:
        return torch.zeros_like(x)
    is_mask = x.dtype == torch.bool or (least >= 0 and most == 1)
    if is_mask or (values is Values.NARROW and least == most):
        drawn = torch.randint(2, x.shape, generator=generator)
        if x.dim() and x.shape[-1] > 1:  # No row of a mask hides everything.
            drawn[..., 0] = x[..., 0].clamp(0, 1)
        return drawn
    if values is Values.WIDE:
        return torch.randint(-9 if x.dtype.is_signed else 0, 10, x.shape, generator=generator)
    if least == most:
        low, high = (0, 3) if most == 0 else sorted((1 if most > 0 else 0, most))
        return torch.randint(low, min(high, 2**62) + 1, x.shape, generator=generator)
    if values is Values.NARROW or x.shape == example.shape:  # They may be in an order that matters.
        return x
    return example.flatten()[torch.randint(example.numel(), x.shape, generator=generator)]


def sample(examples: Tensors, axes: Axes, point: Point, values: Values, seed: int = 0) -> Tensors:
    """The same arguments always give the same sample."""
    generator = torch.Generator().manual_seed(seed)
    tensors = {}
    for name, example in examples.items():
        x = _resized(example, dict(axes.get(name, {})), point)
        if values is not Values.EXAMPLE and x.numel():
            if x.is_floating_point():
                x = _floats(x, values, generator).to(x.dtype)
            else:
                x = _integers(x, example, values, generator).to(x.dtype)
        tensors[name] = x.contiguous()
    return tensors

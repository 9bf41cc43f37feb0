#!/usr/bin/env python3
"""How far apart two correct runs of an fp8 model lie, in PyTorch alone.

It decodes with the random Llama 8B of opsrunner_workloads, one layer at a time, on the CPU. One run
rounds every intermediate to bf16, and the other keeps f32 where a fused kernel would.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

HIDDEN, INNER, HEADS, KV_HEADS, SIZE, LAYERS, SLOTS, BATCH = 4096, 14336, 32, 8, 128, 32, 512, 4


def bf16(x: Tensor) -> Tensor:
    return x.bfloat16().float()


def fp8(x: Tensor) -> Tensor:
    scale = x.abs().amax(-1, keepdim=True) / 448
    return (x / scale).to(torch.float8_e4m3fn).float() * scale


def exact(x: Tensor) -> Tensor:
    return x


def layer(
    x: Tensor,
    weights: Sequence[Tensor],
    caches: Sequence[Tensor],
    inner: Callable[[Tensor], Tensor],
    given: Callable[[Tensor], Tensor],
) -> Tensor:
    """Without rope. `inner` rounds what fusion would not, and `given` each linear's input."""
    qkv, out, gate_up, down = weights
    heads = bf16(given(inner(F.rms_norm(x, [HIDDEN]))) @ qkv.T).view(BATCH, -1, 1, SIZE)
    query, *new = heads.split([HEADS, KV_HEADS, KV_HEADS], 1)
    key, value = (torch.cat(pair, 2) for pair in zip(caches, new, strict=True))
    attended = bf16(F.scaled_dot_product_attention(query, key, value, enable_gqa=True))
    x = bf16(x + inner(given(attended.flatten(1)) @ out.T))
    gate, up = bf16(given(inner(F.rms_norm(x, [HIDDEN]))) @ gate_up.T).chunk(2, -1)
    return bf16(x + inner(given(bf16(inner(F.silu(gate)) * up)) @ down.T))


def main() -> None:
    torch.manual_seed(0)
    shapes = [
        ((HEADS + 2 * KV_HEADS) * SIZE, HIDDEN),
        (HIDDEN, HIDDEN),
        (2 * INNER, HIDDEN),
        (HIDDEN, INNER),
    ]
    ways = [(inner, given) for given in (fp8, exact) for inner in (bf16, exact)]
    states = [bf16(torch.randn(BATCH, HIDDEN) * 0.02)] * len(ways)
    print("layers  fp8 inputs  bf16 inputs")
    for depth in range(1, LAYERS + 1):
        weights = [fp8(bf16(torch.randn(shape) * 0.02)) for shape in shapes]
        caches = [bf16(torch.randn(BATCH, KV_HEADS, SLOTS - 1, SIZE)) for _ in range(2)]
        states = [layer(x, weights, caches, *way) for x, way in zip(states, ways, strict=True)]
        gaps = [(a - b).norm() / a.norm() for a, b in (states[:2], states[2:])]
        if depth.bit_count() == 1:
            print(f"{depth:6}{gaps[0]:12.3f}{gaps[1]:13.3f}", flush=True)


if __name__ == "__main__":
    main()

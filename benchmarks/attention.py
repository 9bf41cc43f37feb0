#!/usr/bin/env python3
"""Times attention on a prompt beside cuDNN's, in bf16, and prints a table of TFLOP/s.

Each case has 16,384 tokens in all, and heads that are 2,048 wide together, as in the papers on
FlashAttention. A causal case counts half of the operations. Both sides read and write tensors in
which a token's heads are adjacent, as in a model. cuDNN runs through PyTorch, and both sides replay
a CUDA graph, in turns. It exits with 1 if their results differ.
"""

import argparse
import statistics
import sys

import opsrunner
import torch
from report import table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_peer import captured, median_ms

TOKENS = 16_384
WIDTH = 2_048
TOLERANCE = 1e-2


def compare(context: opsrunner.Context, size: int, length: int, causal: bool) -> dict[str, str]:
    batch, heads = TOKENS // length, WIDTH // size
    inputs = [
        torch.randn(batch, length, heads, size, device="cuda", dtype=torch.bfloat16).transpose(1, 2)
        for _ in range(3)
    ]
    graph = opsrunner.Graph("attention")
    operands = [graph.input(name, "bf16", [batch, heads, length, size]) for name in "qkv"]
    result = graph.add("attention", operands, is_causal=causal)
    graph.output("y", graph.add("permute", [result], dims=[0, 2, 1, 3]))
    ours = opsrunner.OpsRunner(context, graph).setup(inputs).bind(inputs)

    def cudnn() -> torch.Tensor:
        query, key, value = inputs
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(
                query, key, value, is_causal=causal
            )

    ours.launch()
    ours.check()
    expected = cudnn().transpose(1, 2).float()
    if not (ours.outputs["y"] - expected).norm() <= TOLERANCE * expected.norm():
        sys.exit(f"The results differ with heads of {size} and {length} tokens.")

    sides = {"ours": ours.launch, "cuDNN": captured(cudnn)}
    rounds = [{name: median_ms(run, 3, 10) for name, run in sides.items()} for _ in range(3)]
    operations = 4 * TOKENS * length * WIDTH / (2 if causal else 1)
    rates = {
        name: operations / statistics.median(times[name] for times in rounds) / 1e9
        for name in sides
    }
    return {
        "head": str(size),
        "tokens": str(length),
        **{name: f"{rate:.0f}" for name, rate in rates.items()},
        "ratio": f"{rates['ours'] / rates['cuDNN']:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="leave out the causal mask")
    args = parser.parse_args()
    context = opsrunner.Context("cuda")
    rows = [
        compare(context, size, 512 << doublings, not args.full)
        for size in (64, 128)
        for doublings in range(6)
    ]
    print(f"{table(rows)}\n{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}")


if __name__ == "__main__":
    main()

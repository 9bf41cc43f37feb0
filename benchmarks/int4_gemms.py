#!/usr/bin/env python3
"""Times the int4 linear, untuned, beside other libraries' on the four GEMMs of Llama 8B.

    python3 benchmarks/int4_gemms.py MODULE

Inputs are bf16, and weights are symmetric in groups of 128. Each side is a CUDA graph of launches
on one stream, each with a weight of its own, so that none is found in the L2 cache. Ours is timed
twice: as it runs by default, and with `dependent_launch` off, so that no launch overlaps the next.
Each peer is timed in its fastest variant for the case. It exits with 1 if any result is wrong.

MODULE is imported, and must have a dict `PEERS` from names to objects with these members:

    variants                      the names of its schedules, at least one
    pack(values, scales)          gives a weight in the peer's own layout. `values` is u8[N, K/2],
                                  low four bits first, with 8 for zero; `scales` is bf16[N, K/128]
    run(variant, x, weight, out)  enqueues `out = x @ weight.T` on PyTorch's current stream
"""

import argparse
import importlib
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import opsrunner
import torch
from report import table
from torch import Tensor

SHAPES = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
ROWS = [1, 2, 4, 8, 16, 32, 64, 128, 256]
GROUP = 128
#: Enough to hide the cost of starting a graph.
LEAST_LAUNCHES = 32
#: Of a row's norm. Rounding the weight and the result to bf16 costs about a quarter of this.
TOLERANCE = 1e-2
OURS = {"ours": True, "ours, no overlap": False}

Weight = tuple[Tensor, Tensor]


class Peer(Protocol):
    variants: Sequence[str]

    def pack(self, values: Tensor, scales: Tensor) -> Any: ...

    def run(self, variant: str, x: Tensor, weight: Any, out: Tensor) -> None: ...


def random_weight(n: int, k: int, device: str) -> Weight:
    values = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=device)
    return values, torch.empty(n, k // GROUP, device=device).uniform_(0.002, 0.008).bfloat16()


def dequantised(values: Tensor, scales: Tensor) -> Tensor:
    groups = torch.stack([values & 15, values >> 4], -1).view(*scales.shape, GROUP)
    return ((groups.float() - 8) * scales.float()[..., None]).flatten(1)


def linears(weights: Sequence[Weight]) -> opsrunner.Graph:
    graph = opsrunner.Graph("linears")
    x = graph.input("x", "bf16", ["rows", 2 * weights[0][0].shape[1]])
    for i, (values, scales) in enumerate(weights):
        parts = [graph.constant(f"values{i}", values), graph.constant(f"scales{i}", scales)]
        graph.output(f"y{i}", graph.add("linear", [x, graph.add("dequantize", parts)]))
    return graph


def run_ours(runner: opsrunner.OpsRunner, x: Tensor, outs: Tensor) -> None:
    # In its caller's capture, a plan keeps to one stream. Its own graph would have side lanes.
    runner.execute(runner.setup([x]), [x], outputs=list(outs))


def run_peer(peer: Peer, variant: str, weights: Sequence[Any], x: Tensor, outs: Tensor) -> None:
    for weight, out in zip(weights, outs, strict=True):
        peer.run(variant, x, weight, out)


def checked_graph(
    name: str, run: Callable[[Tensor, Tensor], None], x: Tensor, outs: Tensor, expected: Tensor
) -> torch.cuda.CUDAGraph:
    run(x, outs)
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    run(x, outs)
    graph.capture_end()
    outs.fill_(torch.nan)
    graph.replay()
    error = ((outs - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item()
    if not error <= TOLERANCE:
        sys.exit(f"{name} has an error of {error:.1e} for {list(x.shape)} to {list(outs[0].shape)}")
    return graph


def microseconds(graphs: dict[str, torch.cuda.CUDAGraph], rounds: int) -> dict[str, float]:
    """The median for each graph. They take turns, so that all meet the same clocks."""
    turns = list(graphs.values()) * rounds
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(turns) + 1)]
    # The host gets ahead during this one.
    turns[-1].replay()
    events[0].record()
    for graph, event in zip(turns, events[1:], strict=True):
        graph.replay()
        event.record()
    events[-1].synchronize()
    times = [1e3 * start.elapsed_time(end) for start, end in pairwise(events)]
    return {name: statistics.median(times[i :: len(graphs)]) for i, name in enumerate(graphs)}


def measure(
    n: int, k: int, contexts: dict[str, opsrunner.Context], peers: dict[str, Peer]
) -> list[tuple[dict[str, float], dict[str, str]]]:
    """For each number of rows, each side's microseconds a launch, and the peers' variants."""
    cache = torch.cuda.get_device_properties().L2_cache_size
    launches = max(LEAST_LAUNCHES, 2 * cache // (n * k // 2) + 2)
    weights = [random_weight(n, k, "cuda") for _ in range(launches)]
    inputs = torch.randn(max(ROWS), k, device="cuda").bfloat16()
    products = torch.stack([inputs.float() @ dequantised(*weight).T for weight in weights])
    runners = {name: opsrunner.OpsRunner(own, linears(weights)) for name, own in contexts.items()}
    packed = {name: [peer.pack(*weight) for weight in weights] for name, peer in peers.items()}

    results = []
    for rows in ROWS:
        outs = inputs.new_empty(launches, rows, n)
        capture = partial(checked_graph, x=inputs[:rows], outs=outs, expected=products[:, :rows])
        graphs = {name: capture(name, partial(run_ours, own)) for name, own in runners.items()}
        chosen = {}
        for name, peer in peers.items():
            variants = {
                variant: capture(
                    f"{name} {variant}", partial(run_peer, peer, variant, packed[name])
                )
                for variant in peer.variants
            }
            trial = microseconds(variants, rounds=2)
            chosen[name] = min(trial, key=trial.__getitem__)
            graphs[name] = variants[chosen[name]]
        times = microseconds(graphs, rounds=7)
        results.append(({name: time / launches for name, time in times.items()}, chosen))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("module", help="the name of the module that has the peers")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("it needs a GPU")
    peers: dict[str, Peer] = importlib.import_module(args.module).PEERS
    if not peers:
        parser.error(f"{args.module} has no peers")
    contexts = {name: opsrunner.Context("cuda:0", dependent_launch=on) for name, on in OURS.items()}
    torch.manual_seed(0)

    lines = []
    ratios: dict[str, list[float]] = {name: [] for name in OURS}
    with torch.cuda.stream(torch.cuda.Stream()):
        for n, k in SHAPES:
            for rows, (times, chosen) in zip(ROWS, measure(n, k, contexts, peers), strict=True):
                for name in OURS:
                    ratios[name].append(times[name] / min(times[peer] for peer in peers))
                lines.append(
                    {"N × K": f"{n} × {k}", "rows": str(rows)}
                    | {f"{name}, µs": f"{time:.1f}" for name, time in times.items()}
                    | {f"{name} / peer": f"{own[-1]:.2f}" for name, own in ratios.items()}
                    | {f"{name}'s variant": variant for name, variant in chosen.items()}
                )
    print(table(lines))
    for name, own in ratios.items():
        print(
            f"{name}: {statistics.geometric_mean(own):.2f}× the faster peer's time in the "
            f"geometric mean, and {max(own):.2f}× at worst"
        )
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()

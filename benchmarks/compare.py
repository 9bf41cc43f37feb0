#!/usr/bin/env python3
"""Times opsrunner and PyTorch on one card, and writes a table and a chart.

    python3 benchmarks/compare.py OUT_FOLDER            # the eight workloads: about five minutes
    python3 benchmarks/compare.py OUT_FOLDER --nearby   # other sizes, against PyTorch's graph mode

It needs torch and torchvision, and no network. It exits with 1 if a result is too far from its
reference.
"""

import argparse
import functools
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch_peer as peer
from report import chart, table

Results = dict[str, dict[str, float]]

QWEN2 = peer.LlamaShape(28, 1536, 8960, 128, heads=12, kv_heads=2, vocab=151936)


@dataclass(frozen=True)
class Row:
    name: str
    ours: dict[str, float]  # As opsrunner_workloads gives them.
    theirs: float  # Milliseconds, like the rest.
    theirs_graph: float | None = None
    floor: float | None = None

    @property
    def speed_up(self) -> float:
        return self.theirs / self.ours["ms"]

    @property
    def error(self) -> float:
        return max(self.ours["error"], self.ours.get("untuned_error", 0))

    def cells(self) -> dict[str, str]:
        cells = {
            "workload": self.name,
            "ms": f"{self.ours['ms']:.3f}",
            "PyTorch, ms": f"{self.theirs:.3f}",
            "speed-up": f"{self.speed_up:.2f}×",
        }
        if self.floor is not None:
            cells["untuned, ms"] = f"{self.ours['untuned_ms']:.3f}"
            cells["tuning, s"] = f"{self.ours['tuning_s']:.1f}"
            cells["its `graph` mode, ms"] = f"{self.theirs_graph:.3f}"
            cells["share of the floor"] = f"{self.floor / self.ours['ms']:.0%}"
        return cells | {"error": f"{self.error:.1e}"}


def llama_work(s: peer.LlamaShape, batch: int, tokens: int, context: int) -> tuple[float, float]:
    """The bytes that must be read, and the operations."""
    queries, keys = s.heads * s.head_dim, s.kv_heads * s.head_dim
    layers = s.layers * s.hidden * (2 * queries + 2 * keys + 3 * s.ffn)
    head = s.vocab * s.hidden
    pairs = tokens * (context - (tokens - 1) / 2)
    return (
        2 * (layers + head + s.layers * batch * context * 2 * keys),
        2 * batch * (tokens * layers + head + s.layers * 2 * pairs * queries),
    )


def bert_work(batch: int) -> tuple[float, float]:
    weights = 12 * 12 * 768**2
    return 2 * weights, 2 * batch * 128 * (weights + 12 * 2 * 128 * 768)


WORK = {
    "llama1b-decode-b1": llama_work(peer.LLAMA_1B, 1, 1, 512),
    "llama8b-decode-b1": llama_work(peer.LLAMA_8B, 1, 1, 512),
    "llama1b-decode-b32": llama_work(peer.LLAMA_1B, 32, 1, 1024),
    "llama1b-prefill-2048": llama_work(peer.LLAMA_1B, 1, 2048, 2048),
    "bert-b1": bert_work(1),
    "bert-b32": bert_work(32),
    "resnet50-b1": (2 * 25.5e6, 2 * 4.09e9),
    "resnet50-b64": (2 * 25.5e6, 2 * 4.09e9 * 64),
}


def nearby_cases() -> dict[str, Callable[[], peer.Step]]:
    llama = functools.partial(peer.llama, peer.LLAMA_1B)
    cases: dict[str, Callable[[], peer.Step]] = {}
    for batch in (2, 7, 48):
        cases[f"llama1b-decode-b{batch}"] = functools.partial(llama, batch, 1, 512)
        cases[f"bert-b{batch}"] = functools.partial(peer.bert_base, batch, 128)
        cases[f"resnet50-b{batch}"] = functools.partial(peer.resnet50, batch)
    for context in (100, 8000):
        cases[f"llama1b-decode-b1-c{context}"] = functools.partial(llama, 1, 1, context)
    for tokens in (77, 300, 8000):
        cases[f"llama1b-prefill-{tokens}"] = functools.partial(llama, 1, tokens, tokens)
    cases["qwen2-decode-b1"] = functools.partial(peer.llama, QWEN2, 1, 1, 512)
    cases["qwen2-prefill-2048"] = functools.partial(peer.llama, QWEN2, 1, 2048, 2048)
    cases["bert-b1-t77"] = functools.partial(peer.bert_base, 1, 77)
    cases["resnet50-b1-p160"] = functools.partial(peer.resnet50, 1, 160)
    cases["resnet50-b64-p160"] = functools.partial(peer.resnet50, 64, 160)
    return dict(sorted(cases.items()))


def ceilings() -> tuple[float, float]:
    """The card's bytes read and bf16 operations, for each millisecond."""
    data = peer.rand(1 << 30, dtype=torch.float32)
    square = peer.rand(8192, 8192, dtype=torch.bfloat16)
    return (
        data.nbytes / peer.median_ms(data.sum, 3),
        2 * 8192**3 / peer.median_ms(lambda: square @ square.T, 3),
    )


def time_ours(program: Path, arguments: list[str]) -> Results:
    done = subprocess.run([program, "--json", *arguments], stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        sys.exit(f"{program} failed, or a result is too far from its reference")
    return json.loads(done.stdout)


def main_rows(args: argparse.Namespace, facts: dict[str, Any]) -> list[Row]:
    file = args.out / "torch.json"
    subprocess.run([sys.executable, peer.__file__, "--json", file], check=True)
    theirs: Results = json.loads(file.read_text())
    ours = time_ours(args.program, ["--tune"])
    bandwidth, rate = ceilings()
    facts |= {"TB/s": round(bandwidth / 1e9, 2), "TFLOP/s": round(rate / 1e9)}
    return [
        Row(
            name,
            ours[name],
            min(theirs[name][mode] for mode in ("eager", "graph", "compiled")),
            theirs[name]["graph"],
            max(size / bandwidth, operations / rate),
        )
        for name, (size, operations) in WORK.items()
    ]


def nearby_rows(args: argparse.Namespace) -> list[Row]:
    torch.backends.cudnn.benchmark = True
    cases = nearby_cases()
    ours = time_ours(args.program, list(cases))
    rows = []
    for name, build in cases.items():
        step = build()
        rows.append(Row(name, ours[name], peer.median_ms(peer.captured(step), 5)))
    return rows


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="the folder for the table and the chart")
    parser.add_argument("--nearby", action="store_true")
    parser.add_argument("--program", type=Path, default=Path("build/bin/opsrunner_workloads"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    facts: dict[str, Any] = {}
    rows = nearby_rows(args) if args.nearby else main_rows(args, facts)
    facts |= {"card": torch.cuda.get_device_name(), "PyTorch": torch.__version__}
    facts |= {"cuDNN": torch.backends.cudnn.version()}
    text = table([row.cells() for row in rows])
    text += "\n" + ", ".join(f"{key}: {value}" for key, value in facts.items()) + "\n"
    print(text)
    (args.out / ("nearby.md" if args.nearby else "speed.md")).write_text(text)
    if not args.nearby:
        (args.out / "speed.svg").write_text(
            chart({row.name: row.speed_up for row in rows}, facts["card"])
        )


if __name__ == "__main__":
    main()

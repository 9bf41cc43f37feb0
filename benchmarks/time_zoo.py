#!/usr/bin/env python3
"""Times exported models beside torch.compile on one card, and writes a table and a chart.

    python3 benchmarks/time_zoo.py OUT_FOLDER              # the twelve, and those held out
    python3 benchmarks/time_zoo.py OUT_FOLDER vit-b16-b32:f32 resnext50-b32

A name that ends in `:f32` runs in f32 with TF32 off, against PyTorch's graph mode. One that ends in
`:onnx` also goes through `torch.onnx.export`, which needs onnxscript. Each model is made ready in a
process of its own, all at once, and then timed alone. It needs timm, torchvision, transformers and
diffusers, and no network. It exits with 1 if a model fails, or if its error is more than twice
PyTorch's own. `time_backend.py` times the same models through `torch.compile` with our backend.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from report import chart, table
from zoo.cases import ALL, HELD_OUT, MAIN
from zoo.trial import Figures, Trial

VARIANTS = ("", ":f32", ":onnx")
#: PyTorch in f32 is the reference, so it has no error of its own.
F32_TOLERANCE = 1e-4


@torch.no_grad()
def work(name: str, tunes: bool, parent: Connection) -> None:
    model, _, variant = name.partition(":")
    trial = Trial(model, variant, tunes)
    torch.cuda.synchronize()
    parent.send("ready")
    parent.recv()
    parent.send(trial.measure())


def measure(names: list[str], tunes: bool) -> dict[str, Figures]:
    """Leaves out the models whose processes fail. Those print their own errors."""
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "2"}
    spawn = multiprocessing.get_context("spawn")
    pipes, results = {}, {}
    for name in names:
        pipes[name], other_end = spawn.Pipe()
        spawn.Process(target=work, args=(name, tunes and name in MAIN, other_end)).start()
        other_end.close()
    for pipe in pipes.values():
        with contextlib.suppress(EOFError):
            pipe.recv()
    for name, pipe in pipes.items():
        with contextlib.suppress(EOFError, OSError):
            pipe.send("go")
            results[name] = pipe.recv()
            print(name, results[name], flush=True)
    return results


def speed_up(figures: Figures) -> float:
    times = figures.milliseconds
    return min(times["graph"], times.get("compiled", times["graph"])) / times["untuned"]


def cells(name: str, figures: Figures) -> dict[str, str]:
    def time(side: str) -> str:
        return f"{figures.milliseconds[side]:.3f}" if side in figures.milliseconds else ""

    plans = figures.new_shape_ms
    return {
        "model": name,
        "ms": time("untuned"),
        "compiled, ms": time("compiled"),
        "graph, ms": time("graph"),
        "speed-up": f"{speed_up(figures):.2f}×",
        "tuned, ms": time("tuned"),
        "through ONNX, ms": time("onnx"),
        "error": f"{figures.error:.1e}",
        "PyTorch's error": f"{figures.torch_error:.1e}",
        "new shape, ms": f"{statistics.median(plans):.1f} ({max(plans):.1f})",
        "first result, s": f"{figures.first_result_s:.2f}",
    }


def summary(results: dict[str, Figures]) -> str:
    lines = []
    for title, group in (("main", MAIN), ("held-out", HELD_OUT)):
        if own := [figures for name, figures in results.items() if name in group]:
            mean = statistics.geometric_mean(map(speed_up, own))
            plans = [time for figures in own for time in figures.new_shape_ms]
            lines.append(
                f"{len(own)} {title} models: {mean:.2f}× in the geometric mean. A new shape takes "
                f"{statistics.median(plans):.1f} ms at the median, and {max(plans):.1f} at worst.\n"
            )
    return "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="the folder for the table and the chart")
    parser.add_argument("models", nargs="*", default=[*MAIN, *HELD_OUT], help=", ".join(ALL))
    parser.add_argument("--tune", action="store_true", help="also time the twelve when tuned")
    args = parser.parse_args()
    known = {model + variant for model in ALL for variant in VARIANTS}
    if unknown := [name for name in args.models if name not in known]:
        parser.error(f"there is no model {', '.join(unknown)}")
    args.out.mkdir(parents=True, exist_ok=True)

    results = measure(args.models, args.tune)
    if results:
        card = torch.cuda.get_device_name()
        rows = table([cells(name, figures) for name, figures in results.items()])
        text = f"{rows}\n{summary(results)}{card}, PyTorch {torch.__version__}\n"
        print(text)
        (args.out / "zoo.md").write_text(text)
        speed_ups = {name: speed_up(figures) for name, figures in results.items()}
        (args.out / "zoo.svg").write_text(chart(speed_ups, card))
    right = {
        name
        for name, figures in results.items()
        if figures.error <= max(2 * figures.torch_error, F32_TOLERANCE)
    }
    if failed := [name for name in args.models if name not in right]:
        sys.exit(f"These failed, or are too far from PyTorch: {', '.join(failed)}")


if __name__ == "__main__":
    main()

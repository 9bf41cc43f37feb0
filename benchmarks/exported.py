#!/usr/bin/env python3
"""Times BERT base and ResNet-50 as exported from PyTorch, against the same models from `models/`.

    python3 benchmarks/exported.py OUT_FOLDER
    python3 benchmarks/exported.py OUT_FOLDER --only export   # needs no GPU
    python3 benchmarks/exported.py OUT_FOLDER --only time     # needs no PyTorch

Each model is exported twice, as `half()` and in f32 to be loaded as f16, and all three sides have
the same random weights. It writes each kernel list and `results.json`. It exits with 1 if the
`half()` export takes over 10% longer than `models/`, if the f32 one takes over 3% longer than that,
or if a result differs.
"""

import argparse
import copy
import json
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy
import opsrunner

MOST_RATIO = 1.10
MOST_MIXED_RATIO = 1.03
MOST_ERROR = 1e-2  # That of `opsrunner run --check` for f16.
BATCHES = 9
#: Each export, with its folder for `models/` and its batch sizes.
CASES = {
    "bert": ("bert_folder", (1, 32)),
    "bert_masked": ("bert_folder", (1, 32)),
    "resnet50": ("resnet_folder", (1, 64)),
}


def name_in_transformers(name: str) -> str:
    """That of one of torchvision's ResNet weights."""
    if name.startswith("fc."):
        return name.replace("fc", "classifier.1")
    if block := re.fullmatch(r"layer(\d)\.(\d+)\.(conv\d|bn\d|downsample\.\d)\.(\w+)", name):
        stage, layer, part, term = block.groups()
        place = "shortcut" if "." in part else f"layer.{int(part[-1]) - 1}"
        path = f"encoder.stages.{int(stage) - 1}.layers.{layer}.{place}"
    else:
        path, (part, term) = "embedder.embedder", name.split(".")
    kind = "convolution" if part.startswith("conv") or part == "downsample.0" else "normalization"
    return f"resnet.{path}.{kind}.{term}"


def export_twice(module: Any, inputs: dict[str, Any], folder: Path, dynamic: Any) -> None:
    """Exports a half module as it is, and its copy in f32."""
    opsrunner.export(module, inputs, folder, dynamic)
    wide = {name: x.float() if x.is_floating_point() else x for name, x in inputs.items()}
    opsrunner.export(copy.deepcopy(module).float(), wide, f"{folder}_f32", dynamic)


def export_models(out: Path) -> None:
    import torch
    import torchvision
    import transformers

    torch.manual_seed(0)
    bert = transformers.BertModel(transformers.BertConfig()).half()
    bert.save_pretrained(out / "bert_folder")
    ids = torch.ones(1, 8, dtype=torch.int64)
    for name, ports in {
        "bert": ["input_ids"],
        "bert_masked": ["input_ids", "attention_mask"],
    }.items():
        dynamic = {port: {0: "batch", 1: "tokens"} for port in ports}
        export_twice(bert, dict.fromkeys(ports, ids), out / name, dynamic)

    resnet = torchvision.models.resnet50()
    # One batch gives the norms statistics with which the activations stay within f16.
    for module in resnet.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
        if isinstance(module, torchvision.models.resnet.Bottleneck):
            torch.nn.init.constant_(module.bn3.weight, 0.2)
    with torch.no_grad():
        resnet(torch.randn(2, 3, 224, 224))
    resnet.half()
    twin = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    twin.half().load_state_dict(
        {name_in_transformers(k): v for k, v in resnet.state_dict().items()}
    )
    twin.save_pretrained(out / "resnet_folder")
    image = torch.zeros(1, 3, 224, 224, dtype=torch.float16)
    dynamic = {"pixel_values": {0: "batch"}}
    export_twice(resnet, {"pixel_values": image}, out / "resnet50", dynamic)


def random_inputs(name: str, batch: int) -> dict[str, Any]:
    random = numpy.random.default_rng(0)
    if name == "resnet50":
        images = random.standard_normal((batch, 3, 224, 224), numpy.float32)
        return {"pixel_values": images.astype(numpy.float16)}
    inputs = {"input_ids": random.integers(0, 30522, (batch, 128))}
    if name == "bert_masked":  # The first sequence is full, and the others over half full.
        lengths = 128 - numpy.arange(batch) * 2 % 64
        inputs["attention_mask"] = (numpy.arange(128) < lengths[:, None]).astype(numpy.int64)
    return inputs


def graphs(context: opsrunner.Context, out: Path, name: str) -> dict[str, opsrunner.Graph]:
    folder = out / CASES[name][0]
    if name == "resnet50":
        own = opsrunner.models.ResNet(context, folder, "f16").graph()
    else:
        own = opsrunner.models.Bert(context, folder, "f16").graph(attention_mask=name != "bert")

    def load(export: Path, dtype: str | None) -> opsrunner.Graph:
        files = (export / "graph.json", export / "weights.safetensors")
        return opsrunner.load_graph(context, *files, dtype)

    return {
        "models": own,
        "exported": load(out / name, None),
        "mixed": load(out / f"{name}_f32", "f16"),
    }


def milliseconds(executions: dict[str, opsrunner.Execution], launches: int) -> dict[str, float]:
    """Medians of batches that take turns, after one that warms up."""
    times: dict[str, list[float]] = {side: [] for side in executions}
    for _ in range(1 + BATCHES):
        for side, execution in executions.items():
            start = time.perf_counter()
            for _ in range(launches):
                execution.launch()
            execution.check()
            times[side].append(1000 * (time.perf_counter() - start) / launches)
    return {side: statistics.median(own[1:]) for side, own in times.items()}


def measure(
    context: opsrunner.Context, out: Path, name: str, launches: int
) -> list[dict[str, Any]]:
    runners = {s: opsrunner.OpsRunner(context, g) for s, g in graphs(context, out, name).items()}
    rows = []
    for batch in CASES[name][1]:
        case = f"{name}-b{batch}"
        inputs = {port: context.to_device(x) for port, x in random_inputs(name, batch).items()}
        plans = {side: runner.setup(inputs) for side, runner in runners.items()}
        for side, plan in plans.items():
            lines = (f"{k.op}\t{k.kernel}:{k.choice}\t{k.path}\n" for k in plan.kernels)
            (out / f"{case}.{side}.txt").write_text("".join(lines))
        executions = {side: plan.bind(inputs) for side, plan in plans.items()}
        ms = milliseconds(executions, launches)
        wanted, *results = (
            numpy.asarray(next(iter(own.outputs.values())).cpu("f32"))
            for own in executions.values()
        )
        error = max(
            float(numpy.linalg.norm(x - wanted) / numpy.linalg.norm(wanted)) for x in results
        )
        ratios = {"ratio": ms["exported"] / ms["models"], "mixed": ms["mixed"] / ms["exported"]}
        counts = {side: len(plan.kernels) for side, plan in plans.items()}
        rows.append({"case": case, "ms": ms, **ratios, "kernels": counts, "error": error})
        print(
            f"| {case} | {ms['models']:.3f} | {ms['exported']:.3f} | {ratios['ratio']:.3f} "
            f"| {ms['mixed']:.3f} | {ratios['mixed']:.3f} "
            f"| {', '.join(map(str, counts.values()))} | {error:.1e} |",
            flush=True,
        )
    return rows


def time_models(out: Path, device: str, launches: int) -> bool:
    context = opsrunner.Context(device)
    print(
        "| case | `models/`, ms | `half()`, ms | ratio | f32 as f16, ms | ratio | kernels | error |"
    )
    print("| --- " * 8 + "|")
    rows = [row for name in CASES for row in measure(context, out, name, launches)]
    (out / "results.json").write_text(json.dumps(rows, indent=2) + "\n")
    return all(
        row["ratio"] <= MOST_RATIO
        and row["mixed"] <= MOST_MIXED_RATIO
        and row["error"] <= MOST_ERROR
        for row in rows
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="a folder for the models and the results")
    parser.add_argument("--only", choices=("export", "time"))
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--launches", type=int, default=20, help="in each timed batch")
    arguments = parser.parse_args()
    if arguments.only != "time":
        export_models(arguments.out)
    if arguments.only == "export":
        return 0
    return 0 if time_models(arguments.out, arguments.device, arguments.launches) else 1


if __name__ == "__main__":
    sys.exit(main())

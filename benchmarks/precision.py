#!/usr/bin/env python3
"""Exports real checkpoints in f32, loads them in 16 bits, and compares errors with transformers'.

    python3 benchmarks/precision.py                      # t5-small and SmolLM2, from Hugging Face
    python3 benchmarks/precision.py google/flan-t5-small --far 1024

A model is a name or a folder, of a causal language model or of an encoder-decoder. Each error is
the relative L2 error of the logits against transformers in f32. A causal model also runs at
positions from `--far` on, and an encoder-decoder on that many tokens. It exits with 1 if an error
is over twice what transformers has when it loads the checkpoint in that type.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import opsrunner
import torch
import transformers

MODELS = ["google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"]
MOST_RATIO = 2
#: Text for the models to read.
MANUAL = Path(__file__).resolve().parent.parent / "docs" / "architecture.md"

Inputs = dict[str, torch.Tensor]


class Logits(torch.nn.Module):
    def __init__(self, name: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
        kind = "AutoModelForSeq2SeqLM" if self.has_encoder else "AutoModelForCausalLM"
        self.model = getattr(transformers, kind).from_pretrained(name, dtype=dtype).eval()

    def forward(self, **inputs: torch.Tensor) -> Any:
        return self.model(**inputs, use_cache=False).logits


def cases(name: str, has_encoder: bool, far: int) -> dict[str, Inputs]:
    ids = transformers.AutoTokenizer.from_pretrained(name)(MANUAL.read_text()).input_ids
    text = torch.tensor([ids * (1 + far // len(ids))])
    if has_encoder:
        return {
            f"{n} tokens": {"input_ids": text[:, :n], "decoder_input_ids": text[:, :32]}
            for n in (64, far)
        }
    return {
        f"positions from {start}": {
            "input_ids": text[:, :64],
            "attention_mask": torch.ones(1, 64, dtype=torch.int64),
            "position_ids": start + torch.arange(64)[None],
        }
        for start in (0, far)
    }


def error(found: torch.Tensor, wanted: torch.Tensor) -> float:
    return float((found.cpu().double() - wanted).norm() / wanted.double().norm())


@torch.no_grad()
def measure(context: opsrunner.Context, name: str, far: int, folder: Path) -> bool:
    module = Logits(name, torch.float32)
    inputs = cases(name, module.has_encoder, far)
    wanted = {case: module(**own) for case, own in inputs.items()}
    example = next(iter(inputs.values()))
    dynamic = {port: {1: "answer" if "decoder" in port else "tokens"} for port in example}
    opsrunner.export(module, example, folder, dynamic)
    good = True
    for dtype in (torch.float16, torch.bfloat16):
        files = (folder / "graph.json", folder / "weights.safetensors")
        runner = opsrunner.OpsRunner(context, opsrunner.load_graph(context, *files, dtype))
        peer = Logits(name, dtype)
        for case, own in inputs.items():
            ours = error(runner.run(own)["output"], wanted[case])
            theirs = error(peer(**own), wanted[case])
            print(f"| {name} | {case} | {dtype} | {ours:.1e} | {theirs:.1e} |", flush=True)
            good &= ours <= MOST_RATIO * theirs
    return good


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--far", type=int, default=2048)
    parser.add_argument("--device", help="by default a GPU, if there is one")
    arguments = parser.parse_args()
    context = opsrunner.Context(arguments.device) if arguments.device else opsrunner.Context()
    print("| model | case | type | error | transformers' |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        results = [measure(context, name, arguments.far, Path(folder)) for name in arguments.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

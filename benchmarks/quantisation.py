#!/usr/bin/env python3
"""What each --quantize format costs a language model in accuracy, on a text of your own.

    python3 benchmarks/quantisation.py FOLDER TEXT [--tokens 1024] [--device cpu] [--beside FOLDER]

It needs numpy, safetensors and tokenizers 0.x.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors import deserialize
from safetensors.numpy import save_file
from tokenizers import Tokenizer

Floats: TypeAlias = NDArray[np.float32]

RUNS = [("f32", "none"), ("bf16", "none"), ("bf16", "int8"), ("bf16", "fp8"), ("bf16", "int4")]


def read_logits(path: Path) -> Floats:
    tensor = dict(deserialize(path.read_bytes()))["logits"]
    if tensor["dtype"] == "BF16":
        # NumPy has no such type, but it is the upper half of an f32.
        bits = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
    else:
        bits = np.frombuffer(tensor["data"], np.uint32)
    logits: Floats = bits.view(np.float32).reshape(tensor["shape"])[0]
    return logits


def log_probabilities(
    args: argparse.Namespace, folder: Path, ids: list[int], dtype: str, quantize: str
) -> Floats:
    with tempfile.TemporaryDirectory() as scratch:
        given, result = Path(scratch, "in.safetensors"), Path(scratch, "out.safetensors")
        save_file({"input_ids": np.array([ids], np.int64)}, given)
        command = [args.bin / "opsrunner", "run", folder, "--device", args.device]
        command += ["--dtype", dtype, "--quantize", quantize, "--inputs", given, "--out", result]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        logits = read_logits(result)
    shifted = logits - logits.max(-1, keepdims=True)
    logs: Floats = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return logs


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="a checkpoint of the Llama family")
    parser.add_argument("text", type=Path)
    parser.add_argument("--tokenizer", type=Path, help="default: the folder's tokenizer.json")
    parser.add_argument(
        "--beside",
        type=Path,
        action="append",
        default=[],
        help="a quantised checkpoint of it; may repeat",
    )
    parser.add_argument("--tokens", type=int, default=1024, help="how many to predict")
    parser.add_argument("--device", default="cuda", help="cpu or cuda[:N]")
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(args.tokenizer or args.folder / "tokenizer.json"))
    words = args.text.read_text(encoding="utf-8-sig").split()
    ids = tokenizer.encode(" ".join(words)).ids[: args.tokens + 1]
    if len(ids) < 2:
        parser.error(f"{args.text} has nothing to predict")

    print(f"{len(ids) - 1} tokens\ndtype  quantize  perplexity  KL from f32  same top token")
    exact = None
    runs = [(args.folder, *own) for own in RUNS] + [(own, "bf16", "none") for own in args.beside]
    for folder, dtype, quantize in runs:
        logs = log_probabilities(args, folder, ids[:-1], dtype, quantize)
        label = quantize if folder == args.folder else folder.name
        exact = logs if exact is None else exact
        perplexity = np.exp(-logs[np.arange(len(logs)), ids[1:]].mean())
        divergence = (np.exp(exact) * (exact - logs)).sum(-1).mean()
        same = (logs.argmax(-1) == exact.argmax(-1)).mean()
        print(f"{dtype:7}{label:8}{perplexity:12.2f}{divergence:13.4f}{same:16.1%}", flush=True)


if __name__ == "__main__":
    main()

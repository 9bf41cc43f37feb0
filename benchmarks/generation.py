#!/usr/bin/env python3
"""Times generation with exported models, which have published shapes and random weights in bf16.

    python3 benchmarks/generation.py OUT_FOLDER                   # all, on a GPU of 141 GB
    python3 benchmarks/generation.py OUT_FOLDER whisper-small

Exports that are already in the folder are used again, and `--export-only` makes them without a GPU.
While an engine serves, the driver's utilisation counter tells how long the GPU was idle. That needs
nvidia-ml-py. Whisper is also timed in transformers, compiled with a static cache.
"""

import argparse
import json
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import opsrunner
import torch
import transformers

PROGRAM = Path(__file__).resolve().parent.parent / "build/bin/opsrunner_generation_bench"
LLAMA = {"model_type": "llama", "vocab_size": 128256, "num_attention_heads": 32}
LLAMA |= {"num_key_value_heads": 8, "max_position_embeddings": 131072}
WHISPER = {"model_type": "whisper", "vocab_size": 51865, "d_model": 768}
for part in ("encoder", "decoder"):
    WHISPER |= {f"{part}_layers": 12, f"{part}_attention_heads": 12, f"{part}_ffn_dim": 3072}
CONFIGS: dict[str, dict[str, Any]] = {
    "llama-1b": LLAMA | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    "qwen3-30b-a3b": {"model_type": "qwen3_moe", "vocab_size": 151936, "num_hidden_layers": 48}
    | {"hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
    | {"norm_topk_prob": True},
    "gpt-oss-20b": {"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32},
    "whisper-small": WHISPER,
}
STEPS = ["decode-b1", "decode-b32", "prefill-t2048"]
ONE_SEQUENCE = "serve-b1-i512-o256-warm"
WHISPER_TOKENS = 200
#: The names that are no configs are the built-in models.
CASES = {
    "llama1b": STEPS,
    "llama-1b": STEPS,
    "llama8b": ["serve-b384-s4096"],
    "llama8b:fp8": ["serve-b896-s4096", "--quantize=fp8", "--fp8-cache"],
    "qwen3-30b-a3b": [*STEPS, ONE_SEQUENCE],
    "gpt-oss-20b": [*STEPS, ONE_SEQUENCE],
    "whisper-small": [f"serve-b{batch}-i1-o{WHISPER_TOKENS}-warm" for batch in (1, 16)],
}


def config_of(name: str) -> Any:
    return transformers.AutoConfig.for_model(**CONFIGS[name], dtype="bfloat16")


def exported(name: str, out: Path) -> Path:
    folder = out / name
    if not (folder / "graph.json").exists():
        config_of(name).save_pretrained(out / "configs" / name)
        opsrunner.export_pretrained(out / "configs" / name, folder)
        description = json.loads((folder / "step_model.json").read_text())
        description["checkpoint"] = f"../configs/{name}"  # So that `out` can move.
        (folder / "step_model.json").write_text(json.dumps(description))
    return folder


@contextmanager
def utilisations() -> Iterator[list[int]]:
    """The percentages of time in which a kernel ran, for each of the driver's sample periods."""
    import pynvml

    pynvml.nvmlInit()
    card, stop = pynvml.nvmlDeviceGetHandleByIndex(0), threading.Event()
    samples: list[int] = []

    def sample() -> None:
        while not stop.wait(0.2):
            samples.append(pynvml.nvmlDeviceGetUtilizationRates(card).gpu)

    thread = threading.Thread(target=sample)
    thread.start()
    yield samples
    stop.set()
    thread.join()


def run(words: list[str]) -> None:
    with subprocess.Popen([PROGRAM, *words], stdout=subprocess.PIPE, text=True) as process:
        lines = process.stdout or iter(())
        for line in lines:
            if line != "serving\n":
                print(line, end="", flush=True)
                continue
            with utilisations() as samples:
                result = next(lines, "").rstrip()
            is_long = len(samples) >= 25
            idle = f", the GPU {100 - statistics.mean(samples):.1f}% idle" if is_long else ""
            print(result + idle, flush=True)
    if process.returncode != 0:
        raise SystemExit(process.returncode)


@torch.no_grad()
def time_whisper_in_transformers(batch: int) -> None:
    """The encoder, and then the compiled decoder in a bare loop, which is quicker than generate."""
    config = config_of("whisper-small")
    with torch.device("cuda"):
        model: Any = transformers.AutoModelForSpeechSeq2Seq.from_config(config).eval()
    features = torch.randn(batch, config.num_mel_bins, 3000, device="cuda", dtype=torch.bfloat16)
    cache = transformers.EncoderDecoderCache(
        transformers.StaticCache(config, max_cache_len=WHISPER_TOKENS),
        transformers.StaticCache(config, max_cache_len=config.max_source_positions),
    )

    def step(ids: torch.Tensor, encoded: Any) -> Any:
        output = model(decoder_input_ids=ids, encoder_outputs=encoded, past_key_values=cache)
        return output.logits.argmax(-1)

    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)
    seconds = []
    for _ in range(3):
        cache.reset()
        torch.cuda.synchronize()
        start = time.perf_counter()
        encoded = model.get_encoder()(features)
        ids = step(torch.ones(batch, 1, dtype=torch.long, device="cuda"), encoded)
        for _ in range(WHISPER_TOKENS - 1):
            ids = compiled(ids, encoded).clone()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    rate = batch * WHISPER_TOKENS / min(seconds)
    print(f"{f'transformers, {batch} at once':<30}{rate:9.0f} output tokens/s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="the folder for the exports")
    parser.add_argument("models", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--export-only", action="store_true")
    parser.add_argument("--no-peer", action="store_true", help="leave out transformers")
    args = parser.parse_args()
    if unknown := [name for name in args.models if name not in CASES]:
        parser.error(f"there is no model {', '.join(unknown)}")
    for name in args.models:
        model = str(exported(name, args.out)) if name in CONFIGS else name.partition(":")[0]
        if args.export_only:
            continue
        print(name, flush=True)
        run([model, *CASES[name]])
        if name == "whisper-small" and not args.no_peer:
            for batch in (1, 16):
                time_whisper_in_transformers(batch)


if __name__ == "__main__":
    main()

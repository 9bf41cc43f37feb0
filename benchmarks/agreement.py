#!/usr/bin/env python3
"""Compares opsrunner's models with transformers, and exits with 1 on a miss.

    python3 benchmarks/agreement.py bert FOLDER    # f16 against f32, on real sentences
    python3 benchmarks/agreement.py resnet FOLDER PHOTO...    # f16 against f32: the top class
    python3 benchmarks/agreement.py llama          # bf16, shaped like Llama 3.2 1B
    python3 benchmarks/agreement.py llama --tiny --device cpu --family qwen2

It needs torch and transformers, and no network.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]

LEAST_COSINE = 0.999
MOST_ERROR_RATIO = 2.0
MOST_F32_ERROR = 1e-4
STEPS = 16
SENTENCES = [
    "Rain.",
    "The ferry leaves at half past six.",
    "How many moons does Jupiter have, and which of them was found first?",
    "She tightened the last bolt, wiped her hands, and listened to the engine turn over.",
    "Prices rose 3.4% in the year to March, a little less than economists had expected.",
    (
        "Knead the dough for ten minutes, cover it with a damp cloth, and leave it somewhere warm "
        "until it has doubled in size, which in winter may take the better part of an afternoon."
    ),
    "A compiler turns source code into instructions that a processor can run.",
    "No, thanks!",
]


@dataclass(frozen=True)
class Case:
    prompts: list[torch.Tensor]
    forced: torch.Tensor  # [batch, STEPS]: the tokens that follow, whatever the model predicts.


def run_ours(args: argparse.Namespace, folder: Path, dtype: str, inputs: Tensors) -> Tensors:
    with tempfile.TemporaryDirectory() as scratch:
        given, result = Path(scratch, "in.safetensors"), Path(scratch, "out.safetensors")
        save_file({name: tensor.contiguous() for name, tensor in inputs.items()}, given)
        command = [args.bin / "opsrunner_agreement_bench", folder, args.device, dtype]
        if subprocess.run([*command, given, result], check=False).returncode != 0:
            sys.exit("opsrunner failed")
        return {name: tensor.float() for name, tensor in load_file(result).items()}


def verdict(passed: bool) -> str:
    return "ok" if passed else "MISS"


def compare_bert(args: argparse.Namespace) -> bool:
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.folder)
    batch = tokenizer(SENTENCES, padding=True, return_token_type_ids=True, return_tensors="pt")
    ours = run_ours(args, args.folder, "f16", dict(batch))["last_hidden_state"]
    model = transformers.AutoModel.from_pretrained(args.folder, dtype=torch.float32)
    theirs = model.eval()(**batch).last_hidden_state

    cosines = torch.cosine_similarity(ours.double(), theirs.double(), dim=-1)
    real = batch["attention_mask"].bool()
    passed = bool((cosines >= LEAST_COSINE).all())
    print(
        f"bert, f16 on {args.device}: {len(SENTENCES)} sentences padded to {real.shape[1]} tokens; "
        f"least cosine {cosines[real].min():.6f} over {real.sum()} real tokens and "
        f"{cosines[~real].min():.6f} over {(~real).sum()} of padding "
        f"(at least {LEAST_COSINE}): {verdict(passed)}"
    )
    return passed


def compare_resnet(args: argparse.Namespace) -> bool:
    processor = transformers.AutoImageProcessor.from_pretrained(args.folder)
    model = transformers.AutoModelForImageClassification.from_pretrained(args.folder).float().eval()
    photos = [transformers.image_utils.load_image(str(path.resolve())) for path in args.photos]
    pixels = processor(photos, return_tensors="pt").pixel_values
    theirs = model(pixels).logits

    # A single image and a batch go through different kernels.
    inputs = {str(i): image[None].half() for i, image in enumerate(pixels)}
    results = run_ours(args, args.folder, "f16", inputs | {"batch": pixels.half()})
    ours = torch.stack([torch.cat([results[name] for name in inputs]), results["batch"]])
    agrees = (ours.argmax(-1) == theirs.argmax(-1)).all(0)
    worst = errors(ours, theirs).amax(0)
    for i, path in enumerate(args.photos):
        label = model.config.id2label[int(theirs[i].argmax())].split(",")[0]
        print(f"{path.name}: {label}; error {worst[i]:.1e}: {verdict(bool(agrees[i]))}")
    print(
        f"resnet, f16 on {args.device}: {agrees.sum()} of {len(agrees)} photographs have "
        f"transformers' top class, alone and in a batch: {verdict(bool(agrees.all()))}"
    )
    return bool(agrees.all())


def llama_config(family: str, tiny: bool) -> Any:
    sizes: dict[str, Any] = {
        "vocab_size": 1000 if tiny else 128256,
        "hidden_size": 128 if tiny else 2048,
        "intermediate_size": 352 if tiny else 8192,
        "num_hidden_layers": 3 if tiny else 16,
        "num_attention_heads": 8 if tiny else 32,
        "num_key_value_heads": 2 if tiny else 8,
        "initializer_range": 0.08 if tiny else 0.02,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
    }
    if family == "qwen2":
        rope = {"rope_type": "default", "rope_theta": 1e6}
        return transformers.Qwen2Config(**sizes, rope_parameters=rope)
    if family == "llama2":
        sizes["num_key_value_heads"] = sizes["num_attention_heads"]
        rope = {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}
        return transformers.LlamaConfig(**sizes, rope_parameters=rope)
    rope = {
        "rope_type": "llama3",
        "rope_theta": 5e5,
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64 if tiny else 8192,
    }
    return transformers.LlamaConfig(**sizes, rope_parameters=rope, tie_word_embeddings=True)


def make_checkpoint(args: argparse.Namespace, folder: Path) -> Any:
    """Has transformers initialise and save a model in bf16, and returns that model."""
    with torch.device(args.device):
        model = transformers.AutoModelForCausalLM.from_config(
            llama_config(args.family, args.tiny), dtype=torch.bfloat16
        )
    # Norms start as ones and biases as zeros, which would hide a mix-up among them.
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder, max_shard_size="400KB" if args.tiny else "1GB")
    shards = len(list(folder.glob("*.safetensors")))
    print(f"{args.family}: {model.num_parameters():,} parameters in {shards} shards")
    return model.eval()


def their_logits(model: Any, case: Case) -> torch.Tensor:
    """[STEPS + 1, batch, vocabulary]. Each sequence runs alone, with transformers' own cache."""
    sequences = []
    for prompt, forced in zip(case.prompts, case.forced, strict=True):
        cache, rows = None, []
        for ids in (prompt, *forced[:, None]):
            output = model(ids[None].to(model.device), past_key_values=cache, logits_to_keep=1)
            cache = output.past_key_values
            rows.append(output.logits[0, -1].float())
        sequences.append(torch.stack(rows))
    return torch.stack(sequences, dim=1).cpu()


def errors(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """The relative error of each step of each sequence."""
    result: torch.Tensor = (actual - expected).double().norm(dim=-1) / expected.norm(dim=-1)
    return result


def stacked(results: Tensors, name: str) -> torch.Tensor:
    return torch.stack([results[f"{name}.logits.{step}"] for step in range(STEPS + 1)])


def compare_llama(args: argparse.Namespace) -> bool:
    vocabulary = llama_config(args.family, args.tiny).vocab_size
    lengths = {"long": [150 if args.tiny else 2000], "unequal": [1, 37, 130, 8]}
    cases = {
        name: Case(
            [torch.randint(vocabulary, (size,)) for size in sizes],
            torch.randint(vocabulary, (len(sizes), STEPS)),
        )
        for name, sizes in lengths.items()
    }
    inputs = {f"{name}.forced": case.forced for name, case in cases.items()}
    for name, case in cases.items():
        inputs |= {f"{name}.prompt.{b}": prompt for b, prompt in enumerate(case.prompts)}

    with tempfile.TemporaryDirectory() as scratch:
        model = make_checkpoint(args, Path(scratch))
        ours = run_ours(args, Path(scratch), "bf16", inputs)
        ours_f32 = run_ours(args, Path(scratch), "f32", inputs) if args.tiny else None
    narrow = {name: their_logits(model, case) for name, case in cases.items()}
    model = model.float()

    passed = True
    for name, case in cases.items():
        exact = their_logits(model, case)
        our_error, their_error = errors(stacked(ours, name), exact), errors(narrow[name], exact)
        worst = (our_error / their_error).max()
        within = bool(worst <= MOST_ERROR_RATIO)
        print(f"{name}: prompts of {lengths[name]} tokens, bf16 on {args.device}, against f32")
        for part, steps in (("prefill", slice(0, 1)), (f"{STEPS} decode steps", slice(1, None))):
            print(
                f"  {part}: mean error {our_error[steps].mean():.3e}; "
                f"transformers' bf16 {their_error[steps].mean():.3e}"
            )
        print(
            f"  worst ratio of the two at any step of any sequence: {worst:.2f} "
            f"(at most {MOST_ERROR_RATIO}): {verdict(within)}"
        )
        passed &= within
        if ours_f32 is not None:
            worst = errors(stacked(ours_f32, name), exact).max()
            within = bool(worst <= MOST_F32_ERROR)
            print(f"  worst in f32: {worst:.1e} (at most {MOST_F32_ERROR}): {verdict(within)}")
            passed &= within
    return passed


def main() -> None:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    common.add_argument("--device", default="cuda", help="cpu or cuda[:N]")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    bert = commands.add_parser("bert", parents=[common])
    bert.add_argument("folder", type=Path, help="a BERT checkpoint with its tokenizer")
    bert.set_defaults(compare=compare_bert)
    resnet = commands.add_parser("resnet", parents=[common])
    resnet.add_argument("folder", type=Path, help="a ResNet checkpoint with its preprocessor")
    resnet.add_argument("photos", type=Path, nargs="+", help="image files")
    resnet.set_defaults(compare=compare_resnet)
    llama = commands.add_parser("llama", parents=[common])
    llama.add_argument("--family", choices=["llama3", "llama2", "qwen2"], default="llama3")
    llama.add_argument("--tiny", action="store_true", help="a small shape, also compared in f32")
    llama.set_defaults(compare=compare_llama)
    args = parser.parse_args()
    args.bin = args.bin.resolve()

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    # Otherwise PyTorch may have cuDNN build a plan for each length of the cache.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.no_grad():
        sys.exit(0 if args.compare(args) else 1)


if __name__ == "__main__":
    main()

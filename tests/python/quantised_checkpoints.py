"""Writes small checkpoints with llmcompressor and auto-round, each beside its dequantised twin.

Both packages patch transformers as they are imported, so this runs in a process of its own.
"""

import json
import shutil
import sys
from pathlib import Path

import pretrained_models as small
import torch
import transformers
from safetensors.torch import load_file, save_file

# The inner size is no multiple of 256, so that two ranks cut a group of 128 in half.
SIZES = {"hidden_size": 256, "intermediate_size": 384, "head_dim": 64, "num_hidden_layers": 1}
SOURCES = {
    "llama": SIZES | {"tie_word_embeddings": False},
    "qwen3_moe": SIZES | {"moe_intermediate_size": 128, "num_experts": 4},
    "phi3": SIZES,
    "deepseek_v3": {"hidden_size": 128, "intermediate_size": 128, "moe_intermediate_size": 128}
    | {"kv_lora_rank": 128, "q_lora_rank": 128},
    "gpt_oss": {"intermediate_size": 64},
}
FP8 = {"num_bits": 8, "type": "float", "strategy": "tensor"}
INT = {"type": "int", "strategy": "group"}
COMPRESSED = {
    "llama-w4a16": "W4A16",
    "llama-w4a16_asymmetric": "W4A16_ASYM",
    "llama-w8a16": "W8A16",
    "llama-w8a8": "W8A8",
    "llama-fp8_channel": "FP8_DYNAMIC",
    "llama-fp8_block": "FP8_BLOCK",
    "llama-fp8_tensor": [{"targets": ["Linear"], "weights": FP8}],
    "llama-mixed": [
        {"targets": ["re:.*(q|up)_proj"], "weights": INT | {"num_bits": 4, "group_size": 32}},
        {"targets": ["re:.*gate_proj"], "weights": INT | {"num_bits": 4, "group_size": 128}},
        {
            "targets": ["re:.*k_proj", "Embedding"],
            "weights": INT | {"num_bits": 8, "group_size": 64},
        },
    ],
    "phi3-w4a16": "W4A16",
    "qwen3_moe-w4a16_asymmetric": "W4A16_ASYM",
    "qwen3_moe-fp8_block": "FP8_BLOCK",
    "deepseek_v3-fp8_block": "FP8_BLOCK",
}
ROUNDED = {
    "llama-gptq": ("auto_gptq", {"sym": False, "group_size": 32}),
    "llama-gptq_8": ("auto_gptq", {"bits": 8}),
    "llama-awq": ("auto_awq", {"sym": False}),
    "llama-auto_round": ("auto_round", {"quant_lm_head": True}),
    "llama-fp8": ("fp8", {"scheme": "FP8_BLOCK"}),
    "qwen3_moe-gptq": ("auto_gptq", {}),
}
ACT_ORDER = {"llama-act_order": "llama-gptq", "qwen3_moe-act_order": "qwen3_moe-gptq"}
NAMES = [*COMPRESSED, *ROUNDED, *ACT_ORDER, "gpt_oss-mxfp4"]


def tensors_of(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {name: own.clone() for file in files for name, own in load_file(file).items()}


def write_twin(source, folder, weights):
    """All that is not among `weights` is as the quantised checkpoint has it."""
    twin, stored = shutil.copytree(source, folder / "twin"), tensors_of(folder / "quantised")
    tensors = {name: weights.get(name, stored.get(name)) for name in tensors_of(source)}
    save_file(
        {name: own.float().contiguous() for name, own in tensors.items()},
        twin / "model.safetensors",
    )


def compress(source, folder, scheme):
    from compressed_tensors.quantization.lifecycle.forward import forward_quantize
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    model = small.reference(source)
    if isinstance(scheme, str):
        settings = {"targets": "Linear", "scheme": scheme}
    else:
        settings = {"config_groups": {f"group_{i}": own for i, own in enumerate(scheme)}}
    oneshot(
        model=model, recipe=QuantizationModifier(**settings, ignore=["lm_head", "re:.*mlp.gate$"])
    )
    weights = {
        f"{name}.weight": forward_quantize(
            own, own.weight, "weight", own.quantization_scheme.weights
        ).detach()
        for name, own in model.named_modules()
        if hasattr(own, "weight_scale")
    }
    model.save_pretrained(folder / "quantised", save_compressed=True)
    write_twin(source, folder, weights)


def auto_round(source, folder, kind, settings):
    from auto_round import AutoRound
    from tokenizers import Tokenizer, models

    def rounder():
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))
        model = small.reference(source)
        return AutoRound(model, tokenizer, iters=0, disable_opt_rtn=True, amp=False, **settings)

    for own in (kind, "fake"):
        rounder().quantize_and_save(str(folder / own), format=own)
    next((folder / kind).rglob("config.json")).parent.rename(folder / "quantised")
    write_twin(source, folder, tensors_of(next((folder / "fake").rglob("config.json")).parent))


def shuffle_columns(plain, folder):
    """Scatters GPTQ's groups, as act-order does. Layers on one input share an order."""
    shutil.copytree(plain / "twin", folder / "twin")
    (folder / "quantised").mkdir()
    config = json.loads((plain / "quantised" / "config.json").read_text())
    config["quantization_config"]["desc_act"] = True
    (folder / "quantised" / "config.json").write_text(json.dumps(config))
    stored, twin, shifts = (
        tensors_of(plain / "quantised"),
        tensors_of(plain / "twin"),
        torch.arange(0, 32, 4)[:, None],
    )
    orders = {}
    for module in [name.removesuffix("g_idx") for name in stored if name.endswith("g_idx")]:
        groups = stored[module + "g_idx"]
        reader = (module.rsplit(".", 2)[0], module.endswith(("o_proj.", "down_proj.")))
        order = orders.setdefault(reader, torch.randperm(len(groups)))
        codes = (stored[module + "qweight"][:, None] >> shifts & 15).flatten(0, 1)[order]
        stored[module + "qweight"] = (codes.unflatten(0, (-1, 8)) << shifts).sum(1).int()
        stored[module + "g_idx"] = groups[order]
        twin[module + "weight"] = twin[module + "weight"][:, order]
    save_file(stored, folder / "quantised" / "model.safetensors")
    save_file(twin, folder / "twin" / "model.safetensors")


def mxfp4(source, folder):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    stored, weights = tensors_of(source), {}
    for name in [own for own in stored if own.endswith("_proj")]:
        experts, columns, rows = stored.pop(name).shape
        blocks = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 125, blocks.shape[:3], dtype=torch.uint8)
        stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        weights[name] = convert_moe_packed_tensors(blocks, scales)
    target = shutil.copytree(source, folder / "quantised")
    save_file(stored, target / "model.safetensors")
    config = json.loads((target / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4"}
    (target / "config.json").write_text(json.dumps(config))
    write_twin(source, folder, weights)


def main(root):
    for family, sizes in SOURCES.items():
        small.save_family(family, root / family, deviation=0.05, **sizes)
    for name, scheme in COMPRESSED.items():
        compress(root / name.partition("-")[0], root / name, scheme)
    for name, (kind, settings) in ROUNDED.items():
        auto_round(root / name.partition("-")[0], root / name, kind, settings)
    for name, plain in ACT_ORDER.items():
        shuffle_columns(root / plain, root / name)
    mxfp4(root / "gpt_oss", root / "gpt_oss-mxfp4")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

#!/usr/bin/env python3
"""Records what transformers computes, in f32 on the CPU, for the model tests to compare with.

    python3 scripts/record_transformers.py .deps/models tests/models/recorded.json

It needs torch and transformers. The folder holds the checkpoints that `make test` downloads.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers

Record = dict[str, Any]

# Short English texts in each model's own vocabulary.
SMOL_PROMPT = [504, 1463, 282, 2092]
MINILM_IDS = [
    [101, 1996, 7115, 3727, 2012, 2431, 2627, 2416, 1012, 102],
    [101, 4542, 1012, 102, 0, 0, 0, 0, 0, 0],
]
TINY_IDS = [[3, 14, 15, 9, 26, 5, 35, 8, 9, 7, 9, 32], [2, 7, 18, 28, 18, 0, 0, 0, 0, 0, 0, 0]]
TINY_SIZES = {
    "vocab_size": 40,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
# Batch, height and width.
IMAGE_SIZES = [[1, 224, 224], [2, 65, 97], [1, 32, 32]]
TINY_IMAGE_SIZES = [[2, 37, 50], [1, 1, 1]]


def synthetic_weight(name: str, shape: torch.Size) -> torch.Tensor:
    """The same values as synthetic_weight in tests/models/synthetic.h."""
    state = 0
    for letter in name.encode():
        state = (state * 31 + letter) % 2**32
    values = []
    for _ in range(shape.numel()):
        state = (state * 1664525 + 1013904223) % 2**32
        values.append(((state >> 26) - 32) / 128)
    scale = len(shape) == 1 and name.endswith((".weight", ".running_var"))
    return torch.tensor(values).reshape(shape) + (1 if scale else 0)


def synthetic_model(kind: Any, config: Any) -> Any:
    model = kind.from_config(config).eval()
    for name, parameter in model.named_parameters():
        parameter.copy_(synthetic_weight(name, parameter.shape))
    return model


def digits(tensor: torch.Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in tensor.flatten().tolist()]


def record_encoder(model: Any, ids: list[list[int]], stride: int) -> Record:
    """Every `stride`th feature of each token. Id 0 is padding, and types change at token 3."""
    input_ids = torch.tensor(ids)
    types = (torch.arange(input_ids.shape[1]) >= 3).long().expand_as(input_ids)
    hidden = model(input_ids, attention_mask=input_ids != 0, token_type_ids=types).last_hidden_state
    return {"ids": ids, "stride": stride, "values": digits(hidden[..., ::stride])}


def record_tiny_llama(config: Any) -> Record:
    """The logits that follow each of the last three tokens of a prompt."""
    model = synthetic_model(transformers.AutoModelForCausalLM, config)
    logits = model(torch.tensor(TINY_IDS[:1])).logits[0, -3:]
    saved = json.loads(config.to_json_string())
    return {"config": saved, "ids": TINY_IDS[0], "values": digits(logits)}


def record_classifier(model: Any, sizes: list[list[int]], stride: int) -> Record:
    """Every `stride`th logit of synthetic images of each size."""
    values = []
    for batch, height, width in sizes:
        pixels = 8 * synthetic_weight("pixel_values", torch.Size([batch, 3, height, width]))
        values += digits(model(pixels).logits.flatten()[::stride])
    return {"sizes": sizes, "stride": stride, "values": values}


def record_tiny_resnet(**options: Any) -> Record:
    config = transformers.ResNetConfig(embedding_size=8, depths=[2, 1], num_labels=5, **options)
    model = synthetic_model(transformers.AutoModelForImageClassification, config)
    for name, buffer in model.named_buffers():
        if buffer.is_floating_point():
            buffer.copy_(synthetic_weight(name, buffer.shape))
    saved = json.loads(config.to_json_string())
    return {"config": saved, **record_classifier(model, TINY_IMAGE_SIZES, 1)}


def record_tiny_models() -> Record:
    llama3_rope = {
        "rope_type": "llama3",
        "rope_theta": 500.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    }
    llama3 = transformers.LlamaConfig(
        **TINY_SIZES,
        num_key_value_heads=2,
        head_dim=32,
        rope_parameters=llama3_rope,
        tie_word_embeddings=True,
    )
    llama2 = transformers.LlamaConfig(
        **TINY_SIZES,
        rope_parameters={"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0},
        attention_bias=True,
        mlp_bias=True,
    )
    qwen2 = transformers.Qwen2Config(**TINY_SIZES, num_key_value_heads=1)
    mistral = transformers.MistralConfig(**TINY_SIZES, num_key_value_heads=2, sliding_window=5)
    qwen2_window = transformers.Qwen2Config(
        **TINY_SIZES,
        num_key_value_heads=1,
        use_sliding_window=True,
        sliding_window=3,
        max_window_layers=1,
    )
    bert = transformers.BertConfig(**TINY_SIZES, max_position_embeddings=16)
    encoder = record_encoder(synthetic_model(transformers.AutoModel, bert), TINY_IDS, 16)
    return {
        "llama3": record_tiny_llama(llama3),
        "llama2": record_tiny_llama(llama2),
        "qwen2": record_tiny_llama(qwen2),
        "mistral": record_tiny_llama(mistral),
        "qwen2_window": record_tiny_llama(qwen2_window),
        "bert": {"config": json.loads(bert.to_json_string()), **encoder},
        "resnet_basic": record_tiny_resnet(
            hidden_sizes=[8, 24], layer_type="basic", hidden_act="silu"
        ),
        "resnet_bottleneck": record_tiny_resnet(
            hidden_sizes=[32, 64],
            hidden_act="relu6",
            downsample_in_first_stage=True,
            downsample_in_bottleneck=True,
        ),
    }


def record_real_models(folder: Path) -> Record:
    smol = transformers.AutoModelForCausalLM.from_pretrained(
        folder / "SmolLM2-135M-Instruct", dtype=torch.float32
    )
    prompt = torch.tensor([SMOL_PROMPT])
    text = smol.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=32, do_sample=False
    )
    minilm = transformers.AutoModel.from_pretrained(folder / "all-MiniLM-L6-v2")
    resnet = transformers.AutoModelForImageClassification.from_pretrained(folder / "resnet-50")
    return {
        "SmolLM2-135M-Instruct": {
            "ids": SMOL_PROMPT,
            "new_ids": text[0, len(SMOL_PROMPT) :].tolist(),
        },
        "all-MiniLM-L6-v2": record_encoder(minilm, MINILM_IDS, 48),
        "resnet-50": record_classifier(resnet, IMAGE_SIZES, 20),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    source = f"scripts/record_transformers.py, transformers {transformers.__version__}"
    with torch.no_grad():
        records = {"source": source, **record_tiny_models(), **record_real_models(args.models)}
    lines = [f"  {json.dumps(name)}: {json.dumps(record)}" for name, record in records.items()]
    args.out.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

"""Small random models of transformers, as folders, and what transformers generates with them."""

import torch
import transformers

SIZES = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 64,
}
PLAIN = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
WINDOWS = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.1, 1.2],
    "long_factor": [2.0, 3.0, 4.0],
    "partial_rotary_factor": 0.75,
}
FAMILIES = {
    "llama": ("llama", SIZES | {"tie_word_embeddings": True}),
    "yarn": ("qwen2", SIZES | {"rope_parameters": YARN}),
    "qwen3": ("qwen3", SIZES),
    "gemma2": ("gemma2", SIZES | WINDOWS | {"attn_logit_softcapping": 0.2}),
    "gemma3": ("gemma3_text", SIZES | WINDOWS | {"query_pre_attn_scalar": 8}),
    "phi3": ("phi3", SIZES | {"sliding_window": 9}),
    "phi4": ("phi3", SIZES | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 16}),
    "gpt2": (
        "gpt2",
        {"vocab_size": 96, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64},
    ),
    "bloom": ("bloom", {"vocab_size": 96, "hidden_size": 32, "n_layer": 2, "n_head": 4}),
    "falcon": ("falcon", PLAIN),
    "falcon_alibi": ("falcon", PLAIN | {"alibi": True}),
    "gpt_neo": (
        "gpt_neo",
        PLAIN
        | {
            "attention_types": [[["global", "local"], 1]],
            "window_size": 6,
            "max_position_embeddings": 64,
        },
    ),
    "opt": ("opt", PLAIN | {"ffn_dim": 48, "word_embed_proj_dim": 32}),
    "gemma3_with_images": (
        "gemma3",
        {"text_config": SIZES | WINDOWS, "vision_config": PLAIN | {"intermediate_size": 8}},
    ),
    "mixtral": ("mixtral", SIZES | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "qwen3_moe": ("qwen3_moe", SIZES | EXPERTS | {"num_experts": 12, "norm_topk_prob": True}),
    "gpt_oss": (
        "gpt_oss",
        SIZES
        | WINDOWS
        | {"num_local_experts": 4, "num_experts_per_tok": 2, "rope_parameters": YARN},
    ),
    "deepseek_v3": (
        "deepseek_v3",
        {key: size for key, size in SIZES.items() if key != "head_dim"}
        | EXPERTS
        | {"num_key_value_heads": 4, "first_k_dense_replace": 1, "n_routed_experts": 8}
        | {"n_group": 4, "topk_group": 2, "kv_lora_rank": 12, "q_lora_rank": 16}
        | {"qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 6}
        | {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
    ),
    "t5": (
        "t5",
        {"vocab_size": 96, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
        | {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
        | {"decoder_start_token_id": 0},
    ),
    "whisper": (
        "whisper",
        {"vocab_size": 96, "d_model": 32, "num_mel_bins": 8, "max_source_positions": 10}
        | {f"{part}_layers": 2 for part in ("encoder", "decoder")}
        | {f"{part}_attention_heads": 4 for part in ("encoder", "decoder")}
        | {f"{part}_ffn_dim": 48 for part in ("encoder", "decoder")}
        | {"max_target_positions": 64, "decoder_start_token_id": 1, "begin_suppress_tokens": None},
    ),
}


def model_class(config):
    if not config.is_encoder_decoder:
        return transformers.AutoModelForCausalLM
    if type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForSpeechSeq2Seq


def save_random(config, folder, deviation=0.2):
    """With weights so large that each part of the model changes the ids."""
    torch.manual_seed(0)
    model = model_class(config).from_config(config)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if not tensor.is_floating_point():
                continue
            noise = torch.randn_like(tensor)
            if tensor.dim() > 1:
                tensor.copy_(noise * (1 if "attention_bias" in name else deviation))
            else:
                tensor.add_(noise * (2 if "sinks" in name else 0.1))
    model.save_pretrained(folder)
    return folder


def save_family(family, folder, deviation=0.2, **changes):
    kind, sizes = FAMILIES[family]
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return save_random(
        transformers.AutoConfig.for_model(kind, **ids | sizes | changes), folder, deviation
    )


def reference(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    return model_class(config).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def requests(model, lengths=(1, 5, 14, 23)):
    """Prompts, each with any encoder's input."""
    generator = torch.Generator().manual_seed(1)

    def ids(length):
        return torch.randint(3, 90, (length,), generator=generator)

    def encoded(length):
        if not model.config.is_encoder_decoder:
            return None
        if model.main_input_name == "input_ids":
            return ids(30 - length)
        shape = (model.config.num_mel_bins, 2 * model.config.max_source_positions)
        return torch.randn(shape, generator=generator)

    start = [model.config.decoder_start_token_id] if model.config.is_encoder_decoder else []
    return [(start + ids(length).tolist(), encoded(length)) for length in lengths]


def logits(model, ids, encoder_input=None):
    ids = torch.tensor([ids])
    inputs = {"input_ids": ids}
    if encoder_input is not None:
        inputs = {model.main_input_name: encoder_input[None], "decoder_input_ids": ids}
    with torch.no_grad():
        return model(**inputs, use_cache=False).logits[0]


def greedy(model, prompt, encoder_input, count):
    """The likeliest ids with their log-probabilities, each from a run over all tokens before it."""
    ids, scores = list(prompt), []
    for _ in range(count):
        best = logits(model, ids, encoder_input)[-1].log_softmax(-1).max(-1)
        ids.append(int(best.indices))
        scores.append(float(best.values))
    return ids[len(prompt) :], scores

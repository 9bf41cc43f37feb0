#pragma once

#include <cstdint>

#include "runner/models/llama.h"

// The published shapes of Llama 3.2 1B and Llama 3.1 8B, with a head of their own.
namespace runner {

inline models::LlamaConfig llama_shape(std::int64_t layers, std::int64_t hidden, std::int64_t inner,
                                       double rope_factor) {
  return {.dtype = DType::bf16,
          .vocab_size = 128256,
          .hidden_size = hidden,
          .intermediate_size = inner,
          .num_hidden_layers = layers,
          .num_attention_heads = 32,
          .num_key_value_heads = 8,
          .head_dim = hidden / 32,
          .rms_norm_eps = 1e-5,
          .rope = {.theta = 500000, .rope_type = "llama3", .factor = rope_factor}};
}

inline models::LlamaConfig llama_1b() { return llama_shape(16, 2048, 8192, 32); }
inline models::LlamaConfig llama_8b() { return llama_shape(32, 4096, 14336, 8); }

/// Qwen2 1.5B, whose widths are not powers of two.
inline models::LlamaConfig qwen2_1500m() {
  return {.dtype = DType::bf16,
          .vocab_size = 151936,
          .hidden_size = 1536,
          .intermediate_size = 8960,
          .num_hidden_layers = 28,
          .num_attention_heads = 12,
          .num_key_value_heads = 2,
          .head_dim = 128,
          .qkv_bias = true};
}

}  // namespace runner

#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "runner/context.h"
#include "runner/export.h"
#include "runner/graph.h"
#include "runner/io.h"
#include "runner/logit_rules.h"
#include "runner/ops/transformer.h"
#include "runner/quantize.h"
#include "runner/step_model.h"

namespace runner::models {

/// The fields are named as in Hugging Face's config.json, where it has them.
struct LlamaConfig {
  DType dtype = DType::f32;  ///< Of the weights, the activations and the KV caches.
  std::int64_t vocab_size = 0;
  std::int64_t hidden_size = 0;
  std::int64_t intermediate_size = 0;
  std::int64_t num_hidden_layers = 0;
  std::int64_t num_attention_heads = 0;
  std::int64_t num_key_value_heads = 0;
  std::int64_t head_dim = 0;
  double rms_norm_eps = 1e-6;
  ops::Rope rope{};
  bool qkv_bias = false;
  bool output_bias = false;  ///< On attention's output projection.
  bool mlp_bias = false;
  bool tie_word_embeddings = false;
  std::vector<std::int64_t> eos_token_ids{};
  std::optional<std::int64_t> sliding_window{};
  std::int64_t max_window_layers = 0;  ///< As in Qwen2: this many first layers have no window.
  Quantization quantization = Quantization::none;  ///< What the linear layers are converted to.
  LogitRules logit_rules{};
};

/// Reads config.json, and generation_config.json if it is there. Refuses, by name, any option that
/// changes the logits and is not supported.
RUNNER_API LlamaConfig read_llama_config(const std::filesystem::path& folder);

struct LlamaGraphOptions {
  bool attention_mask = false;  ///< Adds that input: i64 [batch, tokens], padded on the right.
};

struct LlamaStepOptions {
  bool next_ids = false;  ///< Adds that output: i64 [batch], the argmax of the logits.
  /// Adds `next_ids` too, but drawn by `ops::Sample` at the position `kv_lengths`. That takes four
  /// more inputs, each [batch]: `seeds` i64, `temperature` f32, `top_k` i64 and `top_p` f32.
  bool sample = false;
};

/// The weights of a Llama 2, Llama 3, Mistral, SmolLM2 or Qwen2 model on a context's device, and
/// graphs over them. Copies and graphs share the weights. To generate, see runner/models/decoder.h.
///
/// If the context has a communicator, each rank holds its share of the weights and of the KV heads.
/// All ranks must then run the same graphs on the same inputs, and all get the whole outputs.
class RUNNER_API Llama {
 public:
  /// From a Hugging Face folder, in the config's dtype unless another is given.
  Llama(const Context& context, const std::filesystem::path& folder,
        std::optional<DType> dtype = {}, Quantization quantization = Quantization::none);
  /// `weights` is asked for each whole tensor, by Hugging Face's name, and may answer in f32, f16
  /// or bf16. The model keeps a copy.
  Llama(const Context& context, const LlamaConfig& config, const WeightSource& weights);

  [[nodiscard]] const Context& context() const;
  [[nodiscard]] const LlamaConfig& config() const;

  /// Without a cache: `input_ids` i64 [batch, tokens] to `logits` [batch, tokens, vocab_size].
  [[nodiscard]] Graph graph(const LlamaGraphOptions& options = {}) const;

  /// One step over KV caches, be it a prompt or a single token. Rows are padded on the right.
  ///
  ///     inputs   input_ids      i64 [batch, tokens]  any valid id on padding
  ///              position_ids   i64 [batch, tokens]  also the slots to write; -1 on padding
  ///              kv_lengths     i32 [batch]          slots in use after this step
  ///              query_lengths  i32 [batch]          real tokens in this step
  ///              last_rows      i32 [batch]          b * tokens + the last real token's index
  ///     states   key_cache.N, value_cache.N  [batch, num_key_value_heads, slots, head_dim]
  ///     output   logits  [batch, vocab_size], of the tokens at `last_rows`
  [[nodiscard]] Graph step_graph(const LlamaStepOptions& options = {}) const;

  /// One step over paged caches. The sequences' new tokens are packed along one axis, and each may
  /// bring a chunk of a prompt, one token or none. See docs/guides/serving.md.
  ///
  ///     inputs   input_ids      i64 [tokens]            any valid id on padding
  ///              position_ids   i64 [tokens]
  ///              cache_slots    i64 [tokens]            page * page_size + place; -1 on padding
  ///              query_offsets  i32 [batch + 1]         where each sequence's tokens start
  ///              kv_lengths     i32 [batch]             tokens held after this step
  ///              block_table    i32 [batch, max_pages]
  ///              last_rows      i32 [batch]             the tokens whose logits are wanted
  ///     states   key_cache.N, value_cache.N  [pages, page_size, num_key_value_heads, head_dim]
  ///     output   logits  [batch, vocab_size]
  [[nodiscard]] Graph paged_step_graph(const LlamaStepOptions& options = {}) const;
  /// That graph, for an `Engine`.
  [[nodiscard]] StepModel step_model() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace runner::models
